"""CSV, TSV and xlsx tables, and DataFrames, as people really type them."""

import csv
import io
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

from scanfit.errors import ScanfitError, listed
from scanfit.files import unguarded
from scanfit.io.annotations.labelmap import Annotation
from scanfit.io.layouts.walk import files_under, grouped
from scanfit.io.manifest import Case, LabelColumn, Manifest, label_key, split_named
from scanfit.io.scan import Source

#: Spellings of each role's header, best first, without case, spaces or punctuation.
_ROLES = {
    "image": "image imagepath imagefile imagename filepath filename path file img imageindex",
    "label": "label labels class target diagnosis findinglabels finding findings",
    "mask": "mask maskpath maskfile segmentation seg",
    "patient": "patient patientid subject subjectid participant participantid pid mrn "
    "patientnumber patientno patientname",
    "site": "site hospital centre center",
    "split": "split set subset partition",
}
_NOT_FINDINGS = {"sex", "gender", "male", "female", "view", "side", "fold", "nofinding"}
_YES, _NO = {"1", "true"}, {"0", "false"}

Rows = list[tuple[int, list[str]]]


def from_table(table: Any, column: LabelColumn, labelled: bool) -> Manifest:
    """Every fault of the table is named in one message, by the row that a spreadsheet shows."""
    if not isinstance(table, str | os.PathLike | pd.DataFrame):
        raise ScanfitError(
            f"DATA must be a path, a DataFrame or arrays, not {type(table).__name__}."
        )
    in_memory = isinstance(table, pd.DataFrame)
    name, folder = ("The table", Path()) if in_memory else (str(table), Path(table).parent)
    header, rows = _header_and_rows(_cells(table) if in_memory else _read(Path(table)), name)
    keys = [_key(title) for title in header]
    roles = {role: _column(keys, spellings, name) for role, spellings in _ROLES.items()}
    has_usual = all(_key(title) in keys for title in (column.usual or "?").split(","))
    label = column.named or (column.usual if has_usual else None)
    findings = _label_columns(roles, header, rows, label, name) if labelled else []
    if not labelled:
        roles["label"] = roles["mask"] = None
    taken = {*roles.values(), *findings}
    others = [index for index, title in enumerate(header) if title and index not in taken]
    cases, problems = [], []
    earlier: dict[str, tuple[int, Case]] = {}
    for number, cells in rows:
        try:
            if any(cells[len(header) :]):
                raise ScanfitError("more cells than the header has; put quotes around commas")
            case = _case({r: cells[i] for r, i in roles.items() if i is not None}, folder)
            if findings:
                case.labels = tuple(header[i] for i in findings if _is_yes(header[i], cells[i]))
            case.columns = {header[index]: cells[index] for index in others}
            first_number, first = earlier.setdefault(case.image.name, (number, case))
            if _answer(first) != _answer(case):
                raise ScanfitError(f"{case.image.name} has another label in row {first_number}")
            cases.append(case)
        except ScanfitError as error:
            problems.append(f"row {number}: {error}")
    if problems:
        raise ScanfitError(f"{name} has rows that need correcting or removing:{listed(problems)}")
    classes = tuple(header[index] for index in findings)
    return Manifest(cases, classes=classes, kind="multilabel" if findings else "")


def lists_images(path: Path) -> bool:
    """Whether it is a table of images that is no output of scanfit's."""
    rows = _read(path)
    return (start := _header_row(rows)) is not None and "prediction" not in rows[start]


def _read(path: Path) -> list[list[str]]:
    try:
        if path.suffix.lower() == ".xlsx":
            frame = pd.read_excel(path, header=None, dtype=object, keep_default_na=False)
            return _cells(frame)[1:]
        text = path.read_text(encoding="utf-8-sig")
        parsed = [
            list(csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=mark != "\t"))
            for mark in ",;\t"
        ]
    except UnicodeDecodeError as error:
        raise ScanfitError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (csv.Error, ValueError, zipfile.BadZipFile) as error:
        raise ScanfitError(f"{path} is not a readable table: {error}. Save it again.") from error
    return max(parsed, key=_header_width)


def _cells(frame: pd.DataFrame) -> list[list[str]]:
    def text(cell: Any) -> str:
        if isinstance(cell, list | tuple):
            return "|".join(map(str, cell)) or "No Finding"
        return "" if pd.isna(cell) else str(cell)

    return [list(map(text, row)) for row in [frame.columns, *frame.itertuples(index=False)]]


