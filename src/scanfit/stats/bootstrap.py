"""95% intervals that resample patients.

A metric is a function of case weights, draws × cases, so that all draws are computed at once.
"""

from collections.abc import Callable, Iterator
from typing import TypedDict

import numpy as np

Measure = Callable[[np.ndarray], dict[str, np.ndarray]]

_CELLS_AT_ONCE = 1_000_000


class Estimate(TypedDict):
    """None stands for undefined, such as an AUC on cases of one class."""

    value: float | None
    low: float | None
    high: float | None


def draws_for(cases: int) -> int:
    return int(np.clip(1_000_000 // cases, 200, 1000))


def estimate(measure: Measure, patients: np.ndarray, draws: int = 0) -> dict[str, Estimate]:
    """Percentile intervals. They cover the choice of test patients, not that of the seed."""
    point = measure(np.ones((1, len(patients))))
    samples = [
        measure(weights) for weights in _weights(patients, draws or draws_for(len(patients)))
    ]
    found = {}
    for name, (value,) in point.items():
        drawn = np.concatenate([sample[name] for sample in samples])
        drawn = drawn[np.isfinite(drawn)]
        if not np.isfinite(value):
            found[name] = Estimate(value=None, low=None, high=None)
        elif len(drawn) < 20 or len(set(patients.tolist())) < 2:
            found[name] = Estimate(value=float(value), low=None, high=None)
        else:
            low, high = np.quantile(drawn, [0.025, 0.975]).tolist()
            found[name] = Estimate(value=float(value), low=low, high=high)
    return found


def paired(one: Measure, other: Measure) -> Measure:
    """`other` minus `one`, on the same draws."""

    def difference(weights: np.ndarray) -> dict[str, np.ndarray]:
        first, second = one(weights), other(weights)
        return {name: second[name] - first[name] for name in first if name in second}

    return difference


def _weights(patients: np.ndarray, draws: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    numbers = np.unique(patients, return_inverse=True)[1]
    count, step = numbers.max() + 1, max(1, _CELLS_AT_ONCE // len(patients))
    for start in range(0, draws, step):
        drawn = rng.integers(count, size=(min(step, draws - start), count))
        counts = np.array([np.bincount(row, minlength=count) for row in drawn], dtype=float)
        yield counts[:, numbers]


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """NaN, for undefined, where `bottom` is 0."""
    return top / np.where(bottom == 0, np.nan, bottom)


def mean_of_defined(columns: np.ndarray) -> np.ndarray:
    return ratio(np.nansum(columns, axis=-1), np.isfinite(columns).sum(axis=-1))


def interval_text(found: Estimate, digits: int = 3) -> str:
    if found["value"] is None:
        return "undefined"
    if found["low"] is None or found["high"] is None:
        return f"{found['value']:.{digits}f}"
    return f"{found['value']:.{digits}f} ({found['low']:.{digits}f} to {found['high']:.{digits}f})"
