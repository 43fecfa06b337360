"""Removing stray bodies from a predicted mask, and filling its holes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from scanfit.dataset.target import IGNORED_CHANNEL
from scanfit.io.annotations.labelmap import bounding_box
from scanfit.tasks.decision import Cleaning

#: A rule is harmless if it changes at most this share of the labelled masks' voxels, on average.
_HARM = 0.02


class Bodies:
    """The parts of one channel of a mask, where 0 stands for all structures together. Voxels
    that touch at a corner belong together."""

    def __init__(self, winners: np.ndarray, channel: int) -> None:
        inside = winners == channel if channel else (winners > 0) & (winners != IGNORED_CHANNEL)
        self.box = bounding_box(inside)
        self.winners, self.inside = winners[self.box], inside[self.box]

    @cached_property
    def labels(self) -> np.ndarray:
        return _labelled(self.inside)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels[self.inside])[1:]

    @cached_property
    def holes(self) -> np.ndarray:
        """Background that the channel encloses."""
        outside = _labelled(np.pad(~self.inside, 1, constant_values=True))
        enclosed = outside[(slice(1, -1),) * outside.ndim] != outside.flat[0]
        return enclosed & (self.winners == 0)

    def cleaned(self, rule: Cleaning) -> np.ndarray:
        """The channel within `box`."""
        kept = self.inside
        if kept.size and (rule.share or rule.least):
            large = self.sizes >= max(rule.share * self.sizes.max(), rule.least)
            kept = np.append(False, large)[self.labels]
        return kept | self.holes if rule.holes and kept.size else kept


def _labelled(inside: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    return ndimage.label(inside, np.ones((3,) * inside.ndim))[0]


def cleaned(winners: np.ndarray, rules: Sequence[Cleaning]) -> np.ndarray:
    """The rules apply in turn, the first to all structures together."""
    winners = winners.copy()
    for channel, rule in enumerate(rules):
        if rule != Cleaning():
            bodies = Bodies(winners, channel)
            kept, part = bodies.cleaned(rule), bodies.winners
            part[bodies.inside & ~kept], part[kept & ~bodies.inside] = 0, channel
    return winners


def harmless(masks: Sequence[np.ndarray], channel: int) -> list[Cleaning]:
    """The rules that leave labelled masks as they are, from none to the strictest."""
    found = [each for mask in masks if (each := Bodies(mask, channel)).inside.size]
    if not found:
        return [Cleaning()]
    least = min(int(each.sizes.max()) for each in found) // 4
    sizes = [(0, 0), (0, least // 4), (0, least), (0.25, least), (1, 0), (1, least)]
    rules = dict.fromkeys(Cleaning(*size, holes) for size in sizes for holes in (False, True))
    rules = rules if channel else dict.fromkeys([Cleaning(), Cleaning(0.25), Cleaning(1)])

    def harm(rule: Cleaning, bodies: Bodies) -> float:
        return np.count_nonzero(bodies.cleaned(rule) != bodies.inside) / bodies.sizes.sum()

    return [rule for rule in rules if np.mean([harm(rule, each) for each in found]) <= _HARM]


def dice_after(
    rules: Sequence[Cleaning], winners: np.ndarray, truth: np.ndarray, channel: int
) -> list[float]:
    """For each rule. Finding nothing where there is nothing counts as 1."""
    bodies, true = Bodies(winners, channel), truth == channel
    size, true, counted = np.count_nonzero(true), true[bodies.box], truth[bodies.box]
    kept = (bodies.cleaned(rule) & (counted != IGNORED_CHANNEL) for rule in rules)
    counts = ((np.count_nonzero(each & true), np.count_nonzero(each) + size) for each in kept)
    return [2 * overlap / total if total else 1.0 for overlap, total in counts]


def in_graph(g: Any, chances: str, rules: Sequence[Cleaning], dims: int) -> str:
    """The same for an ONNX graph, whose probabilities are batch × channels × sides."""
    channels = np.eye(len(rules)).reshape(len(rules), len(rules), *[1] * dims)
    for channel, rule in enumerate(rules):
        if rule == Cleaning():
            continue
        winners, moves = g.ArgMax(chances, axis=1), []
        inside = g.double(g.Equal(winners, channel) if channel else g.Greater(winners, 0))
        if rule.share or rule.least:
            sizes = g.Mul(_sizes_in_graph(g, inside, dims), inside)
            largest = g.ReduceMax(sizes, list(range(2, 2 + dims)))
            small = g.Less(sizes, g.Max(g.Mul(largest, float(rule.share)), float(rule.least)))
            moves.append((g.Mul(inside, g.double(small)), 0))
        if rule.holes:
            frame = g.Pad(g.Mul(inside, 0.0), [0, 0, *[1] * dims] * 2, 1.0)
            around = g.Pad(g.Sub(1.0, inside), [0, 0, *[1] * dims] * 2, 1.0)
            outside = g.Pad(_spread(g, frame, around, dims), [0, 0, *[-1] * dims] * 2)
            moves.append((g.Mul(g.double(g.Equal(winners, 0)), g.Sub(1.0, outside)), channel))
        for where, new in moves:
            moved = g.Mul(where, g.ReduceMax(chances, [1]))
            old = g.double(g.Equal(winners, np.arange(len(rules)).reshape(-1, *[1] * dims)))
            chances = g.Add(chances, g.Mul(moved, g.Sub(channels[new], old)))
    return chances


def _sizes_in_graph(g: Any, inside: str, dims: int) -> str:
    """At each voxel, the size of its body. A body takes the highest of its voxels' numbers."""
    flat = g.Reshape(inside, [-1])
    numbers = g.Mul(g.Reshape(g.CumSum(flat, 0), g.Shape(inside)), inside)
    labels = g.integer(g.Reshape(_spread(g, numbers, inside, dims), [-1]))
    counts = g.ScatterElements(g.Pad(g.Mul(flat, 0.0), [0, 1]), labels, flat, reduction="add")
    return g.Reshape(g.Gather(counts, labels), g.Shape(inside))


def _spread(g: Any, values: str, inside: str, dims: int) -> str:
    """Each voxel that is `inside` takes its neighbours' highest value, until none changes."""

    def step(body: Any, before: str) -> str:
        return body.Mul(body.MaxPool(before, kernel_shape=[3] * dims, pads=[1] * 2 * dims), inside)

    return g.until_steady(step, values)
