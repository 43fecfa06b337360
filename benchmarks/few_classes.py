"""Classes from a few labels, with and without the other training images as unlabelled ones."""

import shutil

import pandas as pd


def _few(bench, name, per_class, seed):
    """A table of the drawn labels and the test split, and a folder of the other training images."""
    files = [
        file for split in ("train", "test") for file in (bench.data / name).glob(f"{split}/*/*")
    ]
    rows = [(file, file.parent.name, file.parents[1].name) for file in sorted(files)]
    frame = pd.DataFrame(rows, columns=["image", "label", "split"])
    train = frame[frame["split"] == "train"]
    few = train.groupby("label").sample(per_class, random_state=seed)
    shutil.rmtree(folder := bench.work / f"{name}-unlabelled", ignore_errors=True)
    folder.mkdir()
    for file in train["image"].drop(few.index):
        (folder / file.name).symlink_to(file)
    return bench.table(f"{name}-few.csv", pd.concat([few, frame[frame["split"] == "test"]])), folder


def few_classes(bench):
    """Each seed draws other labels. Knee grades form no groups, so they show what can be lost."""
    for name, per_class in (("blood", 5), ("knee", 10)):
        for seed in range(bench.seeds * bench.wants(name)):
            table, folder = _few(bench, name, per_class, seed)
            for seconds in bench.times or (300,):
                for more in (("--unlabelled", folder), ()):
                    options = "--time", seconds, "--seed", seed, *more
                    run = bench.scanfit("train", table, *options, out=f"{name}-few")
                    arm = {"time": seconds, "seed": seed, "unlabelled": bool(more)}
                    bench.note(f"few classes {name}", **run.figures("accuracy", "auc"), **arm)


BENCHMARKS = [few_classes]
