"""Images with saliency or masks on top. A volume is shown in three planes."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from scanfit.charts import COLOURS

if TYPE_CHECKING:
    from scanfit.tasks.reporting import Example

_HEIGHT, _GAP = 240, 4
_LINE = 22


def overlay(example: Example) -> Image.Image:
    """Left to right: the image beside its saliency, or its planes with the masks.

    A predicted mask is filled, and the true one is outlined in white.
    """
    in_colour = example.image.ndim == 3 and len(example.image) == 3
    image = example.image if in_colour else example.image[:1]
    low, high = np.percentile(image[..., ::2, ::2].astype(float), [0.2, 99.8])
    grey = ((image - low) / (high - low or 1)).clip(0, 1).astype(np.float32)
    panels = []
    for axis in (2, 1, 0) if image.ndim == 4 else (None,):
        base = np.stack([_plane(example, channel, axis, smooth=True) for channel in grey], axis=-1)
        base = np.broadcast_to(base, (*base.shape[:2], 3)).copy()
        if example.heat is not None:
            panels += [base] if axis is None else []
            heat = _plane(example, example.heat, axis, smooth=True)[..., None]
            glow = np.concatenate(
                [np.ones_like(heat), (2 * heat - 1).clip(0, 1), 0 * heat], axis=-1
            )
            base = base + 0.75 * ((heat - 0.25) / 0.5).clip(0, 1) * (glow - base)
        if example.mask is not None:
            mask = _plane(example, example.mask, axis, smooth=False).astype(int)
            palette = np.array([list(bytes.fromhex(colour[1:])) for colour in COLOURS]) / 255
            base += 0.5 * (mask > 0)[..., None] * (palette[(mask - 1) % len(palette)] - base)
        if example.truth is not None:
            truth = _plane(example, example.truth, axis, smooth=False)
            base[np.any(np.gradient(truth), axis=0)] = 1
        panels.append(base)
    gap = np.ones((_HEIGHT, _GAP, 3))
    strip = np.concatenate([part for panel in panels for part in (gap, panel)][1:], axis=1)
    return Image.fromarray((strip.clip(0, 1) * 255).astype(np.uint8))


def captioned(example: Example) -> Image.Image:
    """The overlay, with any caption under it."""
    import matplotlib

    picture = overlay(example)
    if not example.caption:
        return picture
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 14)
    width = max(picture.width, round(font.getlength(example.caption)) + 2 * _GAP)
    page = Image.new("RGB", (width, _HEIGHT + _LINE), "white")
    page.paste(picture)
    ImageDraw.Draw(page).text((_GAP, _HEIGHT + 2), example.caption, "black", font)
    return page


def _plane(example: Example, values: np.ndarray, axis: int | None, smooth: bool) -> np.ndarray:
    """Axial, coronal or sagittal, with the head or the front at the top, at the true aspect."""
    extent = np.multiply(values.shape, example.spacing or 1)
    if axis is not None:
        values = np.rot90(values.take(_cut(example, axis), axis))
        extent = np.delete(extent, axis)[::-1]
    size = (max(1, round(_HEIGHT * extent[1] / extent[0])), _HEIGHT)
    method = Image.Resampling.BILINEAR if smooth else Image.Resampling.NEAREST
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize(size, method))


def _cut(example: Example, axis: int) -> int:
    if example.at:
        return example.at[axis]
    if example.heat is not None:
        return int(np.unravel_index(example.heat.argmax(), example.heat.shape)[axis])
    for mask in (example.truth, example.mask):
        if mask is not None and mask.any():
            return int((mask > 0).sum(axis=tuple({0, 1, 2} - {axis})).argmax())
    return example.image.shape[1 + axis] // 2
