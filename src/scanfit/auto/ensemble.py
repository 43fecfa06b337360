"""Greedy ensemble selection (Caruana et al. 2004): members join one at a time, and may repeat."""

from collections.abc import Callable, Sequence

import numpy as np

from scanfit.tasks.decision import Decision

#: The least weight is one of these, as a member with less costs more at prediction than it gives.
_ROUNDS = 12

Losses = Callable[[np.ndarray], np.ndarray]


def greedy_weights(outputs: Sequence[np.ndarray], losses: Losses) -> np.ndarray:
    """Weights that add up to 1. `outputs` are for the same held-out cases."""
    counts, total = np.zeros(len(outputs)), np.zeros_like(outputs[0], dtype=float)
    best, weights = np.inf, np.eye(len(outputs))[0]
    for size in range(1, 1 + _ROUNDS * (len(outputs) > 1)):
        tried = np.nan_to_num(
            [losses((total + each) / size).mean() for each in outputs], nan=np.inf
        )
        counts[chosen := int(tried.argmin())] += 1
        total += outputs[chosen]
        if tried[chosen] < best - 1e-9:
            best, weights = tried[chosen], counts / size
    return weights


def without_offset(outputs: np.ndarray, decision: Decision) -> np.ndarray:
    """A network that drew all classes equally often overrates the rare ones. Calibration mends
    that, so it must not count against it. `decision` was fitted on these outputs."""
    return outputs + np.divide(decision.bias, np.clip(decision.scale, 0.1, None))


def weight_of_newcomer(known: np.ndarray, new: np.ndarray, losses: Losses) -> float:
    """Nothing, unless the gain stands out from the noise of the cases.

    `known` was chosen on more cases than these, so a doubt counts for it. With the newcomer,
    calibration and thresholds rest on these cases alone: the fewer they are, the more it must gain.
    """
    weight = greedy_weights([known, new], losses)[1]
    gains = losses(known) - losses(known + weight * (new - known))
    standard_errors = 0.5 + (30 / len(gains)) ** 2
    needed = min(standard_errors, 4) * gains.std() / np.sqrt(len(gains))
    return float(weight) if gains.mean() > needed else 0.0
