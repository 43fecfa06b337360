"""How many unlabelled images the frozen heads learn from, and through how many backbones."""

from dataclasses import dataclass

import numpy as np

from scanfit.auto.budget import LONG_SECONDS, Ladder
from scanfit.auto.candidates import FrozenStep, frozen_steps
from scanfit.auto.fingerprint import Fingerprint

#: A further backbone is worth its cost only once this many images are paid for.
_ENOUGH = 600
_FEWEST, _MOST = 32, 4000
#: With very few labels the pool gets this share of the time, and half of it with so many per class.
_SHARE, _MANY_PER_CLASS = 0.25, 50


@dataclass(frozen=True)
class Pool:
    """The first `backbones` of the plan run on `rows` unlabelled images."""

    backbones: int
    rows: int
    seconds: float


def reserved_for_pool(ladder: Ladder, seconds: float) -> float:
    """What the candidates give up of `seconds`. It is nothing without unlabelled images."""
    data = ladder.data
    if not data.unlabelled:
        return 0
    whole = planned_pool(ladder, frozen_steps(data, ladder.size)[-1], np.inf)
    assert whole is not None
    return min(_share(data) * (seconds if seconds < np.inf else LONG_SECONDS), whole.seconds)


def planned_pool(ladder: Ladder, step: FrozenStep, seconds: float) -> Pool | None:
    """The largest that `seconds` pay for, or else the smallest."""
    if not (count := min(ladder.data.unlabelled, _MOST)):
        return None
    each = [1.1 * backbone.seconds(1, ladder.speed) for backbone in step.backbones]
    costs = np.outer(each, np.ones(count)), step.rows, ladder.fits / ladder.speed.matrices
    return affordable_pool(*costs, seconds) or Pool(1, min(count, _FEWEST), 1)


def affordable_pool(
    features: np.ndarray, labelled: int, fits: float, seconds: float
) -> Pool | None:
    """`features` has each backbone's seconds on each image. Self-training runs `fits` times."""
    count = features.shape[1]
    rows = labelled + np.arange(1, count + 1)
    fitting = fits * (0.1 + (rows / 1200).clip(max=1) ** 2 + rows / 3000)
    costs = (features.cumsum(axis=1) + fitting).cumsum(axis=0)
    paid = (costs <= seconds).sum(axis=1)
    if paid[0] < min(count, _FEWEST):
        return None
    last = max(0, int((paid >= min(count, _ENOUGH)).sum()) - 1)
    return Pool(last + 1, int(paid[last]), float(costs[last, paid[last] - 1]))


def _share(data: Fingerprint) -> float:
    """A small pool gains little, so it may not cost the labelled cases a backbone."""
    worth = min(1, data.unlabelled / _ENOUGH)
    return _SHARE * worth / (1 + data.train / data.outputs / _MANY_PER_CLASS)
