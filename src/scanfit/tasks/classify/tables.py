"""Predicted classes as the columns of a table, and back."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from scanfit.dataset.target import Target
from scanfit.errors import ScanfitError
from scanfit.tasks.classify.outcomes import ClassOutcomes
from scanfit.tasks.decision import Decision

if TYPE_CHECKING:
    import pandas as pd


def columns(decision: Decision, outcomes: ClassOutcomes) -> dict[str, Any]:
    """A fold may have too few cases for a threshold where the whole run has enough."""
    classes = np.array(outcomes.classes)
    found: dict[str, Any] = {"prediction": outcomes.named(outcomes.decisions)}
    found |= {f"p_{name}": outcomes.probabilities[:, at] for at, name in enumerate(classes)}
    for at, cut in enumerate(np.array(decision.thresholds, dtype=float)):
        title = "threshold" if outcomes.kind == "binary" else f"threshold_{classes[at]}"
        found[title] = np.where(outcomes.decided[:, at], cut, np.nan)
    if not outcomes.decided.all():
        found["undecided"] = ["|".join(classes[~row]) for row in outcomes.decided]
    return found


def read_outcomes(table: "pd.DataFrame", target: Target) -> ClassOutcomes:
    classes = target.classes
    truth, said = (
        np.array([[name in cell.split("|") for name in classes] for cell in table[column]])
        for column in ("label", "prediction")
    )
    chances = table[[f"p_{name}" for name in classes]].to_numpy()
    known = table.reindex(columns=[f"known_{name}" for name in classes], fill_value=True)
    cuts = table.reindex(columns=[f"threshold_{name}" for name in classes], fill_value=0)
    cells = truth, chances, said, known.to_numpy(bool), cuts.notna().to_numpy()
    return ClassOutcomes(target.kind, classes, target.positive, *cells)


def comparable(runs: list[ClassOutcomes]) -> list[ClassOutcomes]:
    """The outcomes with only the labels that all know, and the decisions that all make."""
    known = np.all([run.known for run in runs], axis=0)
    decided = np.all([run.decided for run in runs], axis=0)
    if any(((run.truth != runs[0].truth) & known).any() for run in runs):
        raise ScanfitError(
            "These runs have different labels for the same images, so they don't compare."
        )
    return [replace(run, known=known, decided=decided) for run in runs]
