"""Bland and Altman's agreement of predicted with true values: its figures and its plot."""

from typing import TYPE_CHECKING

import numpy as np

from scanfit.stats.bootstrap import ratio

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TITLES = {
    "mae": "MAE",
    "bias": "Bias",
    "lower_limit": "Lower limit of agreement",
    "upper_limit": "Upper limit of agreement",
}
EXPLAINED = (
    "An error is the prediction less the label. MAE is the mean absolute error, and the bias the "
    "mean error. Bland and Altman's limits of agreement lie 1.96 standard deviations to each side "
    "of the bias."
)


def agreement(errors: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """`TITLES` for each row of weights. `errors` has a row per case, and NaN is left out."""
    known, errors = np.isfinite(errors), np.nan_to_num(errors)
    total, count = weights @ known, known.sum(axis=0)
    mae, bias, squared = (ratio(weights @ x, total) for x in (np.abs(errors), errors, errors**2))
    reach = 1.96 * np.sqrt((squared - bias**2).clip(min=0) * ratio(count, count - 1))
    return {"mae": mae, "bias": bias, "lower_limit": bias - reach, "upper_limit": bias + reach}


def dots(axes: "Axes", x: np.ndarray, y: np.ndarray) -> None:
    axes.plot(x, y, ".", alpha=0.5, markeredgewidth=0, rasterized=len(x) > 2000)


def bland_altman(axes: "Axes", label: np.ndarray, prediction: np.ndarray, unit: str = "") -> None:
    dots(axes, (label + prediction) / 2, prediction - label)
    found = agreement(prediction - label, np.ones((1, len(label))))
    for name, style in (("bias", "-"), ("lower_limit", "--"), ("upper_limit", "--")):
        axes.axhline(found[name][0], color="black", linestyle=style, linewidth=0.8)
    unit = unit and f" ({unit})"
    axes.set(xlabel=f"Mean of label and prediction{unit}", ylabel=f"Prediction less label{unit}")
