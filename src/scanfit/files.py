"""Writing files: whole or not at all, never over a user's file, and with text kept as text."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scanfit.errors import ScanfitError, listed

if TYPE_CHECKING:
    import pandas as pd

PARTIAL = ".partial-"
#: The folder in a run that holds its checkpoints.
WORK = ".unfinished"
#: The file in which a folder of outputs lists what scanfit wrote there.
RECORD = ".scanfit-outputs"
_TEMPORARY = re.compile(re.escape(PARTIAL) + "[0-9a-f]{8}-(.+)")
_CACHED = ("arrays", "drafts", "generators", "medmnist")
_PAUSES = (0.02, 0.1, 0.4, 1.0, 0.0)
_FORMULA = re.compile(r"'*(?:[=@\t\r]|[+-](?!\d+\.?\d*$))")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "scanfit"


def private_cache(part: str) -> Path:
    """A folder of the cache, closed to other users, as it may hold patients' pictures."""
    for folder in (cache_folder(), cache_folder() / part):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)
    return folder


def cache_bytes() -> int:
    parts = (files_in(cache_folder() / part) for part in _CACHED)
    return sum(status.st_size for files in parts for status in files.values())


def files_in(folder: Path) -> dict[Path, os.stat_result]:
    """Another process may remove them at any time."""
    found = {}
    for file in folder.glob("*"):
        with suppress(FileNotFoundError):
            found[file] = file.stat()
    return found


def clear_cache() -> None:
    for part in _CACHED:
        shutil.rmtree(cache_folder() / part, ignore_errors=True)
    with suppress(OSError):  # it may hold a user's files
        cache_folder().rmdir()
    if left := [str(file) for part in _CACHED for file in files_in(cache_folder() / part)]:
        raise ScanfitError(
            f"These files ({len(left)}) could not be deleted. End any program that runs scanfit, "
            f"check their permissions, and try again:{listed(left, 3)}"
        )


class Outputs:
    """What scanfit wrote into a folder. Inside `with`, `atomic` may replace just those files.

    A line of the record has three checksums: of a file's name, of its entry in `origins`, and of
    its content. The origin is the input that the file was made from, so that one scan's mask never
    replaces another's. A file that was edited since no longer matches, and is the user's.
    """

    def __init__(self, folder: Path, command: str = "scanfit", record: Path | None = None) -> None:
        self.folder, self.command, self.record = folder, command, record or folder / RECORD
        self.origins: dict[Path, str] = {}
        self._contents: dict[str, dict[str, set[str]]] = {}
        self._read = 0

    def __enter__(self) -> Outputs:
        self._token = _outputs.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _outputs.reset(self._token)

    def wrote(self, path: Path) -> bool:
        """Whether scanfit wrote this file, which may have been edited since."""
        return bool(self._written(path)) and path.is_file()

    def is_users(self, path: Path) -> bool:
        """An empty file, as `mktemp` makes one, has nothing to lose."""
        if path.is_symlink() or not path.is_file():
            return os.path.lexists(path)
        written = self._written(path)
        return path.stat().st_size > 0 and not (written and _checksum(path) in written)

    def require_free(self, paths: Iterable[Path]) -> None:
        """Call it before the work starts. `atomic` checks again when it writes."""
        if os.path.lexists(self.folder) and not self.folder.is_dir():
            raise ScanfitError(f"{self.folder} is a file, not a folder. Choose another --out.")
        if taken := [str(path) for path in paths if self.is_users(path)]:
            raise ScanfitError(
                f"These files ({len(taken)}) are not from `{self.command}` on this input, or were "
                f"changed since, and stay as they are. Move them, or choose another --out:"
                f"{listed(taken, 5)}"
            )

    def note(self, path: Path, content: Path) -> None:
        """Comes before the file gets its name, so that no kill leaves a file unlisted."""
        if (checksum := _checksum(content)) not in self._written(path):
            with self.record.open("a") as record:
                record.write(f"\n{self._name(path)} {_hash(self.origins.get(path))} {checksum}\n")

    def lists(self, path: Path) -> bool:
        """Whether scanfit wrote a file of this name, from whichever input."""
        return bool(self._entries(path))

    def _name(self, path: Path) -> str:
        return _hash(Path(os.path.relpath(path, self.folder)).as_posix())

    def _written(self, path: Path) -> set[str]:
        return self._entries(path).get(_hash(self.origins.get(path)), set())

    def _entries(self, path: Path) -> dict[str, set[str]]:
        """Other processes may add to the record at any time."""
        with suppress(FileNotFoundError, NotADirectoryError), self.record.open("rb") as record:
            record.seek(self._read)
            lines = record.read().rpartition(b"\n")[0]
            self._read += len(lines)
            for name, origin, checksum in re.findall(r"(\w+) (\w+) (\w+)", lines.decode("latin-1")):
                self._contents.setdefault(name, {}).setdefault(origin, set()).add(checksum)
        return self._contents.get(self._name(path), {})


_outputs: ContextVar[Outputs | None] = ContextVar("outputs", default=None)


def _hash(text: str | None) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:16]


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@contextmanager
def atomic(path: Path, *, scratch: bool = False) -> Iterator[Path]:
    """A temporary name to write to, which becomes `path` only if the block succeeds.

    An existing file is replaced only if the open `Outputs` lists it, or if it is `scratch`, which
    only scanfit has a use for. All files in the cache and in `WORK` are.
    """
    cached = [private_cache(part) for part in _CACHED if path.is_relative_to(cache_folder() / part)]
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_name(path)
    try:
        yield temporary
        if not (scratch or cached or path.parent.name == WORK):
            outputs = _outputs.get()
            (outputs or Outputs(path.parent, record=Path(os.devnull))).require_free([path])
            if outputs:
                outputs.note(path, temporary)
        _replace(temporary, path)
    finally:
        discard(temporary)


def temporary_name(path: Path) -> Path:
    return path.with_name(f"{PARTIAL}{secrets.token_hex(4)}-{path.name}")


def _replace(temporary: Path, path: Path) -> None:
    """Windows refuses while any program has either file open, as a virus scanner briefly does."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            temporary.replace(path)
            return
        time.sleep(pause)
    raise PermissionError(errno.EACCES, "It is protected, or open in another program", str(path))


def discard(path: Path) -> bool:
    """Deletes a file that does no harm if it stays. Windows keeps one that is open or mapped."""
    try:
        path.unlink(missing_ok=True)
    except PermissionError:
        return False
    return True


def remove_temporaries(paths: Iterable[Path]) -> None:
    """Removes what `atomic` left of these files when its process was killed."""
    paths = set(paths)
    for folder in {path.parent for path in paths}:
        for file in folder.glob(f"{PARTIAL}*"):
            if (match := _TEMPORARY.fullmatch(file.name)) and folder / match[1] in paths:
                discard(file)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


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
