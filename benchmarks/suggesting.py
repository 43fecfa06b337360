"""Rounds of `suggest`, with the true masks for the corrections, beside random choice."""

import shutil
from pathlib import Path

import pandas as pd
from masks import mask_table

ROUNDS = 3
#: The patients or images that have a label at first, and the scans that each round adds.
SETS = {"acdc": (1, 2), "kvasir": (10, 10), "hippocampus": (2, 2)}


def _train(bench, frame, labelled, seconds, out, start=None):
    """The other training scans are the unlabelled ones. Returns the run and their folder."""
    shutil.rmtree(pool := bench.work / f"{out}-pool", ignore_errors=True)
    pool.mkdir()
    rest = frame[frame["split"] == "train"].drop(labelled)
    for file in rest["image"]:
        (pool / file.name).symlink_to(file)
    names = [file.name for file in rest["image"]]
    rest.assign(image=names)[["image", "patient"]].to_csv(pool / "patients.csv", index=False)
    cases = pd.concat([frame.loc[labelled], frame[frame["split"] == "test"]])
    options = "--unlabelled", pool, "--time", seconds, *(("--init", start.folder) if start else ())
    return bench.scanfit("train", bench.table(f"{out}.csv", cases), *options, out=out), pool


def _suggested(bench, frame, run, pool, count):
    found = bench.scanfit("suggest", run.folder, pool, "--count", count, out="suggested")
    names = [Path(name).name for name in pd.read_csv(found.folder / "suggestions.csv")["image"]]
    return [row for row, file in frame["image"].items() if file.name in names]


def _drawn(frame, labelled, count, seed):
    """One scan each of patients without a label, so that random choice keeps the same rule."""
    new = (frame["split"] == "train") & ~frame["patient"].isin(frame["patient"][labelled])
    shuffled = frame[new].sample(frac=1, random_state=seed)
    return list(shuffled.drop_duplicates("patient").index[:count])


def suggesting(bench):
    """Each of `--seeds` is one random draw. `--sides` names the sets, by default the first two.

    All arms go on from one first run, and add their labels to its table in the same way.
    """
    for name in [name for name in bench.sides or ("acdc", "kvasir") if name in SETS]:
        frame, (first, count) = mask_table(bench, name), SETS[name]
        frame["patient"] = frame.get("patient", [f"image-{row}" for row in frame.index])
        patients = frame["patient"][_drawn(frame, [], first, seed=100)]
        start = list(frame.index[frame["patient"].isin(patients)])
        for seconds in bench.times or (180,):
            common = _train(bench, frame, start, seconds, "round-0")
            _note(bench, name, common[0], seconds, "first", 0, start)
            for draw in (None, *range(bench.seeds)):
                (run, pool), labelled = common, list(start)
                for number in range(1, ROUNDS + 1):
                    if draw is None:
                        labelled += _suggested(bench, frame, run, pool, count)
                    else:
                        labelled += _drawn(frame, labelled, count, draw)
                    run, pool = _train(bench, frame, labelled, seconds, f"round-{number}", run)
                    arm = "suggest" if draw is None else f"random {draw}"
                    _note(bench, name, run, seconds, arm, number, labelled)


def _note(bench, name, run, seconds, arm, number, labelled):
    about = {"time": seconds, "arm": arm, "round": number, "labelled": len(labelled)}
    bench.note(f"suggesting {name}", **run.figures("dice", cases="test_all"), **about)


BENCHMARKS = [suggesting]
