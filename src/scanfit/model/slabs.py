"""Running a network for slices over a volume: a coarse pass for the region, then a fine one."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from scanfit.nets.spec import NetSpec

#: Pixels around what the coarse pass found, as a structure can widen between two of its slices.
_MARGIN = 32

Network = Callable[[Tensor], Tensor]


def with_context(images: Tensor, spec: NetSpec) -> Tensor:
    """Black slices at both ends, as in training."""
    extra = [spec.context * (axis == spec.slice_axis) for axis in (2, 2, 1, 1, 0, 0)]
    return F.pad(images, extra)


def looked_at(scout: int) -> float:
    """The share of a volume that goes through the network, if the region is small."""
    return min(1, 1 / scout + 0.3)


def in_slices(network: Network, images: Tensor, spec: NetSpec, pixels: int) -> Tensor:
    """Probabilities, from batches of about `pixels`. Outside the region, all is background."""
    assert spec.slice_axis is not None
    axis, count = 2 + spec.slice_axis, images.shape[2 + spec.slice_axis]
    padded = with_context(images, spec).movedim(axis, 2)
    chances = images.new_zeros(len(images), spec.outputs, count, *padded.shape[3:])
    chances[:, 0] = 1

    def run(start: int, stop: int, box: tuple[slice, ...] = ()) -> Tensor:
        slab = padded[:, :, start : stop + 2 * spec.context, *box]
        return network(slab.movedim(2, axis)).float().movedim(axis, 2).softmax(dim=1)

    scouts = spec.scout > 1 and count >= 4 * spec.scout
    box: Any
    for first, last, box in _regions(run, count, spec) if scouts else [(0, count, ())]:
        step = max(1, pixels // padded[:, 0, 0][..., *box].numel())
        for start in range(first, last, step):
            stop = min(start + step, last)
            chances[:, :, start:stop, *box] = run(start, stop, box)
    return chances.movedim(2, axis)


def _regions(
    run: Callable[[int, int], Tensor], count: int, spec: NetSpec
) -> Iterator[tuple[int, int, Any]]:
    """For the slices between two that were looked at: a box around all that either of them has."""
    places = [*range(0, count - 1, spec.scout), count - 1]
    seen = ((at, (run(at, at + 1)[:, 0, 0] < 0.7).any(dim=0)) for at in places)
    for (first, one), (last, other) in itertools.pairwise(seen):
        if len(found := (one | other).nonzero()):
            low, high = torch.aminmax(found, dim=0)
            limits = zip(low.tolist(), high.tolist(), spec.plane, strict=True)
            yield first, last + (last == count - 1), tuple(_widened(*each) for each in limits)


def _widened(low: int, high: int, patch: int) -> slice:
    """At least as large as the patches that the network learnt from."""
    margin = max(_MARGIN, (patch - high + low) // 2)
    return slice(max(0, low - margin), high + 1 + margin)
