"""The report's charts, as SVG. They use no pyplot, so a notebook's state is left alone."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scanfit.report.content import Content
from scanfit.report.overlays import COLOURS
from scanfit.stats.bootstrap import ratio
from scanfit.stats.classification import ClassOutcomes, curve
from scanfit.stats.segmentation import MaskOutcomes

_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "scanfit",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "legend.frameon": False,
    "legend.fontsize": 8,
}
_DIAGONAL: Any = {"color": "#bbbbbb", "linestyle": ":", "linewidth": 1}
_LONGEST_NAME, _MOST_CELLS = 16, 12

Chart = tuple[str, str]


def outcome_charts(content: Content) -> Iterator[Chart]:
    """Each a caption and an SVG."""
    outcomes = content.outcomes
    if isinstance(outcomes, MaskOutcomes):
        yield "Dice of each case. The bar is the mean.", _svg(_dice, outcomes)
    if not isinstance(outcomes, ClassOutcomes) or not outcomes.known.any():
        return
    note = f" The {len(COLOURS)} commonest classes are shown."
    note = note if len(outcomes.scored) > len(COLOURS) else ""
    yield f"ROC. A dot marks the operating point.{note}", _svg(_roc, outcomes)
    yield "Precision and recall, with the operating point.", _svg(_precision, outcomes)
    if outcomes.kind != "multilabel":
        yield "Confusion matrix at the operating point.", _svg(_confusion, outcomes)
    yield "Calibration, in bins of equal size. The diagonal is ideal.", _svg(_calibration, outcomes)


def training_charts(content: Content) -> Iterator[Chart]:
    if "search" in content.metrics:
        caption = "Lowest validation loss of each cell. Cells in brackets were dropped early."
        yield caption, _svg(_heat_map, content.metrics["search"])
    if history := content.history:
        yield "Loss.", _svg(_learning, history, ["train_loss", "val_loss"])
        if names := [n for n in history[-1] if n.startswith("val_") and n != "val_loss"]:
            yield "Figures on validation cases during training.", _svg(_learning, history, names)


def _svg(draw: Callable[..., None], *values: Any) -> str:
    with matplotlib.rc_context(_STYLE):
        figure, text = Figure(figsize=(3.7, 3.1)), io.StringIO()
        draw(figure.add_axes((0.2, 0.16, 0.76, 0.8)), *values)
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return text.getvalue()


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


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
        yield _short(own.classes[column]), np.array([0, *hits, hit]), np.array([0, *alarms, alarm])


def _line_with_point(axes: Axes, x: np.ndarray, y: np.ndarray, name: str) -> None:
    """The last pair is the operating point."""
    (line,) = axes.plot(x[:-1], y[:-1], linewidth=1.3, label=f" {name}")
    axes.plot(x[-1], y[-1], "o", color=line.get_color(), markersize=5)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _roc(axes: Axes, outcomes: ClassOutcomes) -> None:
    axes.plot([0, 1], [0, 1], **_DIAGONAL)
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
    axes.plot([0, 1], [0, 1], **_DIAGONAL)
    axes.plot(x, y, "o-", markersize=4)
    axes.set(xlabel="Predicted probability", ylabel="Observed share")


def _cells(
    axes: Axes, values: np.ndarray, texts: list[list[str]], rows: list[str], columns: list[str]
) -> None:
    """`values` run from 0, light, to 1, dark."""
    axes.pcolormesh(values, cmap="Blues", vmin=-0.05, vmax=1.1, rasterized=len(rows) > _MOST_CELLS)
    axes.invert_yaxis()
    if len(rows) > _MOST_CELLS:
        return
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    for (row, column), value in np.ndenumerate(values):
        style: Any = {"ha": "center", "va": "center", "color": "white" if value > 0.6 else "black"}
        axes.text(column + 0.5, row + 0.5, texts[row][column], size=8, **style)


def _confusion(axes: Axes, outcomes: ClassOutcomes) -> None:
    names = list(map(_short, outcomes.classes))
    counts = outcomes.truth.T.astype(int) @ outcomes.decisions
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    _cells(axes, shares, counts.astype(str).tolist(), names, names)
    axes.set(xlabel="Predicted", ylabel="Label")
    if len(names) == 2:
        axes.set_yticks([0.5, 1.5], names, rotation=90, va="center")
    elif sum(map(len, names)) > 3 * len(names):
        axes.set_position((0.36, 0.36, 0.6, 0.6))
        axes.tick_params(labelsize=7)
        axes.tick_params("x", labelrotation=90)


def _heat_map(axes: Axes, table: list[dict[str, Any]]) -> None:
    rates, batches = (sorted({row[name] for row in table}) for name in ("lr", "batch_size"))
    ranks, texts = np.zeros((len(rates), len(batches))), [[""] * len(batches) for _ in rates]
    for place, row in enumerate(table):
        y, x = rates.index(row["lr"]), batches.index(row["batch_size"])
        text = "diverged" if row["val_loss"] is None else f"{row['val_loss']:.3f}"
        ranks[y, x] = 1 - place / len(table)
        texts[y][x] = text if row["share_run"] == 1 else f"({text})"
    _cells(axes, ranks, texts, [f"{rate:g}" for rate in rates], list(map(str, batches)))
    axes.set(xlabel="Batch size", ylabel="Learning rate")


def _dice(axes: Axes, outcomes: MaskOutcomes) -> None:
    rng = np.random.default_rng(0)
    for place, scores in enumerate(outcomes.scores[..., 0].T):
        if len(scores := scores[np.isfinite(scores)]):
            colour = COLOURS[place % len(COLOURS)]
            axes.plot(
                place + rng.uniform(-0.2, 0.2, len(scores)), scores, ".", color=colour, alpha=0.6
            )
            axes.plot([place - 0.3, place + 0.3], [scores.mean()] * 2, color="black")
    names = list(map(_short, outcomes.classes))
    axes.set_xticks(range(len(names)), names, rotation=30 * (len(names) > 3))
    axes.set(ylabel="Dice", xlabel="Structure")


def _learning(axes: Axes, history: list[dict[str, Any]], names: list[str]) -> None:
    for fit in dict.fromkeys(row.get("fit") for row in history):
        for name, colour in zip(names, COLOURS, strict=False):
            if rows := [row for row in history if row.get("fit") == fit and name in row]:
                label = name.replace("val_", "validation ").replace("_", " ").replace("auc", "AUC")
                label = label if fit == history[0].get("fit") else ""
                epochs, values = ([row[key] for row in rows] for key in ("epoch", name))
                line = ".-" if len(rows) < 30 else "-"
                axes.plot(epochs, values, line, color=colour, linewidth=1.2, label=label)
    axes.set(xlabel="Epoch")
    axes.legend()
