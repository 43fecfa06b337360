"""What one mask can't tell, and the masks beside it can: the ground, and the exact levels."""

import contextlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from scanfit.errors import ScanfitError
from scanfit.io.annotations.colours import on_black, shown, white_border
from scanfit.io.annotations.soft_edges import find_levels, is_photograph, sample
from scanfit.io.readers import read_scan
from scanfit.io.scan import Source

_MOST, _FEW = 12, 4


def white_ground(file: str) -> bool:
    """Whether the masks are drawn on white: most have a white border all round.

    One mask alone could as well be a tile that a structure fills, but for some holes.
    """
    return _survey(*_place(file))[0]


def known_levels(file: str, channels: int) -> np.ndarray:
    """Levels × channels, so that a structure gets the same grey or colour in every file."""
    levels = _survey(*_place(file))[1]
    return levels if channels == 3 else levels[np.ptp(levels, axis=1) == 0, :1]


def _place(file: str) -> tuple[Path, str, int]:
    """A folder, a pattern for the masks in it, and a time that changes with the folder's files."""
    path = Path(file).absolute()
    stamp = path.parent.stat().st_mtime_ns
    if len(_listed(path.parent, f"*{path.suffix}", stamp)) > _FEW or len(path.parts) < 3:
        return path.parent, f"*{path.suffix}", stamp
    folder = path.parents[1]  # Each case may have a folder of its own.
    name = "".join("?" if letter in "0123456789[]*" else letter for letter in path.name)
    return folder, f"*/{name}", folder.stat().st_mtime_ns


@lru_cache(maxsize=64)
def _listed(folder: Path, pattern: str, stamp: int) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


@lru_cache(maxsize=64)
def _survey(folder: Path, pattern: str, stamp: int) -> tuple[bool, np.ndarray]:
    masks = list(_masks(_listed(folder, pattern, stamp)))
    drawn = [white_border(picture) for picture, _ in masks if np.ptp(picture) > 64]
    white = bool(drawn) and np.median(drawn) > 0.98 and min(drawn) > 0.5
    found = [find_levels(on_black(one)) if white else levels for one, levels in masks]
    levels = np.concatenate([np.zeros((1, 3), int), *(one * np.ones(3, int) for one in found)])
    levels, counts = np.unique(levels, axis=0, return_counts=True)
    return bool(white), levels[np.argsort(-counts, kind="stable")]


def _masks(files: list[Path]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some masks with their levels. The step is odd, as images and masks may take turns."""
    for file in files[:: len(files) // _MOST | 1]:
        with contextlib.suppress(ScanfitError):  # A damaged file is named when its turn comes.
            picture = sample(shown(read_scan(Source.file(file), labels=True)))
            if picture.dtype == np.uint8 and len(picture) in (1, 3):
                levels = find_levels(picture)
                if not is_photograph(picture, levels):
                    yield picture, levels
