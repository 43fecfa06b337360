"""From a table's rows to cases."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

from scanfit.errors import ScanfitError
from scanfit.io.annotations.labelmap import Annotation
from scanfit.io.findings import Finding
from scanfit.io.layouts.columns import NO, UNSURE, YES, Columns
from scanfit.io.layouts.dicom import sort_dicom
from scanfit.io.layouts.entry import Entry
from scanfit.io.layouts.inventory import unused
from scanfit.io.layouts.places import splits_in
from scanfit.io.layouts.sheets import Sheet
from scanfit.io.layouts.spacing import spacing_in
from scanfit.io.layouts.words import CONTAINER, MASK, tokens
from scanfit.io.manifest import Case, Manifest, label_key, split_named
from scanfit.io.scan import Source
from scanfit.io.writers import split_suffix

_EXAMPLES = 3
#: More files of one name are those of different cases.
_MOST_VIEWS = 8


class _BadRow(Exception):
    """Its arguments are the cause, which other rows may share, and what this row has."""


@dataclass
class Table:
    """`cases` go by the first entry that their row names."""

    sheet: Sheet
    columns: Columns
    cases: dict[Entry, Case] = field(default_factory=dict)
    manifest: Manifest = field(default_factory=lambda: Manifest([]))


def read_rows(sheet: Sheet, columns: Columns, *, strict: bool = True) -> Table:
    """Every fault is named in one message, by the row that a spreadsheet shows.

    Without `strict`, the table only adds to what the folders say, and may list other files too.
    """
    table, header = Table(sheet, columns), sheet.header
    others = [index for index, title in enumerate(header) if title and index not in columns.taken]
    problems: dict[str, list[str]] = defaultdict(list)
    numbers: dict[str, tuple[int, Entry]] = {}
    for number, cells in zip(sheet.numbers, sheet.rows, strict=True):
        try:
            if any(cells[len(header) :]):
                raise _BadRow("More cells than the header has (put quotes around commas)", "")
            for entry, case in _cases(sheet, columns, cells, strict):
                case.image = replace(case.image, spacing=_spacing(sheet, columns, cells))
                case.columns = {header[index]: cells[index] for index in others}
                case.row = number
                earlier, first = numbers.setdefault(case.image.name, (number, entry))
                _add(table.cases.setdefault(first, case), case, earlier)
        except _BadRow as error:
            cause, detail = error.args
            problems[cause].append(f"row {number}{detail and f' ({detail})'}")
    if problems:
        lines = (
            f"\n  {cause}, in {len(rows)} of {len(sheet.rows)} rows: "
            + ", ".join(rows[:_EXAMPLES] + [row.partition(" (")[0] for row in rows[_EXAMPLES:20]])
            + ", ..." * (len(rows) > 20)
            for cause, rows in problems.items()
        )
        raise ScanfitError(
            f"{sheet.name} has rows that need correcting or removing.{''.join(lines)}"
        )
    table.manifest.cases = list(table.cases.values())
    if columns.findings:
        _describe_findings(table)
    elif "label" in columns.roles:
        _split_lists(table.manifest.cases)
        _describe_label(table)
    return table


def _cases(
    sheet: Sheet, columns: Columns, cells: list[str], strict: bool
) -> list[tuple[Entry, Case]]:
    said = {role: cells[index] for role, index in columns.roles.items()}
    try:
        filled = [index for index in columns.images if cells[index] or not columns.views]
        channels = [_entries(columns, index, cells, "image") for index in filled or columns.images]
    except _BadRow:
        if strict:
            raise
        return []
    for role in ("label", "patient"):
        if said.get(role) == "":
            raise _BadRow(f"The {role} is empty", "")
    case = Case(channels[0][0].source, patient=said.get("patient", ""), site=said.get("site", ""))
    case.split = split_named(said.get("split", ""))
    if said.get("split") and not case.split:
        raise _BadRow("The split is not train, val or test", said["split"])
    for index in columns.masks:
        if cells[index]:
            (entry, *_) = _entries(columns, index, cells, "mask")
            name = _structure(sheet.header[index]) if len(columns.masks) > 1 else ""
            case.annotations += (_annotation(entry, name),)
    if "label" in said:
        case.labels = tuple(filter(None, map(str.strip, said["label"].split("|"))))
    if columns.findings:
        _read_findings(case, {sheet.header[index]: cells[index] for index in columns.findings})
    if columns.views:
        case.patient = case.patient or case.image.name
    elif len(channels) > 1:
        case.image = Source.joined([entries[0].source for entries in channels])
        return [(channels[0][0], case)]
    return [(entry, replace(case, image=entry.source)) for own in channels for entry in own]


def _spacing(sheet: Sheet, columns: Columns, cells: list[str]) -> tuple[float, ...] | None:
    try:
        return spacing_in(sheet, columns.spacing, cells)
    except ValueError as error:
        raise _BadRow("The spacing is not one to three numbers above 0", str(error)) from error


def _entries(columns: Columns, index: int, cells: list[str], role: str) -> list[Entry]:
    naming, cell = (columns.images | columns.masks)[index], cells[index]
    if not cell:
        raise _BadRow(f"The {role} is empty", "")
    if not (found := naming.find(cell)):
        raise _BadRow(f"The {role} does not exist (paths are relative to the table)", cell)
    name = tokens(split_suffix(cell)[0])
    are_namesakes = len(found) > 1 and name == tokens(found[0].stem) == tokens(found[-1].stem)
    if are_namesakes:
        found = naming.in_folders(cell, cells)
    if len(found) > 1 and (not naming.several or (are_namesakes and not _are_views(found))):
        raise _BadRow(f"Several files or series have the {role}'s name (give its path)", cell)
    return found


def _are_views(namesakes: list[Entry]) -> bool:
    """Files of one name may be the planes or the formats of one case, but not in two splits."""
    return (
        len(namesakes) <= _MOST_VIEWS
        and len({min(splits_in(*e.folders), default="") for e in namesakes}) == 1
    )


def _structure(title: str) -> str:
    general = MASK | CONTAINER | {"path", "file"}
    return "_".join(word for word in tokens(title) if word not in general) or title


def _annotation(entry: Entry, structure: str) -> Annotation:
    """The layout of a folder isn't known here, so the file's kind is told by the file."""
    if entry.source.name.lower().endswith(".json"):
        return Annotation(entry.source, "labelme")
    if not entry.annotation and not entry.slices and entry.suffix.lower() in ("", ".dcm"):
        entry = next(iter(sort_dicom([entry], flat=True).annotations), entry)
    return entry.annotation or Annotation(entry.source, structure=structure)


def _read_findings(case: Case, cells: dict[str, str]) -> None:
    values = {title: label_key(cell) for title, cell in cells.items()}
    for title, value in values.items():
        if value and value not in YES | NO | UNSURE:
            raise _BadRow("A finding is not 1, 0, -1 or empty", f"`{title}` is `{cells[title]}`")
    case.labels = tuple(title for title, value in values.items() if value in YES)
    case.unknown = tuple(title for title, value in values.items() if value in UNSURE)


def _add(first: Case, again: Case, row: int) -> None:
    """A second row for one image may add a mask, and must otherwise agree."""
    if set(map(label_key, first.labels or ())) != set(map(label_key, again.labels or ())):
        raise _BadRow("One image has two different labels", f"{first.image.name}, as row {row}")
    if first.annotations != again.annotations:
        raise _BadRow("One image has two different masks", f"{first.image.name}, as row {row}")
    if first.image.spacing != again.image.spacing:
        raise _BadRow("One image has two spacings", f"{first.image.name}, as row {row}")
    if (first.patient, first.split) != (again.patient, again.split):
        raise _BadRow("One image has two patients or splits", f"{first.image.name}, as row {row}")


def _describe_findings(table: Table) -> None:
    """One 1 in each row makes classes. A column that a site left empty is unknown there."""
    sheet, manifest, indices = table.sheet, table.manifest, table.columns.findings
    manifest.classes = tuple(sheet.header[index] for index in indices)
    if all(len(case.labels or ()) == 1 and not case.unknown for case in manifest.cases):
        return
    manifest.kind = "multilabel"
    site = table.columns.roles.get("site")
    sites = sheet.column(site) if site is not None else [""] * len(sheet.rows)
    recorded = {
        (at, i) for at, row in zip(sites, sheet.rows, strict=True) for i in indices if row[i]
    }
    for case in manifest.cases:
        case.unknown += tuple(sheet.header[i] for i in indices if (case.site, i) not in recorded)
    cells = [
        label_key(row[index])
        for at, row in zip(sites, sheet.rows, strict=True)
        for index in indices
        if (at, index) in recorded
    ]
    unknown = sum(len(case.unknown) for case in manifest.cases)
    texts = [f"{cells.count('')} empty cells among the findings count as absent."] * ("" in cells)
    texts += [
        f"{unknown} findings are -1 (uncertain) or NA, or in a column that their site left empty. "
        "They are left out of the loss and the figures."
    ] * bool(unknown)
    manifest.findings += [Finding("uncertain labels", text) for text in texts]


def _split_lists(cases: list[Case]) -> None:
    """`a;b` and `a, b` are two findings where `a` and `b` also stand alone."""
    labels = {label for case in cases for label in case.labels or ()}
    parts = {label: re.split(r"\s*[;,]\s*(?=\S)", label) for label in labels}
    alone = {label_key(label) for label in labels if len(parts[label]) == 1}
    lists = [own for own in parts.values() if len(own) > 1 and not own[-1].isdigit()]
    if 2 * sum(alone.issuperset(map(label_key, own)) for own in lists) > len(lists):
        for case in cases:
            case.labels = tuple(part for label in case.labels or () for part in parts[label])


def _describe_label(table: Table) -> None:
    """Beside 0 and 1, the label -1 is no class."""
    manifest = table.manifest
    levels = {label_key(label) for case in manifest.cases for label in case.labels or ()}
    if levels <= YES | NO | UNSURE:
        manifest.finding = table.sheet.header[table.columns.roles["label"]]
    if levels == {"-1", "0", "1"}:
        unsure = {e for e, case in table.cases.items() if label_key(*case.labels or "") == "-1"}
        names = [case.image.name for entry, case in table.cases.items() if entry in unsure]
        manifest.findings.append(unused("images whose label is -1 (uncertain)", names))
        table.cases = {entry: case for entry, case in table.cases.items() if entry not in unsure}
        manifest.cases = list(table.cases.values())
