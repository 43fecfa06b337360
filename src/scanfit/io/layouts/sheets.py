"""The cells of CSV, TSV and xlsx tables, and of DataFrames, as people really save them."""

import csv
import io
import itertools
import re
import zipfile
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from scanfit.errors import ScanfitError
from scanfit.files import unguarded
from scanfit.io.layouts.places import splits_in
from scanfit.io.layouts.words import normal
from scanfit.io.writers import split_suffix

IMAGE_TITLES = "image imagepath imagefile imagename filepath filename path file img imageindex"


@dataclass(frozen=True)
class Sheet:
    """`numbers` are the rows' as a spreadsheet shows them. Paths in it start from `folder`."""

    name: str
    folder: Path
    header: list[str]
    numbers: list[int]
    rows: list[list[str]]

    @cached_property
    def keys(self) -> list[str]:
        return list(map(title_key, self.header))

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def has_files(self, index: int) -> bool:
        """Whether the first cells of that column look like paths, and not like ids."""
        cells = (row[index] for row in self.rows[:50])
        return any(re.search(r"[/\\]", cell) or split_suffix(cell)[1] for cell in cells)

    @cached_property
    def split(self) -> str:
        """As in `train.csv` or `test_labels.xlsx`."""
        splits = splits_in(Path(self.name).stem)
        return splits.pop() if len(splits) == 1 else ""

    @property
    def is_output(self) -> bool:
        """Whether scanfit wrote it, or it is a form for a contest's answers."""
        own = {"prediction", "digest", "structure", "trainloss"} & set(self.keys)
        name = normal(Path(self.name).name)
        return (
            bool(own) or "submission" in name or ("suggestions" in name and "reason" in self.keys)
        )


def title_key(title: str) -> str:
    return re.sub(r"[\W_]+", "", normal(title))


def read_sheet(table: Any) -> Sheet:
    """From a path or a DataFrame. A title may stand above the header, and the header be missing."""
    if isinstance(table, Path):
        name, folder, cells = str(table), table.parent, _read(table)
    else:
        name, folder, cells = "The table", Path(), _cells(table)
    cells = [[unguarded(cell.strip()) for cell in row] for row in cells]
    start = _header_row(cells)
    header = cells[start] if cells else []
    is_list = name.lower().endswith(".txt") and not set(IMAGE_TITLES.split()) & set(header)
    if is_list or _is_data(header, cells[start + 1 :]):
        others = (
            ["label"] if len(header) == 2 else [f"column {n + 2}" for n in range(len(header) - 1)]
        )
        start, header = start - 1, ["image", *others]
    kept = [
        (number, row + [""] * (len(header) - len(row)))
        for number, row in enumerate(cells[start + 1 :], start + 2)
        if any(row) and row != header
    ]
    return Sheet(name, folder, header, [number for number, _ in kept], [row for _, row in kept])


def _is_data(first: list[str], rows: list[list[str]]) -> bool:
    """A first row is no header if it names a file, or has an id and then values that recur."""
    if any(split_suffix(cell)[1] for cell in first):
        return True
    others = [row for row in rows if row != first]
    recur = (any(row[at : at + 1] == [cell] for row in others) for at, cell in enumerate(first))
    return bool(first and re.search(r"\d", first[0])) and all(itertools.islice(recur, 1, None))


def _read(path: Path) -> list[list[str]]:
    try:
        if path.suffix.lower() == ".xlsx":
            import pandas as pd

            frame = pd.read_excel(path, header=None, dtype=object, keep_default_na=False)
            return _cells(frame)[1:]
        text = _text(path)
        if path.suffix.lower() == ".txt":  # lists have a space between a file and its label
            text = re.sub(r"(\.[a-zA-Z]{2,4}) +(?=\w)", "\\1\t", text)
        parsed = [
            list(
                csv.reader(
                    io.StringIO(text, newline=""), delimiter=mark, skipinitialspace=mark != "\t"
                )
            )
            for mark in "\t;,"
        ]
    except (csv.Error, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise ScanfitError(f"{path} is not a readable table: {error}. Save it again.") from error
    return max(parsed, key=_evenness)


def _text(path: Path) -> str:
    from charset_normalizer import from_path

    found = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10)
    if not found:
        raise ValueError("its text is not in UTF-8, UTF-16 or Windows-1252")
    return str(min(found, key=lambda text: text.encoding == "cp1252"))  # it fits almost any bytes


def _evenness(rows: list[list[str]]) -> tuple[int, int]:
    """The right delimiter gives most rows the same number of cells."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return widths.total(), max(widths.values(), default=0)


def _cells(frame: Any) -> list[list[str]]:
    import pandas as pd

    def text(cell: Any) -> str:
        if isinstance(cell, list | tuple):
            return "|".join(map(str, cell)) or "No Finding"
        return "" if pd.isna(cell) else str(cell)

    return [list(map(text, row)) for row in [frame.columns, *frame.itertuples(index=False)]]


def _header_row(rows: list[list[str]]) -> int:
    """The widest of the first rows that names an image column, or else the first that is full."""
    filled = [sum(map(bool, row)) for row in rows[:30]]
    titles = set(IMAGE_TITLES.split())
    named = [at for at in range(len(filled)) if titles & set(map(title_key, rows[at]))]
    full = [at for at, count in enumerate(filled) if count > 0.6 * max(filled)]
    return max(named, key=filled.__getitem__) if named else min(full, default=0)
