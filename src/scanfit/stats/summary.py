"""The figures of one set of cases, as `metrics.json` holds them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from scanfit.stats.bootstrap import Estimate, Support, draws_for, estimate, gap, paired

_FEWER_DRAWS = 400
#: A level with less than this share of the largest one's cases costs the others no class.
_SMALL = 0.2


@dataclass(frozen=True)
class Outcomes:
    """What a model did on some cases. The fields that `cells` names have a row for each.

    `headline` is the main metric, and the `smooth` ones don't jump when one case changes sides.
    """

    headline: ClassVar[str]
    cells: ClassVar[tuple[str, ...]]
    smooth: ClassVar[tuple[str, ...]] = ()

    def __len__(self) -> int:
        return len(getattr(self, self.cells[0]))

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in self.cells})

    def joined(self, others: Sequence["Outcomes"]) -> Self:
        parts = {n: np.concatenate([getattr(o, n) for o in (self, *others)]) for n in self.cells}
        return replace(self, **parts)

    def without_rare(self, patients: np.ndarray) -> Self:
        """With what is too rare to enter the means named in `left_out`."""
        return self

    def measure(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Each metric for each row of weights, which are draws × cases."""
        raise NotImplementedError

    def measure_headline(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        return {self.headline: self.measure(weights)[self.headline]}

    def supports(self, patients: np.ndarray) -> dict[str, Support]:
        """What each figure of `measure` rests on."""
        raise NotImplementedError

    def about(self, name: str) -> dict[str, Any]:
        """What stands beside a figure and its interval, such as its unit."""
        return {}

    def details(self, patients: np.ndarray) -> dict[str, Any]:
        """Counts and estimates that need no draws, named as in `measure`."""
        return {}


def summarise(outcomes: Outcomes, patients: np.ndarray, *, brief: bool = False) -> dict[str, Any]:
    """Each metric with its interval, and the same under `classes`. `brief` is the headline only.

    `left_out` names the classes that are too rare to enter the means.
    """
    return _figures(outcomes.without_rare(patients), patients, brief, _FEWER_DRAWS * brief)


def _figures(outcomes: Outcomes, patients: np.ndarray, brief: bool, draws: int) -> dict[str, Any]:
    found: dict[str, Any] = {"cases": len(patients), "patients": len(np.unique(patients))}
    if left_out := getattr(outcomes, "left_out", ()):
        found["left_out"] = list(left_out)
    measure, supports = (
        outcomes.measure_headline if brief else outcomes.measure,
        outcomes.supports(patients),
    )
    details = {} if brief else outcomes.details(patients)
    for name, figure in (estimate(measure, patients, draws, supports) | details).items():
        metric, _, label = name.partition("/")
        place = found.setdefault("classes", {}).setdefault(label, {}) if label else found
        place[metric] = {**figure, **outcomes.about(name)}
    return found


def differences(
    one: Outcomes, other: Outcomes, patients: np.ndarray, *, brief: bool = False
) -> dict[str, Estimate]:
    """`other` less `one`, on the same cases. The same predictions differ by exactly 0."""
    one, other = one.without_rare(patients), other.without_rare(patients)
    supports = {
        name: support.of_difference(smooth=name.partition("/")[0] in one.smooth)
        for name, support in one.supports(patients).items()
    }
    both = (each.measure_headline if brief else each.measure for each in (one, other))
    found = estimate(paired(*both), patients, 400 if brief else 0, supports)
    if all(np.array_equal(getattr(one, n), getattr(other, n), equal_nan=True) for n in one.cells):
        return {
            n: Estimate(value=f["value"], low=f["value"], high=f["value"]) for n, f in found.items()
        }
    return found


def by_level(
    outcomes: Outcomes, patients: np.ndarray, levels: np.ndarray, *, brief: bool = True
) -> dict[str, Any]:
    """The figures of each level, with `differences` from the largest, which is its `reference`.

    Means are over the classes that have enough patients in every level. A level that lacks too
    many for that keeps its own, and is not compared.
    """
    chosen = {str(level): levels == level for level in sorted(set(levels), key=_in_order)}
    parts: dict[str, Any] = {
        level: outcomes[rows].without_rare(patients[rows]) for level, rows in chosen.items()
    }
    compared = sorted(parts, key=lambda level: -len(parts[level]))
    if compared and hasattr(outcomes, "left_out"):
        compared, left_out = _sharing_classes({level: parts[level] for level in compared})
        parts |= {level: replace(parts[level], left_out=left_out) for level in compared}
    found = {
        level: _figures(
            parts[level], patients[rows], brief, min(_FEWER_DRAWS, draws_for(rows.sum()))
        )
        for level, rows in chosen.items()
    }
    for level in compared[1:]:
        found[level]["differences"] = _gaps(found[compared[0]], found[level])
        found[level]["reference"] = compared[0]
    return found


def _sharing_classes(parts: dict[str, Any]) -> tuple[list[str], tuple[str, ...]]:
    """The levels that compare with the first and largest, and the classes that they leave out."""
    first = next(iter(parts.values()))
    compared, shared = list[str](), set(first.classes) - set(first.left_out)
    for level, part in parts.items():
        kept = shared - set(part.left_out)
        if kept == shared or (kept and len(part) >= _SMALL * len(first)):
            compared, shared = [*compared, level], kept
    return compared, tuple(name for name in first.classes if name not in shared)


def _gaps(one: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {
        name: gap(one[name], other[name])
        for name, figure in one.items()
        if isinstance(figure, dict) and name not in ("classes", "counts") and name in other
    }
    if "classes" in one:
        found["classes"] = {n: _gaps(own, other["classes"][n]) for n, own in one["classes"].items()}
    return found


def _in_order(level: str) -> tuple[float, str]:
    """Ranges such as `<40`, `40 to <60` by their first number, and words after them."""
    if level.startswith("<"):
        return -math.inf, level
    number = re.match(r"-?\d+(\.\d+)?", level)
    return float(number[0]) if number else math.inf, level
