"""`scanfit compare`."""

import os
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scanfit.errors import ScanfitError
from scanfit.files import read_csv, read_json
from scanfit.progress import say
from scanfit.stats.summary import differences
from scanfit.tasks import task_of_run
from scanfit.tasks.task import Task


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
        raise ScanfitError(
            "These runs predict different classes or numbers. Compare runs of one task."
        )
    common = reduce(pd.Index.intersection, (table.index for table in tables))
    if common.empty:
        raise ScanfitError(
            "These runs share no unseen case. Train them with the same --seed, or `scanfit "
            "evaluate` each on the same data and compare those folders."
        )
    first, *others = tasks[0].outcomes_in([table.loc[common] for table in tables])
    say(f"Comparing {len(common)} cases ({', '.join(sorted(set(tables[0].loc[common, 'split'])))})")
    patients, rows = tables[0].get("group", tables[0]["patient"])[common].to_numpy(), []
    before = first.without_rare(patients).measure(np.ones((1, len(common))))
    if left_out := getattr(first.without_rare(patients), "left_out", ()):
        say(f"Left out of the means, with too few patients: {', '.join(left_out)}")
    for folder, other in zip(folders[1:], others, strict=True):
        for metric, gap in differences(first, other, patients).items():
            if metric in tasks[0].report.names and gap["value"] is not None:
                figures = {"first": before[metric][0], "value": before[metric][0] + gap["value"]}
                interval = {"difference": gap["value"], "low": gap["low"], "high": gap["high"]}
                rows.append({"run": str(folder), "metric": metric} | figures | interval)
    return pd.DataFrame(rows)


def _read(folder: Path) -> tuple[Task, pd.DataFrame]:
    """Cases are matched by content, so the data may have moved between the runs."""
    try:
        task = task_of_run(read_json(folder / "metrics.json"))
        table = read_csv(folder / "predictions.csv")
        table = table.set_index(["digest", table.groupby("digest").cumcount()])
        return task, table[~table["leak"]]
    except (OSError, ValueError, KeyError) as error:
        raise ScanfitError(
            f"{folder} has no readable predictions ({error}). Give a run or an evaluation."
        ) from error
