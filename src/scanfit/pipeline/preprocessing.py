"""From a decoded scan to what a network sees. Training, prediction and export share it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from scanfit.clock import Clock
from scanfit.dataset.mask_labels import IGNORED
from scanfit.dataset.survey import Survey
from scanfit.dataset.target import IGNORED_CHANNEL, Target
from scanfit.errors import ScanfitError
from scanfit.io.annotations.labelmap import relabelled
from scanfit.io.geometry import resize, resize_nearest
from scanfit.io.scan import Scan
from scanfit.store import Item, Store, fingerprint

Intensity = Literal["stretch", "fixed", "standard"]

#: Where training looks for each structure.
_LANDMARKS = 200
_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


@dataclass(frozen=True)
class Preprocessing:
    """Resamples to `shape`, or else to `spacing`, and brings values to about 0 to 1.

    - `stretch`: each image's darkest value is 0 and its brightest 1, whatever its bit depth.
    - `fixed`: black is 0 and white is 1, for colour pictures and ready-made 8-bit arrays.
    - `standard`: a channel with a window (CT) is clipped to it; any other has its mean at 0.5
      and four standard deviations between 0 and 1.

    The first two are rounded to 8 bits. `limit` is the shorter side to which 2D images are first
    shrunk; `crop` removes black borders and takes the central square. `channel_names` are the words
    that tell the channels' files apart, or the kind of a single one.
    """

    dims: int
    channels: int
    limit: int
    intensity: Intensity
    windows: tuple[tuple[float, float] | None, ...] = ()
    shape: tuple[int, ...] | None = None
    spacing: tuple[float, ...] | None = None
    crop: bool = False
    channel_names: tuple[str, ...] = ()

    def __call__(self, scan: Scan, name: str) -> np.ndarray:
        """Channels × sides, as uint8 (255 stands for 1) or float16. `scan` is already shrunk."""
        if len(scan.shape) != self.dims:
            raise ScanfitError(f"{name}: is {len(scan.shape)}D, but the model takes {self.dims}D")
        pixels = _central_square(scan.pixels) if self.crop else scan.pixels
        values = self._with_channels(resize(pixels, self.shape_for(scan)), name)
        if self.intensity == "standard":
            return np.stack(list(map(_standard, values, self.windows))).astype(np.float16)
        low, high = (values.min(), values.max()) if self.intensity == "stretch" else _range(pixels)
        unit = (values - low) / np.float32(max(high - low, 1e-12))
        return (unit.clip(0, 1) * 255).round().astype(np.uint8)

    def shape_for(self, scan: Scan) -> tuple[int, ...]:
        if self.shape or not (self.spacing and scan.spacing):
            return self.shape or scan.shape
        steps = zip(scan.shape, scan.spacing, self.spacing, strict=True)
        return tuple(max(1, round(side * own / planned)) for side, own, planned in steps)

    def _with_channels(self, values: np.ndarray, name: str) -> np.ndarray:
        if len(values) == self.channels:
            return values
        if self.dims == 2 and (len(values), self.channels) == (3, 1):
            return np.tensordot(_LUMA, values, axes=1)[None]
        if self.dims == 2 and (len(values), self.channels) == (1, 3):
            return values.repeat(3, axis=0)
        raise ScanfitError(f"{name}: has {len(values)} channels, but {self.channels} are needed")


def _range(pixels: np.ndarray) -> tuple[float, float]:
    """Black and white: the smallest usual range that holds the picture."""
    if pixels.dtype == np.uint8:
        return 0, 255
    high = float(pixels.max())
    return 0, next((white for white in (1, 255, 4095, 65535) if high <= white * 1.001), high)


def _standard(values: np.ndarray, window: tuple[float, float] | None) -> np.ndarray:
    if window:
        return ((values - window[0]) / (window[1] - window[0])).clip(0, 1)
    inside = values[values > values.min()]  # without the empty margin of a masked scan
    inside = inside if inside.size and inside.std() else values
    return 0.5 + ((values - inside.mean()) / (4 * inside.std() + 1e-12)).clip(-4, 4)


def _central_square(pixels: np.ndarray) -> np.ndarray:
    lit = pixels.max(axis=0) > pixels.min() + 0.01 * (float(pixels.max()) - float(pixels.min()))
    rows, columns = (np.flatnonzero(lit.any(axis=axis)) for axis in (1, 0))
    if len(rows):
        pixels = pixels[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    side = min(pixels.shape[1:])
    top, left = ((length - side) // 2 for length in pixels.shape[1:])
    return pixels[:, top : top + side, left : left + side]


def prepare(survey: Survey, steps: Preprocessing, target: Target | None, clock: Clock) -> Store:
    """Each item is the image and, for masks, the output channel per voxel and some landmarks.

    A landmark is a row of a voxel's position; each structure has equally many. The facts name the
    structures that are `unknown` in the case, and say whether it `ignores` some voxels.
    """
    masks = survey.structures if target and target.kind == "mask" else None
    channels = {value: at for at, value in enumerate(target.values if target else ())}
    channels[IGNORED] = IGNORED_CHANNEL

    def make(row: int) -> Item:
        image = steps(survey.scan(row), survey.cases[row].image.name)
        if masks is None:
            return [image], {}
        lookup = {old: channels[new] for old, new in masks.lookups[row].items()}
        mask = relabelled(resize_nearest(survey.label_map(row), image.shape[1:]), lookup)
        mask = mask.astype(np.uint8, copy=False)
        places, rng = np.flatnonzero(mask), np.random.default_rng(0)
        held = mask.ravel()[places]
        present = np.flatnonzero(np.bincount(held)[:IGNORED_CHANNEL])
        drawn = [rng.choice(places[held == channel], _LANDMARKS) for channel in present]
        landmarks = np.unravel_index(np.concatenate([places[:0], *drawn]), mask.shape)
        facts = {"unknown": masks.unknown[row], "ignores": IGNORED_CHANNEL in lookup.values()}
        return [image, mask, np.column_stack(landmarks).astype(np.int32)], facts

    recipe = fingerprint(steps, target and target.values)
    keys = [
        key + recipe + (fingerprint(masks.lookups[row], masks.unknown[row]) if masks else "")
        for row, key in enumerate(survey.store.keys)
    ]
    return Store(keys, make, "preparing", clock)
