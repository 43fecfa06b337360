"""What one mask can't tell, and a few of the masks beside it can."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from scanfit.errors import ScanfitError
from scanfit.io.annotations import soft_edges
from scanfit.io.annotations.colours import on_black, shown, white_border
from scanfit.io.readers import read_scan
from scanfit.io.scan import Scan, Source

_MOST, _FEW = 12, 4


@dataclass(frozen=True)
class Style:
    """How a folder's masks are drawn.

    The ground is `white` if most have a white border all round; one such mask could as well be a
    tile that a structure fills. `levels` has their colours as rows, the commonest first, so that
    a structure gets the same one in every file.
    """

    white: bool
    soft: bool
    levels: np.ndarray

    def known(self, channels: int) -> np.ndarray:
        return self.levels if channels == 3 else self.levels[np.ptp(self.levels, axis=1) == 0, :1]


def style(file: str) -> Style:
    """A mask that is no picture (`file` is empty) is judged alone."""
    return _style(_beside(file) if file else ())


def _beside(file: str) -> tuple[tuple[Path, int], ...]:
    """Some files like this one, each with its time, as it may change while a program runs."""
    path = Path(file).absolute()
    files = _listed(path.parent, f"*{path.suffix}", path.parent.stat().st_mtime_ns)
    if len(files) <= _FEW and len(path.parts) > 2:  # Each case may have a folder of its own.
        name = "".join("?" if letter in "0123456789[]*" else letter for letter in path.name)
        others = _listed(path.parents[1], f"*/{name}", path.parents[1].stat().st_mtime_ns)
        files = others if len(others) > len(files) else files
    some = files[:: len(files) // _MOST | 1]  # The step is odd, as images and masks may take turns.
    return tuple((one, one.stat().st_mtime_ns) for one in some if one.is_file())


@lru_cache(maxsize=64)
def _listed(folder: Path, pattern: str, stamp: int) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def _scans(files: tuple[tuple[Path, int], ...]) -> Iterator[Scan]:
    for file, _ in files:
        with contextlib.suppress(ScanfitError):  # A damaged file is named when its turn comes.
            yield read_scan(Source.file(file), labels=True)


@lru_cache(maxsize=64)
def _style(files: tuple[tuple[Path, int], ...]) -> Style:
    pictures = [soft_edges.sample(shown(scan)) for scan in _scans(files)]
    masks = [one for one in pictures if one.dtype == np.uint8 and len(one) in (1, 3)]
    masks = [one for one in masks if np.ptp(one) > 32 and _is_mask(one)]
    borders = list(map(white_border, masks))
    white = bool(masks and np.median(borders) > 0.98 and min(borders) > 0.5)
    masks = list(map(on_black, masks)) if white else masks
    found = [soft_edges.flat_levels(one) * np.ones(3, int) for one in masks]
    levels, counts = np.unique(np.vstack([[[0, 0, 0]], *found]), axis=0, return_counts=True)
    soft = 3 * sum(map(soft_edges.is_soft, masks)) > len(masks)
    return Style(white, soft, levels[np.argsort(-counts, kind="stable")])


def _is_mask(picture: np.ndarray) -> bool:
    if len(np.unique(picture[:, ::2, ::2])) <= 16:
        return True
    levels, _ = soft_edges.match_levels(picture, np.zeros((1, len(picture)), int))
    return not soft_edges.is_photograph(picture, levels)


def background_channel(file: str) -> int | None:
    """For masks with a channel per structure, the one that most of them use for the background."""
    return _background_channel(_beside(file))


@lru_cache(maxsize=64)
def _background_channel(files: tuple[tuple[Path, int], ...]) -> int | None:
    votes = []
    for scan in _scans(files):
        channels = scan.pixels
        if len(channels) == 1 and scan.grid is None and channels.ndim == 4:
            channels = np.moveaxis(channels[0], int(np.argmin(scan.shape)), 0)
        corners = np.array([one[np.ix_(*[[0, -1]] * one.ndim)].ravel() for one in channels])
        if len(channels) > 1 and np.isin(corners, (0, 1, 255)).all():
            votes += [one.argmax() - len(one) if one.any() else 0 for one in corners.T]
    if 2 * votes.count(0) > len(votes):
        return None
    return -1 if 2 * votes.count(-1) > len(votes) else 0
