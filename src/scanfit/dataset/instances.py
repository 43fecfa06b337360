"""Telling masks in which each object has its own number from masks of many structures."""

from collections import Counter
from typing import Any

import numpy as np

from scanfit.dataset.target import MAX_CLASSES
from scanfit.io.annotations.labelmap import bounding_box

#: With fewer values in every mask, they are taken for structures.
_FEWEST = 3
#: It takes this many values in a mask, or else this many masks, to rule out chance.
_ENOUGH = 8


def compact(mask: np.ndarray, sizes: dict[int, int]) -> bool:
    """Whether several values each make one blob, unlike the greys of a photograph."""
    if len(sizes) < _FEWEST:
        return False
    from scipy.ndimage import find_objects

    part = mask[bounding_box(mask)]
    boxes = find_objects(part)
    return bool(np.median([size / part[boxes[v - 1]].size for v, size in sizes.items()]) > 0.15)


def are_instances(facts: list[dict[str, Any]], distinct: int) -> bool:
    """Instances are counted up to another number in each file, or are too many to be structures.

    Unlike the value of a vertebra or a brain region, theirs says nothing about their size.
    """
    facts = [own for own in facts if own["values"]]
    most = max((len(own["values"]) for own in facts), default=0)
    least = _FEWEST if most < _ENOUGH <= len(facts) else _ENOUGH
    many = [own["compact"] for own in facts if len(own["values"]) >= least]
    if not many or np.mean(many) < 0.8:
        return False
    counted = np.mean([own["values"][-1] == len(own["values"]) for own in facts]) >= 0.9
    varied = max(Counter(len(own["values"]) for own in facts).values()) <= len(facts) / 2
    coloured = any(own["legend"] for own in facts)  # then it was the reader that counted
    if distinct <= MAX_CLASSES and (coloured or not counted or not varied):
        return False
    values = np.concatenate([own["values"] for own in facts])
    sizes = np.concatenate([np.log(own["sizes"]) - np.log(own["sizes"]).mean() for own in facts])
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    rest = sizes - (np.bincount(group, sizes) / counts)[group]
    return bool((rest**2).sum() >= 0.4 * (len(values) - len(counts)) * sizes.var() - 1e-9)
