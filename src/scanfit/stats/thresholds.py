"""Choosing an operating point. Give it validation cases, never the ones to be reported."""

import numpy as np

from scanfit.stats.curves import curve


def choose_threshold(truth: np.ndarray, scores: np.ndarray, rule: str) -> float:
    """A case is positive at or above the result, which lies midway between two scores.

    `rule` is `youden`, `f1`, `eer`, `sens@X`, `spec@X`, or `prevalence`, which calls as many cases
    as are positive. Cases of one class only give 0.5.
    """
    if truth.all() or not truth.any():
        return 0.5
    levels, (hits,), (alarms,) = curve(truth, scores, np.ones((1, len(truth))))
    hits, alarms = np.append(0, hits), np.append(0, alarms)
    cuts = np.array([np.nextafter(levels[0], 2), *(levels[:-1] + levels[1:]) / 2, levels[-1]])
    sensitivity, specificity = hits / hits[-1], 1 - alarms / alarms[-1]
    name, _, goal = rule.partition("@")
    least = float(goal or 0) - 1e-12
    merit = {
        "youden": sensitivity + specificity,
        "f1": 2 * hits / (hits + alarms + hits[-1]),
        "prevalence": -np.abs(hits + alarms - hits[-1]),
        "eer": -np.abs(sensitivity - specificity),
        "sens": np.where(sensitivity >= least, specificity + 1e-9 * sensitivity, -1),
        "spec": np.where(specificity >= least, sensitivity + 1e-9 * specificity, -1),
    }[name]
    return float(cuts[merit.argmax()])
