"""`scanfit compare`."""

import os
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scanfit.errors import ScanfitError
from scanfit.files import read_csv, read_json
from scanfit.progress import say
from scanfit.report.words import NAMES
from scanfit.stats.classification import ClassOutcomes
from scanfit.stats.summary import Outcomes, differences
from scanfit.workflows.tables import outcomes_from


def compare(runs: Any, *more: str | os.PathLike[str]) -> pd.DataFrame:
    """Each run less the first, on the cases that all predicted and none has seen.

    The intervals resample patients. They say whether these models differ, not whether the methods
    do: another seed gives other models. A finding counts where every run knows its label, and its
    decisions where every run makes one.
    """
    folders = [Path(run) for run in (*(runs if isinstance(runs, list | tuple) else [runs]), *more)]
    if len(folders) < 2:
        raise ScanfitError("Give at least two runs to compare.")
    tasks, tables = zip(*map(_read, folders), strict=True)
    if any(task != tasks[0] for task in tasks):
        raise ScanfitError("These runs predict different classes. Compare runs of one task.")
    common = reduce(pd.Index.intersection, (table.index for table in tables))
    if common.empty:
        raise ScanfitError(
            "These runs share no unseen case. Train them with the same --seed, or `scanfit "
            "evaluate` each on the same data and compare those folders."
        )
    first, *others = _alike([outcomes_from(table.loc[common], tasks[0]) for table in tables])
    say(f"Comparing {len(common)} cases ({', '.join(sorted(set(tables[0].loc[common, 'split'])))})")
    patients, rows = tables[0].loc[common, "patient"].to_numpy(), []
    before = first.without_rare(patients).measure(np.ones((1, len(common))))
    if left_out := first.without_rare(patients).left_out:
        say(f"Left out of the means, with too few patients: {', '.join(left_out)}")
    for folder, other in zip(folders[1:], others, strict=True):
        for metric, gap in differences(first, other, patients).items():
            if metric in NAMES and gap["value"] is not None:
                figures = {"first": before[metric][0], "value": before[metric][0] + gap["value"]}
                interval = {"difference": gap["value"], "low": gap["low"], "high": gap["high"]}
                rows.append({"run": str(folder), "metric": metric} | figures | interval)
    return pd.DataFrame(rows)


def _alike(runs: list[Outcomes]) -> list[Outcomes]:
    """The outcomes with only the labels that all know, and the decisions that all make."""
    if not (labelled := [run for run in runs if isinstance(run, ClassOutcomes)]):
        return runs
    known = np.all([run.known for run in labelled], axis=0)
    decided = np.all([run.decided for run in labelled], axis=0)
    if any(((run.truth != labelled[0].truth) & known).any() for run in labelled):
        raise ScanfitError(
            "These runs have different labels for the same images, so they don't compare."
        )
    return [replace(run, known=known, decided=decided) for run in labelled]


def _read(folder: Path) -> tuple[dict[str, Any], pd.DataFrame]:
    """Cases are matched by content, so the data may have moved between the runs."""
    try:
        task = read_json(folder / "metrics.json")["task"]
        table = read_csv(folder / "predictions.csv")
        table = table.set_index(["digest", table.groupby("digest").cumcount()])
        return task, table[~table["leak"]]
    except (OSError, ValueError, KeyError) as error:
        raise ScanfitError(
            f"{folder} has no readable predictions ({error}). Give a run or an evaluation."
        ) from error
