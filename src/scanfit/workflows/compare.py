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
from scanfit.stats.bootstrap import estimate, paired
from scanfit.workflows.tables import outcomes_from


def compare(runs: Any, *more: str | os.PathLike[str]) -> pd.DataFrame:
    """Each run less the first, on the cases that all predicted and none has seen.

    The intervals resample patients. They say whether these models differ, not whether the methods
    do: another seed gives other models.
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
    if "label" in tables[0] and any(
        not t["label"][common].equals(tables[0]["label"][common]) for t in tables
    ):
        raise ScanfitError(
            "These runs have different labels for the same images, so they don't compare."
        )
    say(f"Comparing {len(common)} cases ({', '.join(sorted(set(tables[0].loc[common, 'split'])))})")
    patients, rows = tables[0].loc[common, "patient"].to_numpy(), []
    first, *others = (outcomes_from(table.loc[common], tasks[0]).measure for table in tables)
    before = first(np.ones((1, len(common))))
    for folder, other in zip(folders[1:], others, strict=True):
        for metric, gap in estimate(paired(first, other), patients).items():
            if "/" not in metric and gap["value"] is not None:
                figures = {"first": before[metric][0], "value": before[metric][0] + gap["value"]}
                interval = {"difference": gap["value"], "low": gap["low"], "high": gap["high"]}
                rows.append({"run": str(folder), "metric": metric} | figures | interval)
    return pd.DataFrame(rows)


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
