"""The figures of one set of cases, as `metrics.json` holds them."""

import math
import re
from typing import Any, TypeAlias

import numpy as np

from scanfit.stats.bootstrap import estimate
from scanfit.stats.classification import ClassOutcomes
from scanfit.stats.segmentation import MaskOutcomes

Outcomes: TypeAlias = ClassOutcomes | MaskOutcomes


def summarise(outcomes: Outcomes, patients: np.ndarray, *, brief: bool = False) -> dict[str, Any]:
    """Each metric with its interval, and the same under `classes`. `brief` is the headline only."""
    found: dict[str, Any] = {"cases": len(patients), "patients": len(np.unique(patients))}
    measure = outcomes.measure_headline if brief else outcomes.measure
    for name, figure in estimate(measure, patients, 400 if brief else 0).items():
        metric, _, label = name.partition("/")
        place = found.setdefault("classes", {}).setdefault(label, {}) if label else found
        place[metric] = figure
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
