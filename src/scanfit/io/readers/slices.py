"""From slices at known positions to a volume with even spacing."""

import math

import numpy as np

from scanfit.errors import ScanfitError
from scanfit.io.scan import check_size

#: The even grid has at most this many slices for each stored one.
_MOST_GROWTH = 4


def check_gaps(heights: np.ndarray, thicknesses: np.ndarray, names: list[str]) -> None:
    """Slices are missing where one or two gaps are much wider than those on both sides.

    `heights` rise. A wide gap is right where the slices are thicker than the others and fill it.
    """
    gaps = np.diff(heights)
    for index in np.flatnonzero(gaps < 1e-3)[:1]:
        raise ScanfitError(
            f"{names[index]} and {names[index + 1]} lie at one position; "
            "keep one echo, phase or copy"
        )
    thick = np.maximum(thicknesses[1:], thicknesses[:-1])
    filled = (gaps < 1.2 * thick) & (thick > 1.2 * thicknesses.min())
    for length in (1, 2):
        for index in range(len(gaps) - length + 1):
            beside = [gaps[n] for n in (index - 1, index + length) if 0 <= n < len(gaps)]
            wide = beside and min(gaps[index : index + length]) > 1.75 * max(beside)
            if wide and not filled[index]:
                raise ScanfitError(
                    f"a slice is missing between {names[index]} and {names[index + 1]}: they are "
                    f"{gaps[index]:.4g} mm apart, and the others {max(beside):.4g} mm"
                )


def evenly_spaced(
    slices: list[np.ndarray], heights: np.ndarray, *, labels: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """The stacked slices and, if they were resampled, the index at which each stored one lies.

    The first and the last slice stay in place, and the finest usual spacing is kept.
    """
    along, gaps = (heights - heights[0]) / np.ptp(heights), np.diff(heights)
    if np.abs(along * len(gaps) - np.arange(len(slices))).max() <= 0.25:
        return np.stack(slices), None
    finest = np.sort(gaps)[min(1, len(gaps) - 2)]  # One narrow gap is where two blocks meet.
    steps = min(max(round(np.ptp(heights) / finest), len(slices)), _MOST_GROWTH * len(gaps))
    check_size((*slices[0].shape, steps + 1))
    voxels = np.empty((steps + 1, *slices[0].shape), np.result_type(*{s.dtype for s in slices}))
    for number, at in enumerate(np.interp(range(steps + 1), along * steps, range(len(slices)))):
        if labels:
            voxels[number] = slices[round(at)]
        else:
            below, above = slices[math.floor(at)].astype(np.float32), slices[math.ceil(at)]
            between = below + (above - below) * np.float32(at % 1)
            voxels[number] = between if voxels.dtype.kind == "f" else between.round()
    return voxels, along * steps
