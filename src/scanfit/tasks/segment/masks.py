"""From scans to masks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch.nn import functional as F

from scanfit.io.geometry import resize
from scanfit.io.scan import Scan, Source
from scanfit.pipeline.feed import unit
from scanfit.pipeline.stream import Failures, stream

if TYPE_CHECKING:
    from scanfit.model.model import Model


def mask_of(model: Model, image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The user's values at `shape`. Probabilities are enlarged one class at a time."""
    with torch.inference_mode(), model.device.precision():
        batch = unit(model.device.tensor(image[None]))
        total = sum(member.weight * member(batch)[0] for member in model.members)
    values = np.array(
        model.target.values, np.uint8 if max(model.target.values) < 256 else np.uint16
    )
    chances, mode = torch.as_tensor(total), "bilinear" if len(shape) == 2 else "trilinear"
    if (coarser := tuple(map(min, shape, image.shape[1:]))) != image.shape[1:]:
        chances = torch.from_numpy(resize(chances.cpu().numpy(), coarser))
    # The channels that win somewhere. Unlike ==, this leaves some where the chances are NaN.
    present = (~(chances < chances.amax(0))).flatten(1).any(1).nonzero()[:, 0].tolist()
    enlarged = (F.interpolate(chances[None, [at]], shape, mode=mode)[0, 0] for at in present)
    best = next(enlarged)
    winners = torch.full_like(best, present[0], dtype=torch.uint8)
    for channel, chance in zip(present[1:], enlarged, strict=True):
        winners.masked_fill_(chance > best, channel)
        torch.maximum(best, chance, out=best)
    return values[winners.cpu().numpy()]


def masks_of(
    model: Model, sources: list[Source], failures: Failures
) -> Iterator[tuple[Source, Scan, np.ndarray, bool]]:
    """Each input with its mask, in the scan's orientation, and whether it is unusual."""
    for source, scan, image in stream(sources, model.preprocessing, failures, lambda scan: scan):
        yield source, scan, mask_of(model, image, scan.shape), model.novelty.unusual([image])[0]
