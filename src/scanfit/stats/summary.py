"""The figures of one set of cases, as `metrics.json` holds them."""

import math
import re
from typing import Any, TypeAlias

import numpy as np

from scanfit.stats.bootstrap import Estimate, estimate, paired
from scanfit.stats.classification import ClassOutcomes
from scanfit.stats.segmentation import MaskOutcomes

Outcomes: TypeAlias = ClassOutcomes | MaskOutcomes

_OF_PROBABILITIES = ("auc", "average_precision", "brier")


def summarise(outcomes: Outcomes, patients: np.ndarray, *, brief: bool = False) -> dict[str, Any]:
    """Each metric with its interval, and the same under `classes`. `brief` is the headline only.

    `left_out` names the classes that are too rare to enter the means.
    """
    found: dict[str, Any] = {"cases": len(patients), "patients": len(np.unique(patients))}
    outcomes = outcomes.without_rare(patients)
    if outcomes.left_out:
        found["left_out"] = list(outcomes.left_out)
    measure, supports = (
        outcomes.measure_headline if brief else outcomes.measure,
        outcomes.supports(patients),
    )
    for name, figure in estimate(measure, patients, 400 if brief else 0, supports).items():
        metric, _, label = name.partition("/")
        place = found.setdefault("classes", {}).setdefault(label, {}) if label else found
        place[metric] = figure
    return found


def differences(one: Outcomes, other: Outcomes, patients: np.ndarray) -> dict[str, Estimate]:
    """`other` less `one`, on the same cases. The same predictions differ by exactly 0."""
    one, other = one.without_rare(patients), other.without_rare(patients)
    supports = {
        name: support.of_difference(smooth=name.partition("/")[0] in _OF_PROBABILITIES)
        for name, support in one.supports(patients).items()
    }
    found = estimate(paired(one.measure, other.measure), patients, supports=supports)
    if all(
        np.array_equal(cells, vars(other)[name], equal_nan=True)
        for name, cells in vars(one).items()
        if isinstance(cells, np.ndarray)
    ):
        return {
            n: Estimate(value=f["value"], low=f["value"], high=f["value"]) for n, f in found.items()
        }
    return found


def by_level(
    outcomes: Outcomes, patients: np.ndarray, levels: np.ndarray, *, brief: bool = True
) -> dict[str, Any]:
    chosen = {str(level): levels == level for level in sorted(set(levels), key=_in_order)}
    return {
        level: summarise(outcomes[rows], patients[rows], brief=brief)
        for level, rows in chosen.items()
    }


def _in_order(level: str) -> tuple[float, str]:
    """Ranges such as `<40`, `40 to <60` by their first number, and words after them."""
    if level.startswith("<"):
        return -math.inf, level
    number = re.match(r"-?\d+(\.\d+)?", level)
    return float(number[0]) if number else math.inf, level
