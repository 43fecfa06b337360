"""Writing files: whole or not at all, and with users' text kept as text."""

from __future__ import annotations

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scanfit.errors import ScanfitError, listed

if TYPE_CHECKING:
    import pandas as pd

PARTIAL = ".partial-"
_FORMULA = re.compile(r"'*(?:[=@\t\r]|[+-](?!\d+\.?\d*$))")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "scanfit"


def cache_bytes() -> int:
    return sum(file.stat().st_size for file in cache_folder().rglob("[!.]*") if file.is_file())


def clear_cache() -> None:
    if cache_folder().exists():
        shutil.rmtree(cache_folder())


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary name to write to, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{PARTIAL}{secrets.token_hex(4)}-{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def require_new(paths: list[Path]) -> None:
    """For images: an existing one could be a scan, or a mask that someone drew or corrected."""
    if taken := [str(path) for path in paths if path.exists()]:
        names = listed(taken, 5)
        raise ScanfitError(f"These files exist and stay as they are. Choose another --out:{names}")


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    table = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(_guarded)
    write_text(path, table.rename(columns=_guarded).to_csv(index=False, lineterminator="\n"))


def read_csv(path: Path) -> pd.DataFrame:
    """A table that `write_csv` wrote. Names stay text, whatever they look like."""
    import pandas as pd

    text = dict.fromkeys(("image", "prediction", "label", "site", "digest"), unguarded)
    return pd.read_csv(path, converters=text).rename(columns=unguarded)


def unguarded(cell: str) -> str:
    """The text of a cell that `write_csv` wrote."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _guarded(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
