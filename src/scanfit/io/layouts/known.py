"""Public chest X-ray sets as they unpack: Montgomery, Shenzhen, Indian and NIH ChestX-ray14."""

import re
from collections import defaultdict
from pathlib import Path

from scanfit.errors import ScanfitError, listed
from scanfit.io.layouts.choices import Choices
from scanfit.io.layouts.inventory import Inventory
from scanfit.io.layouts.words import SURELY_MASK
from scanfit.io.manifest import Case, Manifest, split_named
from scanfit.io.scan import Source
from scanfit.progress import warn

_TB_CLASSES = ("normal", "tb")
_TB_FILE = re.compile(r"(MCUCXR|CHNCXR)_(\d+)_([01])\.\w+$|([np])x\d+\.jpe?g$", re.IGNORECASE)
_PART = re.compile(r"(part|fold|batch|images|set)[ _-]?\d+", re.IGNORECASE)
_TB_SITES = {"MCUCXR": "MC", "CHNCXR": "CH"}
_NIH_FINDINGS = (
    *("Atelectasis", "Cardiomegaly", "Effusion", "Infiltration", "Mass", "Nodule", "Pneumonia"),
    *("Pneumothorax", "Consolidation", "Edema", "Emphysema", "Fibrosis", "Pleural_Thickening"),
    "Hernia",
)
_NIH_LISTS = {"train": "train_val_list.txt", "test": "test_list.txt"}
_NIH_COLUMNS = {"Patient Age": "age", "Patient Gender": "sex", "Patient Sex": "sex"}


def from_known(inventory: Inventory, choices: Choices) -> Manifest | None:
    if choices.task == "segment" or choices.images or choices.masks or choices.label:
        return None
    if tables := sorted(inventory.root.glob("Data_Entry_2017*.csv")):
        found: Manifest | None = _nih(tables[-1], [entry.source.name for entry in inventory.images])
    else:
        found = _tuberculosis(inventory)
    if found:
        read = {*tables[-1:], *(inventory.root / name for name in _NIH_LISTS.values())}
        others = [str(table) for table in inventory.tables if table not in read]
        others += [entry.source.name for entry in inventory.documents]
        inventory.unused["tables and documents, as this set's own labels are read"] = others
    return found


def _tuberculosis(inventory: Inventory) -> Manifest | None:
    """The name alone gives site and label. Montgomery's lung masks bear the same names.

    Files of one site that someone has sorted into folders of their own keep those classes.
    """
    cases, masks, places = [], [], defaultdict(set)
    for entry in inventory.images:
        file, folders, name = entry.source.name, entry.folders, entry.stem + entry.suffix
        if entry.words & SURELY_MASK:
            masks.append(entry)
            continue
        if not (match := _TB_FILE.match(name)):
            return None
        split = next(filter(None, map(split_named, folders)), "")
        label = _TB_CLASSES[match[3] == "1" or (match[4] or "").lower() == "p"]
        site = _TB_SITES[match[1].upper()] if match[1] else "IN"
        patient = f"{site}-{match[2]}" if match[1] else ""
        cases.append(Case(Source.file(file), (label,), patient=patient, site=site, split=split))
        if named := [f for f in folders if not split_named(f) and not _PART.fullmatch(f)]:
            places[site].add((named[-1], label))
    if not all(map(_agree, places.values())):
        warn(f"{inventory.root}: the folders are the classes, not the labels in the files' names")
        return None
    if not cases:
        return None
    inventory.leave_out("masks (--task segment learns them in place of the classes)", masks)
    return Manifest(cases, classes=_TB_CLASSES)


def _agree(places: set[tuple[str, str]]) -> bool:
    """Whether the images lie in one folder, or in one folder for each label."""
    folders, labels = map(set, zip(*places, strict=True))
    return len(folders) == 1 or len(places) == len(folders) == len(labels)


def _nih(table: Path, files: list[str]) -> Manifest:
    """People unpack only some of the twelve archives, so the images decide which rows count."""
    import pandas as pd

    rows = pd.read_csv(table, dtype=str, keep_default_na=False).to_dict("records")
    by_name = {row.get("Image Index"): row for row in rows}
    if unlisted := [file for file in files if Path(file).name not in by_name]:
        raise ScanfitError(f"{table} has no row for these images. Remove them:{listed(unlisted)}")
    splits = {
        name: split
        for split, file in _NIH_LISTS.items()
        if (table.parent / file).is_file()
        for name in (table.parent / file).read_text("utf-8").split()
    }
    cases = []
    for file in files:
        row = by_name[Path(file).name]
        findings = tuple(name for name in row["Finding Labels"].split("|") if name != "No Finding")
        columns = {short: row[name] for name, short in _NIH_COLUMNS.items() if name in row}
        case = Case(Source.file(file), findings, patient=row["Patient ID"], site="NIH")
        case.split = splits.get(Path(file).name, "")
        case.columns = columns | {"view": row.get("View Position", "")}
        cases.append(case)
    return Manifest(cases, classes=_NIH_FINDINGS, kind="multilabel")
