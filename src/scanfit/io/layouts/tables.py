"""The tables in a folder: which of them name its images, and what they say together."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from scanfit.errors import ScanfitError
from scanfit.io.layouts.choices import Ambiguous, Choices
from scanfit.io.layouts.columns import MASK_TITLES, Columns, read_columns
from scanfit.io.layouts.entry import Entry
from scanfit.io.layouts.inventory import Inventory, sliced
from scanfit.io.layouts.lookup import Lookup
from scanfit.io.layouts.rows import Table, read_rows
from scanfit.io.layouts.sheets import Sheet, read_sheet
from scanfit.io.layouts.words import words
from scanfit.io.manifest import Case, Manifest, label_key
from scanfit.progress import say

#: With more, they are results or notes on single cases, and only those at the top are read.
_MOST_TABLES = 30
_UNUSED = "tables in which no column names the images"


def table_files(inventory: Inventory) -> list[Path]:
    files = inventory.tables
    if len(files) > _MOST_TABLES:
        files = [file for file in files if file.parent == inventory.root][:_MOST_TABLES]
    return files


def read_sheets(inventory: Inventory) -> list[Sheet]:
    sheets = [sheet for sheet in map(read_sheet, table_files(inventory)) if not sheet.is_output]
    read = {sheet.name for sheet in sheets}
    inventory.unused[_UNUSED] += (name for name in map(str, inventory.tables) if name not in read)
    return sheets


def may_name_masks(sheet: Sheet) -> bool:
    titles = [title for index, title in enumerate(sheet.header) if sheet.has_files(index)]
    return len(titles) > 1 or bool(words(*titles) & MASK_TITLES)


@dataclass
class Tables:
    """`images` are those that they were matched with: single slices, if the tables name those."""

    images: list[Entry]
    each: list[tuple[Sheet, Columns]] = field(default_factory=list)

    @classmethod
    def naming(cls, images: list[Entry], sheets: list[Sheet], choices: Choices) -> "Tables":
        def matched(entries: list[Entry]) -> "Tables":
            lookup = Lookup(entries)
            found = [(sheet, read_columns(sheet, lookup, choices)) for sheet in sheets]
            return cls(entries, [(sheet, columns) for sheet, columns in found if columns])

        whole = matched(images)
        if sheets and any(image.slices for image in images):
            by_slice = matched(sliced(images))
            if by_slice.rows_matched > 2 * whole.rows_matched:
                return by_slice
        return whole

    @property
    def rows_matched(self) -> int:
        known, total = set(self.images), 0
        for sheet, columns in self.each:
            (index, naming), *_ = columns.images.items()
            total += len({e for cell in sheet.column(index) for e in naming.find(cell)[:1]} & known)
        return total

    @property
    def have_labels(self) -> bool:
        return any(columns.has_labels for _, columns in self.each)

    def without_labels(self) -> None:
        for _, columns in self.each:
            columns.roles.pop("label", None)
            columns.findings, columns.masks = [], {}

    def name_unused(self, sheets: list[Sheet], inventory: Inventory) -> None:
        used = {sheet.name for sheet, _ in self.each}
        inventory.unused[_UNUSED] += (sheet.name for sheet in sheets if sheet.name not in used)

    def read(self) -> tuple[dict[Entry, Case], Manifest]:
        """The cases by their entries, and what the table with the labels says of them all."""
        ranked = sorted(self.each, key=lambda each: not (each[1].has_labels or each[1].masks))
        tables = [
            read_rows(s, c, strict=c.has_labels or bool(c.masks) or not self.images)
            for s, c in ranked
        ]
        splits = [table.sheet.split for table in tables]
        cases: dict[Entry, Case] = {}
        for table, split in zip(tables, splits, strict=True):
            say(f"Reading the table {table.sheet.name}")
            for entry, case in table.cases.items():
                case.split = case.split or (split if len(set(splits) - {""}) > 1 else "")
                if not _merge(cases.setdefault(entry, case), case):
                    raise _disagreeing(tables)
        labelled = [table.manifest for table in tables if table.columns.has_labels]
        if len({manifest.classes for manifest in labelled}) > 1:
            raise _disagreeing(tables)
        manifest = Manifest([], findings=[each for t in tables for each in t.manifest.findings])
        manifest.has_patient_column = any(table.columns.patient_named for table in tables)
        for part in labelled:
            manifest.classes, manifest.finding = part.classes, part.finding
            manifest.kind = manifest.kind or part.kind
        return cases, manifest


def _merge(first: Case, other: Case) -> bool:
    """Adds what another table says of a case. False if they contradict each other."""
    labels = {frozenset(map(label_key, c.labels)) for c in (first, other) if c.labels is not None}
    if len(labels) > 1 or len({first.split, other.split} - {""}) > 1:
        return False
    if len({first.image.spacing, other.image.spacing} - {None}) > 1:
        return False
    first.image = replace(first.image, spacing=first.image.spacing or other.image.spacing)
    for name in ("patient", "site", "split"):
        setattr(first, name, getattr(first, name) or getattr(other, name))
    first.columns = other.columns | first.columns
    return True


def _disagreeing(tables: list[Table]) -> ScanfitError:
    doubt = "Several tables give different labels, splits or spacings for the same images."
    found = {f"{len(t.cases)} images, {n}": [t.sheet.name] for n, t in enumerate(tables, 1)}
    return Ambiguous(doubt, found, "As DATA, give")
