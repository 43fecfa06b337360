"""The sizes of each structure in predicted masks."""

from pathlib import Path
from typing import Any

import numpy as np

from scanfit.dataset.target import Target
from scanfit.errors import ScanfitError
from scanfit.files import Outputs, unguarded, write_csv
from scanfit.io.annotations import Annotation, read_annotations
from scanfit.io.annotations.drawing import OVERLAP
from scanfit.io.annotations.labelmap import bounding_box, name_key
from scanfit.io.readers import read_scan
from scanfit.io.scan import Scan, Source
from scanfit.io.steps import voxel_steps
from scanfit.io.writers import SUFFIX_OF
from scanfit.stats.shapes import Objects, units

MEASUREMENTS = "measurements.csv"
_COLUMNS = "image structure size unit mask value diameter circumference length_unit objects"


def any_of(mask: np.ndarray, values: tuple[int, ...]) -> np.ndarray:
    """As `np.isin`, without its 8 bytes per voxel."""
    found = mask == values[0]
    for value in values[1:]:
        found |= mask == value
    return found


def measure(mask: np.ndarray, scan: Scan, target: Target) -> list[dict[str, Any]]:
    """A row for each structure."""
    return _rows(mask, target.structures, scan, target)


def measure_file(path: Path, scan: Scan, target: Target) -> list[dict[str, Any]]:
    """For a mask that someone corrected. What no longer fits the scan or the model stays empty."""
    try:
        mask, values = _read(path, scan, target)
    except ScanfitError:
        mask, values = np.zeros((1,) * len(scan.shape)), {}
    return _rows(mask, values, scan, target)


def _read(path: Path, scan: Scan, target: Target) -> tuple[np.ndarray, dict[str, tuple[int, ...]]]:
    """The mask, and the values in it of the structures that can be measured."""
    is_dicom = path.name.endswith(SUFFIX_OF["dicom-seg"])
    if not (is_dicom or path.name.endswith(SUFFIX_OF["slicer"])):
        mask = read_scan(Source.file(path), labels=True).pixels
        fits = mask.shape == (1, *scan.shape) and np.isin(mask, target.values).all()
        return mask[0], target.structures if fits else {}
    annotation = Annotation(Source.file(path), "dicom-seg" if is_dicom else "raster")
    labels = read_annotations((annotation,), scan)
    named = {name_key(segment.name): value for value, segment in labels.legend.items()}
    names = [] if OVERLAP in labels.notes else [n for n in target.classes if name_key(n) in named]
    return labels.values, {name: (named[name_key(name)],) for name in names}


def _rows(
    mask: np.ndarray, values: dict[str, tuple[int, ...]], scan: Scan, target: Target
) -> list[dict[str, Any]]:
    steps, mask, rows = voxel_steps(scan), mask[bounding_box(mask)], []
    unit = units("px" if steps is None else "mm", len(scan.shape))
    for name, own in target.structures.items():
        row: dict[str, Any] = {"structure": name, "value": "|".join(map(str, own))}
        if name in values:
            objects = Objects(any_of(mask, values[name]))
            for key, number in objects.measured(steps).items():
                row[key] = f"{number:.9g}" if key == "size" else f"{number:.5g}"
            row["objects"] = len(objects.sizes)
        rows.append(row | {"unit": unit["size"], "length_unit": unit["diameter"]})
    return rows


def write_measurements(outputs: Outputs, rows: list[dict[str, Any]]) -> None:
    """Keeps the rows of the other masks that earlier calls wrote into the folder."""
    import pandas as pd

    path = outputs.folder / MEASUREMENTS
    table = pd.DataFrame(rows, columns=_COLUMNS.split(), dtype=object)
    outputs.require_free([path])
    if outputs.wrote(path) and path.stat().st_size:
        earlier = pd.read_csv(path, dtype=str, keep_default_na=False).map(unguarded)
        present = earlier["mask"].map(lambda mask: (outputs.folder / mask).exists())
        table = pd.concat([earlier[present & ~earlier["mask"].isin(table["mask"])], table])
    write_csv(path, table)
