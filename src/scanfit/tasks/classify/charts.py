"""The charts of predicted classes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from scanfit.charts import COLOURS, DIAGONAL, short, table_of_cells
from scanfit.stats.bootstrap import ratio
from scanfit.stats.curves import curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from scanfit.tasks.classify.outcomes import ClassOutcomes
    from scanfit.tasks.reporting import Chart


def charts(outcomes: ClassOutcomes) -> Iterator[Chart]:
    if not outcomes.known.any():
        return
    note = f" The {len(COLOURS)} commonest classes are shown."
    note = note if len(outcomes.scored) > len(COLOURS) else ""
    yield f"ROC. A dot marks the operating point.{note}", _roc
    yield "Precision and recall, with the operating point.", _precision
    if outcomes.kind != "multilabel":
        yield "Confusion matrix at the operating point.", _confusion
    yield "Calibration, in bins of equal size. The diagonal is ideal.", _calibration


def _shown(outcomes: ClassOutcomes) -> list[int]:
    """The commonest classes for which a curve exists."""
    counts, known = outcomes.truth.sum(axis=0), outcomes.known.sum(axis=0)
    defined = [column for column in outcomes.scored if 0 < counts[column] < known[column]]
    return sorted(sorted(defined, key=lambda column: -counts[column])[: len(COLOURS)])


def _curves(outcomes: ClassOutcomes) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each class's true and false positives, ending with those at any operating point."""
    for column in _shown(outcomes):
        own = outcomes[outcomes.known[:, column]]
        truth, said = own.truth[:, column], own.decisions[:, column]
        _, (hits,), (alarms,) = curve(truth, own.probabilities[:, column], np.ones((1, len(truth))))
        # Folds may decide on a part of the cases. The point is then scaled to all of them.
        decided = own.decided[:, column]
        hit, alarm = (
            ratio((said & side).sum() * side.sum(), (decided & side).sum())
            for side in (truth, ~truth)
        )
        yield short(own.classes[column]), np.array([0, *hits, hit]), np.array([0, *alarms, alarm])


def _line_with_point(axes: Axes, x: np.ndarray, y: np.ndarray, name: str) -> None:
    """The last pair is the operating point."""
    (line,) = axes.plot(x[:-1], y[:-1], linewidth=1.3, label=f" {name}")
    axes.plot(x[-1], y[-1], "o", color=line.get_color(), markersize=5)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _roc(axes: Axes, outcomes: ClassOutcomes) -> None:
    axes.plot([0, 1], [0, 1], **DIAGONAL)
    for name, hits, alarms in _curves(outcomes):
        _line_with_point(axes, alarms / alarms[-2], hits / hits[-2], name)
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity")
    if _shown(outcomes):
        axes.legend(loc="lower right")


def _precision(axes: Axes, outcomes: ClassOutcomes) -> None:
    for name, hits, alarms in _curves(outcomes):
        _line_with_point(axes, hits[1:] / hits[-2], (hits / (hits + alarms).clip(min=1))[1:], name)
    axes.set(xlabel="Recall", ylabel="Precision")


def _calibration(axes: Axes, outcomes: ClassOutcomes) -> None:
    known = outcomes.known[:, outcomes.scored]
    chances, truth = (
        cells[:, outcomes.scored][known] for cells in (outcomes.probabilities, outcomes.truth)
    )
    count = int(np.clip(len(chances) // 20, min(3, len(chances)), 10))
    bins = np.array_split(np.argsort(chances), count)
    x, y = ([values[rows].mean() for rows in bins] for values in (chances, truth))
    axes.plot([0, 1], [0, 1], **DIAGONAL)
    axes.plot(x, y, "o-", markersize=4)
    axes.set(xlabel="Predicted probability", ylabel="Observed share")


def _confusion(axes: Axes, outcomes: ClassOutcomes) -> None:
    names = list(map(short, outcomes.classes))
    counts = outcomes.truth.T.astype(int) @ outcomes.decisions
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    table_of_cells(axes, shares, counts.astype(str).tolist(), names, names)
    axes.set(xlabel="Predicted", ylabel="Label")
    if len(names) == 2:
        axes.set_yticks([0.5, 1.5], names, rotation=90, va="center")
    elif sum(map(len, names)) > 3 * len(names):
        axes.set_position((0.36, 0.36, 0.6, 0.6))
        axes.tick_params(labelsize=7)
        axes.tick_params("x", labelrotation=90)
