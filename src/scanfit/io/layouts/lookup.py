"""Which files the cells of a table's column name: by path, by name, by folder or by id."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from scanfit.io.layouts.entry import Entry
from scanfit.io.layouts.inventory import is_image, take_inventory
from scanfit.io.layouts.places import splits_in
from scanfit.io.layouts.sheets import Sheet
from scanfit.io.layouts.words import normal, tokens
from scanfit.io.manifest import label_key, split_named
from scanfit.io.scan import Source
from scanfit.io.writers import split_suffix

#: This many cells are enough to tell how a column names its files.
_SAMPLE = 300
#: A way that finds this share of the cells is the right one, and the others are missing files.
ENOUGH = 0.9
_BOUNDARY = re.compile(r"[\W_]+|(?<=\d)(?=[^\W\d])")


@dataclass(frozen=True)
class Naming:
    """One way to read a column. `share` of its cells name files, and `distinct` of them differ.

    With `several`, a cell stands for a patient or a study, and names all of its images.
    """

    find: Callable[[str], list[Entry]]
    share: float = 0.0
    distinct: int = 0
    several: bool = False
    _by_folder: dict[str, dict[str, list[Entry]]] = field(default_factory=dict)

    def in_folders(self, cell: str, row: list[str]) -> list[Entry]:
        """Of a cell's files, those in the folders of its row's class, patient, site or split."""
        if cell not in self._by_folder:
            self._by_folder[cell] = defaultdict(list)
            for entry in self.find(cell):
                for key in _folder_keys(entry.folders):
                    self._by_folder[cell][key].append(entry)
        said = _folder_keys(row) & self._by_folder[cell].keys()
        fewest = min((self._by_folder[cell][key] for key in said), key=len, default=[])
        return [e for e in fewest if said <= _folder_keys(e.folders)] or self.find(cell)


def _folder_keys(names: Iterable[str]) -> set[str]:
    return {split_named(name) or label_key(name) for name in names}


def _endings(parts: Iterable[str]) -> Iterator[str]:
    parts = [normal(part) for part in parts if part]
    return ("/".join(parts[start:]) for start in range(len(parts)))


def _by_path(entry: Entry) -> Iterable[str]:
    return _endings((*entry.folders, entry.stem + entry.suffix))


def _by_stem(entry: Entry) -> Iterable[str]:
    uids = [entry.header.series if entry.slices else entry.header.instance] if entry.header else []
    return *_endings(entry.parts), *uids


def _by_folder(entry: Entry) -> Iterable[str]:
    ends = range(1, len(entry.folders) + 1)
    ids = [entry.header.study, normal(entry.header.patient)] if entry.header else []
    return {*ids, *(name for end in ends for name in _endings(entry.folders[:end]))}


def _by_beginning(entry: Entry) -> Iterable[str]:
    stem = normal(entry.stem)
    return {stem, *(stem[: match.start()] for match in _BOUNDARY.finditer(stem))}


def _by_number(entry: Entry) -> Iterable[str]:
    """The first number of the path that isn't an archive's. Spreadsheets drop leading zeros."""
    numbers = ([each for each in tokens(part) if each.isdigit()] for part in reversed(entry.parts))
    return next(filter(None, numbers), [])[:1]


def _by_folder_number(entry: Entry) -> Iterable[str]:
    numbers = ([each for each in tokens(part) if each.isdigit()] for part in entry.folders)
    return {each[0] for each in numbers if len(each) == 1}


_Keys = Callable[[Entry], Iterable[str]]
_NAMES: tuple[_Keys, ...] = (_by_path, _by_stem, _by_folder, _by_beginning)
_NUMBERS: tuple[_Keys, ...] = (_by_folder_number, _by_number)


@dataclass
class Lookup:
    """Without `entries`, cells can only be paths."""

    entries: list[Entry] = field(default_factory=list)
    _indexes: dict[_Keys, dict[str, list[Entry]]] = field(default_factory=dict)

    def naming(self, cells: list[str], sheet: Sheet, *, is_id: bool) -> Naming:
        """The most exact way that finds most cells. Bare numbers count only in a column of ids."""
        sample = [cell for cell in cells[:: len(cells) // _SAMPLE + 1] if cell]
        best = Naming(lambda _: [])
        for find, several in self._ways(cells, sheet, is_id):
            found = [c for c in sample if (own := find(c)) and (several or len(own) == 1)]
            share = len(found) / max(len(sample), 1)
            if share > (best.share + 1 - ENOUGH if best.share else 0):
                best = Naming(find, share, len(set(found)), several)
            if share > ENOUGH:
                break
        return best

    def _ways(
        self, cells: list[str], sheet: Sheet, is_id: bool
    ) -> Iterator[tuple[Callable[[str], list[Entry]], bool]]:
        """Folders that every cell starts with may be those of another computer."""
        shared = os.path.commonprefix([_cell_parts(cell)[:-1] for cell in cells if cell])  # noqa: RUF071
        for keys in (*_NAMES, *_NUMBERS * is_id) if self.entries else ():
            for dropped in range(len(shared) + 1):
                yield self._finder(keys, dropped, sheet), keys not in (_by_path, _by_stem)
        yield lambda cell: _at_path(sheet.folder, cell), False

    def _finder(self, keys: _Keys, dropped: int, sheet: Sheet) -> Callable[[str], list[Entry]]:
        if keys not in self._indexes:
            self._indexes[keys] = defaultdict(list)
            for entry in self.entries:
                for key in keys(entry):
                    self._indexes[keys][key].append(entry)

        @cache
        def find(cell: str) -> list[Entry]:
            key = normal("/".join(_cell_parts(cell)[dropped:]))
            key = key if keys is _by_path else re.sub(r"^(\d+)\.0$", r"\1", split_suffix(key)[0])
            if keys in _NUMBERS:
                key = key.lstrip("0") or "0"
            found = self._indexes[keys].get(key, []) if cell else []
            return _nearest(found, cell, sheet) if len(found) > 1 else found

        return find


def _nearest(found: list[Entry], cell: str, sheet: Sheet) -> list[Entry]:
    """Names may start anew in each folder. A table means those in its own folder and split."""
    path = sheet.folder.joinpath(*_cell_parts(cell))
    tests: tuple[Callable[[Entry], bool], ...] = (
        lambda entry: Path(entry.source.name) == path,
        lambda entry: Path(entry.source.name).is_relative_to(sheet.folder),
        lambda entry: splits_in(*entry.folders) == {sheet.split},
    )
    for holds in tests:
        found = list(filter(holds, found)) or found
    return found


def _cell_parts(cell: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", cell) if part not in ("", ".")] or [""]


def _at_path(folder: Path, cell: str) -> list[Entry]:
    """A file, or the one series that a folder holds."""
    path = folder / cell.replace("\\", "/")
    if not cell or not os.path.exists(path):  # noqa: PTH110 - a cell may be too long for a path
        return []
    if not path.is_dir():
        found = is_image(str(path)) or path.suffix.lower() == ".json"
        return [Entry(Source.file(path), Path(cell).parts[:-1], *split_suffix(path.name))] * found
    files = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
    if any(
        split_suffix(file.name)[1].lower() in (".png", ".jpg")
        for file in itertools.islice(files, 3)
    ):
        return []
    return take_inventory(path).images
