"""Recognising what DATA is. Several DATA are several sites, pooled."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from scanfit.errors import ScanfitError, listed
from scanfit.io.drafts import is_suggestions
from scanfit.io.layouts import arrays
from scanfit.io.layouts.choices import Choices
from scanfit.io.layouts.columns import settle_label
from scanfit.io.layouts.inventory import TABLES, is_image
from scanfit.io.layouts.pooling import pooled
from scanfit.io.layouts.recognise import from_tables, recognise
from scanfit.io.layouts.sheets import read_sheet
from scanfit.io.layouts.tables import Tables
from scanfit.io.manifest import Case, Manifest
from scanfit.io.scan import Source

if TYPE_CHECKING:
    import pandas as pd

#: A path or `medmnist:NAME`, a table, an array of images, or a pair of images and labels.
Data: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | np.ndarray | tuple[np.ndarray, Any]"


def gather(*given: Any) -> list[Data]:
    """One flat list from arguments that may be lists themselves."""
    found: list[Data] = []
    for item in given:
        is_list = isinstance(item, list | tuple) and not arrays.is_pair(item)
        found.extend(gather(*item) if is_list else [item])
    return found


def find(data: list[Data], **options: Any) -> Manifest:
    """The pooled cases. The options are those of `Choices`."""
    if not data:
        raise ScanfitError("No data was given. Name a folder, a table or an .npz file.")
    choices = Choices(**options)
    if rounds := list({Path(name_of(x)): None for x in data if is_suggestions(x)}):
        from scanfit.io.layouts.suggested import with_suggested

        rest = [item for item in data if not is_suggestions(item)]
        return with_suggested(find(rest, **options) if rest else None, rounds, choices)
    parts = [_find_one(item, choices) for item in data]
    for item, site, part in zip(data, _site_names(data), parts, strict=True):
        if not part.cases:
            causes = listed((finding.text for finding in part.findings), 5)
            raise ScanfitError(f"{name_of(item)} holds no images that scanfit reads.{causes}")
        if part.cases[0].labels is None and not part.has_masks:
            part.no_labels = part.no_labels or f"{name_of(item)} has images but no labels."
        for case in part.cases + part.unanswered:
            case.site = case.site or site
    manifest = pooled(parts, choices)
    if choices.patient and not any(part.has_patient_column for part in parts):
        raise ScanfitError(f"No table has a column `{choices.patient}` for --patient.")
    if choices.patient_pattern:
        _match_patients(manifest.cases, choices.patient_pattern)
    if choices.task == "segment" and not manifest.has_masks:
        raise ScanfitError("The data has no masks. Give masks, or leave out --task segment.")
    return manifest


def _find_one(item: Data, choices: Choices) -> Manifest:
    if isinstance(item, np.ndarray | tuple):
        return arrays.from_memory(*(item if isinstance(item, tuple) else (item, None)))
    if not isinstance(item, str | os.PathLike):
        if not hasattr(item, "itertuples"):
            kind = type(item).__name__
            raise ScanfitError(f"DATA must be a path, a DataFrame or arrays, not {kind}.")
        return _from_table(item, choices)
    if str(item).startswith("medmnist:"):
        return arrays.from_npz(arrays.download(str(item).removeprefix("medmnist:")))
    require_exists(path := Path(item))
    if path.is_dir():
        return recognise(path, choices)
    if path.suffix.lower() == ".npz":
        return arrays.from_npz(path)
    if path.suffix.lower() in (*TABLES, ".txt"):
        return _from_table(path, choices)
    if path.suffix.lower() == ".json":
        return recognise(path.parent, choices)
    return Manifest([Case(Source.file(path))] if is_image(str(path)) else [])


def _from_table(table: Any, choices: Choices) -> Manifest:
    """A table of paths and labels stands for itself. Any other is read with its folder."""
    sheet = read_sheet(table)
    tables = Tables.naming([], [sheet], choices)
    columns = tables.each[0][1] if tables.each else None
    if isinstance(table, Path):
        has_paths = columns and all(naming.share > 0.5 for naming in columns.images.values())
        is_whole = columns and (columns.has_labels or columns.masks or not choices.labelled)
        if not (has_paths and is_whole) or choices.images or choices.masks:
            return recognise(sheet.folder, choices, only=sheet)
    if columns is None:
        raise ScanfitError(f"{sheet.name} has no `image` column with the paths of images.")
    if choices.wants_labels:
        columns.masks = {}
    if choices.labelled and not (columns.masks or columns.has_labels):
        if choices.label:
            titles = ", ".join(sheet.header)
            raise ScanfitError(f"{sheet.name} has no column `{choices.label}`. It has {titles}.")
        settle_label(sheet, columns, choices.wants_labels)
    return from_tables(tables, choices)[0]


def require_exists(path: Path) -> None:
    if not path.exists():
        raise ScanfitError(f"{path} does not exist. Check the path.")


def name_of(item: Data) -> str:
    return os.fspath(item) if isinstance(item, str | os.PathLike) else "data"


def _site_names(data: Iterable[Data]) -> list[str]:
    """The files' own names if they differ, else their folders' names, else numbers."""
    paths = [Path(name_of(item)).resolve() for item in data]
    for names in ([path.stem for path in paths], [path.parent.name for path in paths]):
        if len(set(names)) == len(names):
            return names
    return [f"site {number + 1}" for number in range(len(paths))]


def patient_in(name: str, pattern: str | None) -> str | None:
    """The first group of the pattern, in the file's name or else in its path."""
    path = Path(name)
    match = pattern and (re.search(pattern, path.name) or re.search(pattern, path.as_posix()))
    return (match.group(min(1, match.re.groups)) or "") if match else None


def _match_patients(cases: list[Case], pattern: str) -> None:
    unmatched = []
    for case in cases:
        if (patient := patient_in(case.image.name, pattern)) is None:
            unmatched.append(case.image.name)
        else:
            case.patient = patient
    if unmatched:
        raise ScanfitError(
            f"--patient-pattern {pattern} matches no part of these names. Change it so that its "
            f"first group is the patient in every name:{listed(unmatched, 10)}"
        )
