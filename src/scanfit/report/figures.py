"""The report's charts, as SVG. They use no pyplot, so a notebook's state is left alone."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scanfit.charts import COLOURS, table_of_cells
from scanfit.report.content import Content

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
_SPLITS = {"train": "train", "val": "validation"}

Chart = tuple[str, str]


def outcome_charts(content: Content) -> Iterator[Chart]:
    """Each a caption and an SVG."""
    for caption, draw in content.task.charts(content.outcomes) if content.outcomes else ():
        yield caption, _svg(draw, content.outcomes)


def training_charts(content: Content) -> Iterator[Chart]:
    if "search" in content.metrics:
        caption = "Lowest validation loss of each cell. Cells in brackets were dropped early."
        yield caption, _svg(_heat_map, content.metrics["search"])
    if history := content.history:
        titles = content.task.names
        yield "Loss.", _svg(_learning, history, titles, ["train_loss", "val_loss"])
        if names := [n for n in history[-1] if n.startswith("val_") and n != "val_loss"]:
            yield (
                "Figures on validation cases during training.",
                _svg(_learning, history, titles, names),
            )


def _svg(draw: Callable[..., None], *values: Any) -> str:
    with matplotlib.rc_context(_STYLE):
        figure, text = Figure(figsize=(3.7, 3.1)), io.StringIO()
        draw(figure.add_axes((0.2, 0.16, 0.76, 0.8)), *values)
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return text.getvalue()


def _heat_map(axes: Axes, table: list[dict[str, Any]]) -> None:
    rates, batches = (sorted({row[name] for row in table}) for name in ("lr", "batch_size"))
    ranks, texts = np.zeros((len(rates), len(batches))), [[""] * len(batches) for _ in rates]
    for place, row in enumerate(table):
        y, x = rates.index(row["lr"]), batches.index(row["batch_size"])
        text = "diverged" if row["val_loss"] is None else f"{row['val_loss']:.3f}"
        ranks[y, x] = 1 - place / len(table)
        texts[y][x] = text if row["share_run"] == 1 else f"({text})"
    table_of_cells(axes, ranks, texts, [f"{rate:g}" for rate in rates], list(map(str, batches)))
    axes.set(xlabel="Batch size", ylabel="Learning rate")


def _learning(
    axes: Axes, history: list[dict[str, Any]], titles: dict[str, str], names: list[str]
) -> None:
    for fit in dict.fromkeys(row.get("fit") for row in history):
        for name, colour in zip(names, COLOURS, strict=False):
            if rows := [row for row in history if row.get("fit") == fit and name in row]:
                split, _, metric = name.partition("_")
                label = f"{_SPLITS[split]} {titles.get(metric, metric.replace('_', ' '))}"
                label = label if fit == history[0].get("fit") else ""
                epochs, values = ([row[key] for row in rows] for key in ("epoch", name))
                line = ".-" if len(rows) < 30 else "-"
                axes.plot(epochs, values, line, color=colour, linewidth=1.2, label=label)
    axes.set(xlabel="Epoch")
    axes.legend()
