"""Running a segmentation network over a large scan, in overlapping windows."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

_OVERLAP, _SIGMA, _LEAST_WEIGHT = 0.25, 0.125, 1e-3


def corners(shape: Sequence[int], window: Sequence[int]) -> list[tuple[int, ...]]:
    """Along each axis, the last window ends where the scan does."""
    starts = [
        [*range(0, side - size, max(1, int(size * (1 - _OVERLAP)))), max(0, side - size)]
        for side, size in zip(shape, window, strict=True)
    ]
    return list(itertools.product(*starts))


def in_windows(
    network: Callable[[Tensor], Tensor], images: Tensor, window: Sequence[int], pixels: int
) -> Tensor:
    """The windows' logits, weighted by a Gaussian. A batch of windows has about `pixels`."""
    window = list(map(min, window, images.shape[2:]))
    axes = [(torch.arange(n, device=images.device) - (n - 1) / 2) / (_SIGMA * n) for n in window]
    weight = reduce(lambda a, b: a[..., None] * b, [(-0.5 * axis**2).exp() for axis in axes])
    weight = weight.clamp(min=_LEAST_WEIGHT)
    boxes: list[Any] = [
        (..., *(slice(at, at + size) for at, size in zip(corner, window, strict=True)))
        for corner in corners(images.shape[2:], window)
    ]
    count, weights = max(1, pixels // math.prod(window)), images.new_zeros(images.shape[2:])
    for start in range(0, len(boxes), count):
        batch = boxes[start : start + count]
        logits = network(torch.cat([images[box] for box in batch])).float()
        if not start:
            total = logits.new_zeros(len(images), logits.shape[1], *images.shape[2:])
        for box, part in zip(batch, logits.split(len(images)), strict=True):
            total[box].addcmul_(part, weight)
            weights[box] += weight
    return total.div_(weights)
