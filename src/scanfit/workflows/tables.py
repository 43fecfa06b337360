"""The tables of a run or an evaluation, one row per case."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scanfit.dataset.study import Study
from scanfit.files import write_text
from scanfit.model.model import Model
from scanfit.stats.classification import ClassOutcomes
from scanfit.stats.segmentation import METRICS, MaskOutcomes
from scanfit.stats.summary import Outcomes


def splits_table(study: Study) -> pd.DataFrame:
    """Patients appear as numbers. `digest` identifies a file's content."""
    columns = {
        "image": [case.image.name for case in study.survey.cases],
        "split": study.splits.names,
        "patient": study.survey.patients + 1,
        "site": study.dealer.sites,
        "leak": study.leaking & (study.splits.names == "test"),
        "digest": study.survey.fact("digest"),
    }
    return pd.DataFrame(columns)


def outcomes_table(
    study: Study, model: Model, rows: np.ndarray, outcomes: Outcomes
) -> pd.DataFrame:
    cases = splits_table(study).iloc[rows].reset_index(drop=True)
    names = cases.pop("image").tolist()
    if isinstance(outcomes, ClassOutcomes):
        own = model.table(names, outcomes).assign(label=model.named(outcomes.truth))
        for name, known, decided in zip(
            outcomes.classes, outcomes.known.T, outcomes.decided.T, strict=True
        ):
            if not known.all():
                own[f"known_{name}"] = known
            if not decided.all():  # a fold may have too few cases where the whole run has enough
                own.loc[~decided, f"threshold_{name}"] = np.nan
        if not outcomes.decided.all():
            own["undecided"] = [
                "|".join(np.array(outcomes.classes)[~row]) for row in outcomes.decided
            ]
    else:
        titles = [f"{metric}_{name}" for name in outcomes.classes for metric in METRICS]
        own = pd.DataFrame(outcomes.scores.reshape(len(rows), -1), columns=titles)
        own.insert(0, "image", names)
    return pd.concat([own, cases], axis=1)


def outcomes_from(table: pd.DataFrame, task: dict[str, Any]) -> Outcomes:
    """The inverse of `outcomes_table`. `task` is that of metrics.json."""
    classes = tuple(task["classes"])
    if task["kind"] == "mask":
        titles = [f"{metric}_{name}" for name in classes for metric in METRICS]
        return MaskOutcomes(
            classes, table[titles].to_numpy(float).reshape(len(table), len(classes), -1)
        )
    truth, said = (
        np.array([[name in cell.split("|") for name in classes] for cell in table[column]])
        for column in ("label", "prediction")
    )
    chances = table[[f"p_{name}" for name in classes]].to_numpy()
    known = table.reindex(columns=[f"known_{name}" for name in classes], fill_value=True)
    cuts = table.reindex(columns=[f"threshold_{name}" for name in classes], fill_value=0)
    cells = truth, chances, said, known.to_numpy(bool), cuts.notna().to_numpy()
    return ClassOutcomes(task["kind"], classes, task["positive"], *cells)


def write_medmnist_result(
    folder: Path, name: str, outcomes: ClassOutcomes, figures: dict[str, Any]
) -> None:
    """The file that MedMNIST's own evaluator reads."""
    auc, accuracy = (figures[metric]["value"] or 0 for metric in ("auc", "medmnist_accuracy"))
    file = f"{name}_test_[AUC]{auc:.3f}_[ACC]{accuracy:.3f}@{folder.resolve().name}.csv"
    write_text(folder / file, pd.DataFrame(outcomes.probabilities).to_csv(header=False))
