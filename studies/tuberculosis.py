"""Repeats Raposo's tuberculosis study (2021) on the Montgomery, Shenzhen and Indian sets.

For each start: the grid on the pooled sites, then the best cell trained on MC, MC+CH and MC+CH+IN
over folds. Writes OUT/results.csv with each threshold and each site's AUC. A site that was
trained on is scored out of fold, and any other on all its images by the folds' ensemble.
Running it again goes on where it stopped.
"""

import argparse
from pathlib import Path

import pandas as pd

import scanfit
from scanfit.files import read_json
from scanfit.io.layouts import find

FROM_SCRATCH = {"lr": [1e-4, 5e-5, 1e-5], "batch_size": [4, 8]}
FINE_TUNING = {"lr": [1e-4, 1e-5, 5e-6, 1e-6], "batch_size": [4, 8, 16]}
TRAINING_SITES = (["MC"], ["MC", "CH"], ["MC", "CH", "IN"])


def once(command, data, out, **options):
    """The folder of a run, which is made or finished if need be."""
    if not (out / "run.json").exists():
        command(data, out=out, resume=True, test_fraction=0, **options)
    return out


def study(folders, out, *, nih=None, folds=10, starts=("none", "imagenet"), grids=None, **options):
    options = {"recipe": "densenet-tb"} | options
    cases = pd.DataFrame(
        {"image": case.image.name, "label": case.labels[0], "site": case.site}
        for case in find(folders).cases
    )
    starts = {start: start for start in starts}
    if nih:
        starts["nih"] = once(scanfit.train, nih, out / "nih-findings", **options | {"epochs": 10})
    rows = []
    for start, init in starts.items():
        grid = grids or (FROM_SCRATCH if init == "none" else FINE_TUNING)
        searched = once(scanfit.search, cases, out / f"{start}-grid", init=init, **grid, **options)
        best = next(pd.read_csv(searched / "search.csv").itertuples())
        cell = {"lr": best.lr, "batch_size": best.batch_size}
        for sites in TRAINING_SITES:
            own, name = cases["site"].isin(sites), "+".join(sites)
            run = once(
                scanfit.train,
                cases[own],
                out / f"{start}-{name}",
                init=init,
                folds=folds,
                **cell,
                **options,
            )
            metrics = read_json(run / "metrics.json")
            figures = metrics.get("sites") or {sites[0]: metrics["out_of_fold"]}
            for site, others in cases[~own].groupby("site"):
                if not (file := out / f"{run.name}-at-{site}" / "metrics.json").exists():
                    scanfit.evaluate(run, others, out=file.parent)
                figures[site] = read_json(file)["test"]
            row = {
                "start": start,
                "trained_on": name,
                "threshold": metrics["threshold"]["thresholds"][0],
            }
            rows.append(
                row | cell | {site: figures[site]["auc"]["value"] for site in TRAINING_SITES[-1]}
            )
    pd.DataFrame(rows).to_csv(out / "results.csv", index=False)
    return pd.DataFrame(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", help="the three sets, as they unpack")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--nih", help="ChestX-ray14 as it unpacks, for the third start")
    parser.add_argument("--folds", type=int, default=10)
    parser.add_argument("--epochs", type=int, help="300 unless given")
    parser.add_argument("--size", type=int, help="512 unless given")
    print(study(**vars(parser.parse_args())).to_string(index=False))