def _key(title: str) -> str:
    return re.sub(r"[\W_]+", "", title.casefold())


def _header_row(rows: list[list[str]]) -> int | None:
    """The widest of the first rows that names an image column; a title may stand above it."""
    spellings = set(_ROLES["image"].split())
    found = [index for index, row in enumerate(rows[:30]) if spellings & set(map(_key, row))]
    return max(found, key=lambda index: sum(map(bool, rows[index])), default=None)


def _header_width(rows: list[list[str]]) -> int:
    return 0 if (start := _header_row(rows)) is None else len(rows[start])


def _header_and_rows(cells: list[list[str]], name: str) -> tuple[list[str], Rows]:
    start = _header_row(cells)
    if start is None:
        raise ScanfitError(
            f"{name} has no `image` column. Give it a header with `image` and `label` or `mask`."
        )
    header = [title.strip() for title in cells[start]]
    rows = [
        (number, [cell.strip() for cell in row] + [""] * (len(header) - len(row)))
        for number, row in enumerate(cells[start + 1 :], start + 2)
    ]
    return header, [(number, row) for number, row in rows if any(row) and row != header]


def _column(keys: list[str], spellings: str, name: str) -> int | None:
    key = next((spelling for spelling in spellings.split() if spelling in keys), None)
    if keys.count(key or "?") > 1:
        raise ScanfitError(f"{name} has two columns called `{key}`. Remove or rename one.")
    return keys.index(key) if key else None


def _label_columns(
    roles: dict[str, int | None], header: list[str], rows: Rows, label: str | None, name: str
) -> list[int]:
    """Settles `roles` for the label or mask, or else returns the 0/1 columns of the findings."""
    keys = [_key(title) for title in header]
    columns = ", ".join(filter(None, header))
    if label:
        wanted = [label] if _key(label) in keys else label.split(",")
        if missing := [title for title in wanted if _key(title) not in keys]:
            raise ScanfitError(f"{name} has no column `{missing[0]}`. Its columns: {columns}.")
        chosen = [keys.index(_key(title)) for title in wanted]
        if chosen == [roles["mask"]]:
            roles["label"] = None
            return []
        roles["mask"] = None
    elif roles["mask"] is not None:
        roles["label"] = None
        return []
    elif roles["label"] is not None:
        chosen = [roles["label"]]
    else:
        chosen = [
            index
            for index, key in enumerate(keys)
            if key and key not in _NOT_FINDINGS and index not in roles.values()
            if set() < {label_key(row[index]) for _, row in rows} - {"", "-1"} <= _YES | _NO
        ]
    if not chosen:
        raise ScanfitError(
            f"{name} has no `label` or `mask` column. Name one of {columns} with --label."
        )
    roles["label"] = chosen[0] if len(chosen) == 1 else None
    if len(chosen) > 1:
        return chosen
    if rows and rows[0][1][chosen[0]].lower().endswith(
        (".nii", ".nii.gz", ".nrrd", ".mha", ".png")
    ):
        roles["mask"], roles["label"] = chosen[0], None
    return []


def _case(cells: dict[str, str], folder: Path) -> Case:
    for role in ("image", "label", "mask", "patient"):
        if cells.get(role) == "":
            raise ScanfitError(f"the {role} is empty")
    case = Case(_source(cells["image"], folder), patient=cells.get("patient", ""))
    case.site, case.split = cells.get("site", ""), split_named(cells.get("split", ""))
    if cells.get("split") and not case.split:
        raise ScanfitError(f"the split is `{cells['split']}`, not train, val or test")
    if "mask" in cells:
        case.annotations = (Annotation(_source(cells["mask"], folder)),)
    if "label" in cells:
        case.labels = tuple(filter(None, map(str.strip, unguarded(cells["label"]).split("|"))))
    return case


def _source(cell: str, folder: Path) -> Source:
    path = folder / unguarded(cell).replace("\\", "/")
    if not path.exists():
        raise ScanfitError(f"{path} does not exist (paths are relative to the table)")
    if not path.is_dir():
        return Source.file(path)
    found = grouped(files_under(path))
    if len(found) != 1:
        raise ScanfitError(f"{path} holds {len(found)} images or series; name exactly one")
    return found[0]


def _is_yes(title: str, cell: str) -> bool:
    if label_key(cell) not in _YES | _NO:
        raise ScanfitError(f"`{title}` is `{cell}`, not 0 or 1")
    return label_key(cell) in _YES


def _answer(case: Case) -> object:
    return case.annotations, set(map(label_key, case.labels or ()))
