"""What the report's charts share. They are drawn on axes that the report hands out."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31", "#555555")
DIAGONAL: Any = {"color": "#bbbbbb", "linestyle": ":", "linewidth": 1}
_LONGEST_NAME, _MOST_CELLS = 16, 12


def short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def table_of_cells(
    axes: "Axes", values: np.ndarray, texts: list[list[str]], rows: list[str], columns: list[str]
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
