"""Recognising what DATA is. Several DATA are several sites, pooled."""

import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from scanfit.errors import ScanfitError, listed
from scanfit.io.layouts import arrays, folders, known, masks, walk
from scanfit.io.manifest import Case, LabelColumn, Manifest
from scanfit.io.scan import Source
from scanfit.progress import say

if TYPE_CHECKING:
    import pandas as pd

#: A path or `medmnist:NAME`, a table, an array of images, or a pair of images and labels.
Data: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | np.ndarray | tuple[np.ndarray, Any]"

_TABLES = (".csv", ".tsv", ".xlsx")


class NoLabels(ScanfitError):
    pass


def gather(*given: Any) -> list[Data]:
    """One flat list from arguments that may be lists themselves."""
    found: list[Data] = []
    for item in given:
        is_list = isinstance(item, list | tuple) and not arrays.is_pair(item)
        found.extend(gather(*item) if is_list else [item])
    return found


def find(
    data: list[Data],
    *,
    label: str | None = None,
    usual_label: str | None = None,
    patient_pattern: str | None = None,
    labelled: bool = True,
) -> Manifest:
    """The pooled cases. Without `labelled`, labels are read where they are plain to see.

    `usual_label` stands in for `label` in those tables that have such a column.
    """
    if not data:
        raise ScanfitError("No data was given. Name a folder, a table or an .npz file.")
    parts = [_find_one(item, LabelColumn(label, usual_label), labelled) for item in data]
    for item, site, part in zip(data, _site_names(data), parts, strict=True):
        if not part.cases:
            raise ScanfitError(f"{_name(item)} holds no images that scanfit reads.")
        if labelled and part.cases[0].labels is None and not part.has_masks:
            raise NoLabels(
                f"{_name(item)} has images but no labels. Put them in one folder per class, put "
                "masks in labels/ beside images/, or give a table with `image` and `label` columns."
            )
        for case in part.cases:
            case.site = case.site or site
    if labelled and len({part.has_masks for part in parts}) > 1:
        raise ScanfitError("Some DATA have masks and others have classes. Give one kind.")
    first = parts[0]
    manifest = replace(
        first,
        cases=[case for part in parts for case in part.cases],
        classes=first.classes if all(part.classes == first.classes for part in parts) else (),
        medmnist=first.medmnist if len(parts) == 1 else "",
    )
    if patient_pattern:
        _match_patients(manifest.cases, patient_pattern)
    return manifest


def find_inputs(inputs: list[Data], dims: int, channels: int) -> list[Source]:
    """The images to predict, in order. Of an `.npz`, those of its test split."""
    sources: list[Source] = []
    for are_files, items in itertools.groupby(inputs, key=_is_image_file):
        if are_files:
            files = [_name(item) for item in items]
            for file in files:
                _require_exists(Path(file))
            sources += walk.grouped(files, dims=dims, channels=channels)
        for item in () if are_files else items:
            if isinstance(item, np.ndarray):
                sources += arrays.rows_for_model(item, dims, channels, first=len(sources))
            elif _is_plain_folder(item):
                sources += walk.grouped(
                    walk.files_under(Path(_name(item))), dims=dims, channels=channels
                )
            else:
                cases = find([item], labelled=False).cases
                tested = [c for c in cases if c.split == "test" and c.image.array is not None]
                sources += [case.image for case in tested or cases]
    if not sources:
        names = ", ".join(map(_name, inputs)) or "The input"
        raise ScanfitError(
            f"{names} holds no images. Name images, a folder, a table or an .npz file."
        )
    return sources


def _is_image_file(item: Data) -> bool:
    return isinstance(item, str | os.PathLike) and walk.is_image(os.fspath(item))


def _is_plain_folder(item: Data) -> bool:
    """One that doesn't also hold masks."""
    if not isinstance(item, str | os.PathLike) or not (folder := Path(item)).is_dir():
        return False
    return not masks.from_masks(folder, labelled=False) and not any(folder.glob("**/ManualMask"))


def _find_one(item: Data, label: LabelColumn, labelled: bool) -> Manifest:
    if isinstance(item, np.ndarray | tuple):
        return arrays.from_memory(*(item if isinstance(item, tuple) else (item, None)))
    if isinstance(item, str | os.PathLike):
        if str(item).startswith("medmnist:"):
            return arrays.from_npz(arrays.download(str(item).removeprefix("medmnist:")))
        path = Path(item)
        _require_exists(path)
        if path.is_dir():
            return _find_in_folder(path, label, labelled)
        if path.suffix.lower() == ".npz":
            return arrays.from_npz(path)
        if path.suffix.lower() not in _TABLES:
            return Manifest([Case(Source.file(path))] if walk.is_image(str(path)) else [])
    from scanfit.io.layouts.table import from_table

    return from_table(item, label, labelled)


def _find_in_folder(folder: Path, label: LabelColumn, labelled: bool) -> Manifest:
    """A table of images in the folder knows more than the folder's own layout does."""
    if found := masks.from_masks(folder, labelled):
        return found
    files = walk.files_under(folder)
    found = known.from_known(folder, files)
    if not found and labelled and (tables := _tables_in(folder)):
        if len(tables) > 1:
            names = listed(map(str, tables))
            raise ScanfitError(f"{folder} holds several tables. Give one of them as DATA:{names}")
        say(f"Reading the table {tables[0]}")
        return _find_one(tables[0], label, labelled)
    if label.named:
        raise ScanfitError(
            f"--label names a table's column, but {folder} is a folder of images. "
            "To pick some of its classes, use --positive."
        )
    return found or folders.from_folders(folder, walk.grouped(files), labelled)


def _tables_in(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.iterdir() if file.suffix.lower() in _TABLES)
    if not (files := [file for file in files if not walk.is_litter(file.name)]):
        return []
    from scanfit.io.layouts.table import lists_images

    return list(filter(lists_images, files))


def _require_exists(path: Path) -> None:
    if not path.exists():
        raise ScanfitError(f"{path} does not exist. Check the path.")


def _name(item: Data) -> str:
    return os.fspath(item) if isinstance(item, str | os.PathLike) else "data"


def _site_names(data: Iterable[Data]) -> list[str]:
    """The files' own names if they differ, else their folders' names, else numbers."""
    paths = [Path(_name(item)).resolve() for item in data]
    for names in ([path.stem for path in paths], [path.parent.name for path in paths]):
        if len(set(names)) == len(names):
            return names
    return [f"site {number + 1}" for number in range(len(paths))]


def _match_patients(cases: list[Case], pattern: str) -> None:
    """The first group of the pattern, in the file's name or else in its path, is the patient."""
    expression, unmatched = re.compile(pattern), []
    for case in cases:
        path = Path(case.image.name)
        if match := expression.search(path.name) or expression.search(path.as_posix()):
            case.patient = match.group(min(1, expression.groups)) or ""
        else:
            unmatched.append(case.image.name)
    if unmatched:
        raise ScanfitError(
            f"--patient-pattern {pattern} matches no part of these names. Change it so that its "
            f"first group is the patient in every name:{listed(unmatched, 10)}"
        )
