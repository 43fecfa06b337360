"""95% intervals by a Bayesian bootstrap of patients, with one patient added.

A metric is a function of case weights, draws × cases, so that all draws are computed at once.

A bootstrap alone knows only the outcomes that it was shown: 40 right of 40 gives 1 in every draw.
So the draws for the lower end get one more patient with a low outcome, and those for the upper end
one with a high outcome. For a proportion, that is the exact interval of Clopper and Pearson.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np

Measure = Callable[[np.ndarray], dict[str, np.ndarray]]

#: A class with fewer patients than this is too rare for a mean or a threshold.
FEWEST_PATIENTS = 5
#: The `reach` for a figure that varies smoothly, whose limits are seldom met.
SMOOTH = 1 / 3
_CELLS_AT_ONCE = 1_000_000


class Estimate(TypedDict):
    """None stands for undefined, such as an AUC on cases of one class."""

    value: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Support:
    """The effective number of patients that a figure rests on, and the limits of its scale.

    The added patient lies as far out as the spread of the others predicts, and at least `reach` of
    the way to the limit. `stretch` widens the draws, and the lower end allows for a value that is
    too high by `bias`.
    """

    patients: float
    limits: tuple[float, float] = (0.0, 1.0)
    reach: float = 1.0
    stretch: float = 1.0
    bias: float = 0.0

    def of_difference(self, smooth: bool) -> "Support":
        span = self.limits[1] - self.limits[0]
        reach = min(SMOOTH, self.reach) if smooth else self.reach
        return replace(self, limits=(-span, span), reach=reach, bias=0.0)


def draws_for(cases: int) -> int:
    return int(np.clip(1_000_000 // cases, 200, 1000))


def estimate(
    measure: Measure,
    patients: np.ndarray,
    draws: int = 0,
    supports: dict[str, Support] | None = None,
) -> dict[str, Estimate]:
    """The intervals cover the choice of test patients, not that of the seed.

    A figure that is not in `supports` is taken to rest on all patients, and to have no limits.
    """
    draws, point = draws or draws_for(len(patients)), measure(np.ones((1, len(patients))))
    samples = [measure(weights) for weights in _weights(patients, draws)]
    (everyone,) = effective_patients(np.ones((len(patients), 1)), patients)
    unlimited, found = Support(everyone, (-math.inf, math.inf)), {}
    for name, (value,) in point.items():
        found[name] = Estimate(
            value=float(value) if np.isfinite(value) else None, low=None, high=None
        )
        if np.isfinite(value) and everyone > 1:
            drawn = np.concatenate([sample[name] for sample in samples])
            low, high = _interval(float(value), drawn, (supports or {}).get(name, unlimited))
            if math.isfinite(high - low):
                found[name].update({"low": low, "high": high})
    return found


def _interval(value: float, drawn: np.ndarray, support: Support) -> tuple[float, float]:
    """Infinite where the cases show no spread and the scale has no limit."""
    from scipy.special import stdtrit

    count, spread = max(support.patients, 1), drawn.std()
    predicted = math.inf
    if count > 1.5 and spread > 1e-9:  # half the 95% prediction interval for one more patient
        predicted = stdtrit(count - 1, 0.975) * spread * (count + 1) / math.sqrt(count - 1)
    drawn = value + (drawn - value) * support.stretch
    # The added patient's share of all weight follows Beta(1, count). These are its quantiles.
    share = 1 - ((np.arange(len(drawn)) + 0.5) / len(drawn)) ** (1 / count)
    ends = []
    for limit, level in zip(support.limits, (0.025, 0.975), strict=True):
        room = abs(limit - value)
        distance = min(room, max(predicted, support.reach * room if room < math.inf else 0))
        if distance == math.inf:
            return -math.inf, math.inf
        added = value + math.copysign(distance, level - 0.5)
        end = np.quantile(drawn + share * (added - drawn), level) - support.bias * (level < 0.5)
        ends.append(np.clip(end, *support.limits))
    return float(min(ends[0], value)), float(max(ends[1], value))


def paired(one: Measure, other: Measure) -> Measure:
    """`other` minus `one`, on the same draws."""

    def difference(weights: np.ndarray) -> dict[str, np.ndarray]:
        first, second = one(weights), other(weights)
        return {name: second[name] - first[name] for name in first if name in second}

    return difference


def gap(one: Estimate, other: Estimate) -> Estimate:
    """`other` minus `one`, for two groups of patients, from their intervals (Newcombe's method)."""
    first, second = ([np.nan if x is None else x for x in _ends(e)] for e in (one, other))
    value = second[0] - first[0]
    low = value - math.hypot(second[0] - second[1], first[2] - first[0])
    high = value + math.hypot(second[2] - second[0], first[0] - first[1])
    return estimate_of(value, low, high)


def _ends(found: Estimate) -> tuple[Any, Any, Any]:
    return found["value"], found["low"], found["high"]


def estimate_of(*numbers: float) -> Estimate:
    """From the value and the two ends, which are NaN where undefined."""
    value, low, high = (float(x) if math.isfinite(x) else None for x in numbers)
    return Estimate(value=value, low=low, high=high)


def _weights(patients: np.ndarray, draws: int) -> Iterator[np.ndarray]:
    """No weight is 0, so a rare class is in every draw."""
    rng = np.random.default_rng(0)
    numbers = np.unique(patients, return_inverse=True)[1]
    count, step = numbers.max() + 1, max(1, _CELLS_AT_ONCE // len(patients))
    for start in range(0, draws, step):
        yield rng.standard_exponential((min(step, draws - start), count))[:, numbers]


def _per_patient(cells: np.ndarray, patients: np.ndarray) -> np.ndarray:
    numbers = np.unique(patients, return_inverse=True)[1]
    return np.array([np.bincount(numbers, column) for column in cells.T])


def count_patients(cells: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """For each column of cases × classes, the patients with a true cell."""
    return (_per_patient(cells, patients) > 0).sum(axis=1)


def effective_patients(cells: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """As `count_patients`, but fewer where some patients have most of the cases (Kish)."""
    sizes = _per_patient(cells, patients)
    return sizes.sum(axis=1) ** 2 / (sizes**2).sum(axis=1).clip(min=1)


def too_few(counts: np.ndarray) -> np.ndarray:
    """Which classes are too rare. Where all are small, those with half of the most are kept."""
    return counts < min(FEWEST_PATIENTS, counts.max() / 2)


def support_of_mean(counts: np.ndarray, everyone: float) -> Support:
    """For a mean over classes with these effective patients. The rarest weigh most.

    The bootstrap understates the spread within a small class, and shows none for one patient.
    """
    counts = counts[counts > 0]
    if len(counts) < 2 or (typical := 1 / (1 / counts).mean()) < 1.5:
        return Support(min(counts, default=0))
    pooled = len(counts) * (1 / counts).sum() / (1 / counts**2).sum()
    return Support(min(pooled, everyone), stretch=math.sqrt((typical + 1) / (typical - 1)))


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """NaN, for undefined, where `bottom` is 0."""
    return top / np.where(bottom == 0, np.nan, bottom)


def mean_of_defined(columns: np.ndarray) -> np.ndarray:
    return ratio(np.nansum(columns, axis=-1), np.isfinite(columns).sum(axis=-1))


def interval_text(found: Estimate, digits: int = 3) -> str:
    if found["value"] is None:
        return "undefined"
    if 0 < (size := max(abs(end or 0) for end in _ends(found))) < 0.01:
        digits = 1 - math.floor(math.log10(size))
    digits = 1 if size >= 100 else digits
    if found["low"] is None or found["high"] is None:
        return f"{found['value']:.{digits}f}"
    return f"{found['value']:.{digits}f} ({found['low']:.{digits}f} to {found['high']:.{digits}f})"
