"""The size of each structure in predicted masks."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from scanfit.dataset.target import Target
from scanfit.errors import ScanfitError
from scanfit.files import Outputs, unguarded, write_csv
from scanfit.io.readers import read_scan
from scanfit.io.scan import Scan, Source

MEASUREMENTS = "measurements.csv"
_COLUMNS = ["image", "structure", "size", "unit", "mask", "value"]


def measure(mask: np.ndarray | None, scan: Scan, target: Target) -> list[dict[str, Any]]:
    """A row for each structure. Without a mask, the sizes are left empty."""
    voxel, unit = _voxel(scan)
    rows = []
    for name, values in target.structures.items():
        size = None if mask is None else sum(np.count_nonzero(mask == v) for v in values) * voxel
        value = "|".join(map(str, values))
        rows.append(
            {"structure": name, "size": size and round(size, 6), "unit": unit, "value": value}
        )
    return rows


def measure_file(path: Path, scan: Scan, target: Target) -> list[dict[str, Any]]:
    """For a mask that someone corrected, if it keeps the scan's shape and the model's values."""
    try:
        mask = read_scan(Source.file(path), labels=True).pixels
    except ScanfitError:
        return measure(None, scan, target)
    fits = mask.shape == (1, *scan.shape) and np.isin(mask, target.values).all()
    return measure(mask if fits else None, scan, target)


def write_measurements(outputs: Outputs, rows: list[dict[str, Any]]) -> None:
    """Keeps the rows of the other masks that earlier calls wrote into the folder."""
    import pandas as pd

    path, table = outputs.folder / MEASUREMENTS, pd.DataFrame(rows, columns=_COLUMNS)
    outputs.require_free([path])
    if outputs.wrote(path) and path.stat().st_size:
        earlier = pd.read_csv(path, dtype=str, keep_default_na=False).map(unguarded)
        present = earlier["mask"].map(lambda mask: (outputs.folder / mask).exists())
        table = pd.concat([earlier[present & ~earlier["mask"].isin(table["mask"])], table])
    write_csv(path, table)


def _voxel(scan: Scan) -> tuple[float, str]:
    if scan.spacing is None:
        return 1, "px"
    if len(scan.shape) == 2:
        return math.prod(scan.spacing), "mm2"
    if scan.grid is None:
        return math.prod(scan.spacing) / 1000, "ml"
    return abs(float(np.linalg.det(scan.grid.affine[:3, :3]))) / 1000, "ml"  # also when tilted
