"""Masks on the public sets, with all labels and with few."""

from pathlib import Path

import pandas as pd

#: The patients that the few-label papers label, in their order.
ACDC_ORDER = 99, 38, 50, 100, 58, 21, 49


def mask_table(bench, name):
    """The set with its own splits, and with the patient or the pixel size where it has them."""
    if name == "hippocampus":
        return bench.hippocampus()
    images = sorted((bench.data / name).glob("*/images/*"))
    masks = {
        (file.parents[1], file.name.partition(".")[0]): file
        for folder in ("masks", "labels")
        for file in (bench.data / name).glob(f"*/{folder}/*")
    }
    frame = pd.DataFrame(
        {
            "image": images,
            "mask": [masks[file.parents[1], file.name.partition(".")[0]] for file in images],
            "split": [file.parents[1].name for file in images],
        }
    )
    if name in ("acdc", "hc18"):
        frame["patient"] = [file.name.partition("_")[0] for file in images]
    if name == "hc18":
        sizes = pd.read_csv(bench.data / "hc18/circumference.csv", index_col=0).iloc[:, 0]
        frame["spacing"] = [sizes[file.name] for file in images]
    return frame


def _note(bench, title, run, **more):
    figures = run.figures("dice", cases="test_all") | {"clean": run.metrics["test"]["dice"]}
    bench.note(title, **figures, **more)


def masks(bench):
    """`--sides` names the sets."""
    for name in filter(bench.wants, ("kvasir", "acdc", "monuseg", "hc18", "hippocampus")):
        table = bench.table(f"{name}.csv", mask_table(bench, name))
        for seconds in bench.times or (180, 600):
            for seed in range(bench.seeds):
                run = bench.scanfit("train", table, "--time", seconds, "--seed", seed, out=name)
                _note(bench, f"masks {name}", run, time=seconds, seed=seed)


def _few(bench, name, count):
    """A table with `count` labelled training patients or images, and a folder of the others."""
    frame = mask_table(bench, name)
    train = frame[frame["split"] == "train"]
    if name == "acdc":
        few = train[train["patient"].isin([f"patient{n:03}" for n in ACDC_ORDER[:count]])]
    else:
        few = train.sample(count, random_state=0)
    (folder := bench.work / f"{name}-{count}-unlabelled").mkdir(exist_ok=True)
    for file in map(Path, train["image"].drop(few.index)):
        if not (folder / file.name).exists():
            (folder / file.name).symlink_to(file)
    table = pd.concat([few, frame[frame["split"] == "test"]])
    return bench.table(f"{name}-{count}.csv", table), folder


def few_masks(bench):
    """Each beside the same time without the unlabelled scans. `--sides` takes acdc-3, for one."""
    arms = (
        ("acdc", 3, 300),
        ("acdc", 1, 900),
        ("acdc", 7, 900),
        ("hippocampus", 3, 180),
        ("kvasir", 40, 600),
    )
    for name, count, usual in arms:
        if not bench.wants(title := f"{name}-{count}"):
            continue
        table, folder = _few(bench, name, count)
        for seconds in bench.times or (usual,):
            for seed in range(bench.seeds):
                for more in (("--unlabelled", folder), ()):
                    options = "--time", seconds, "--seed", seed, *more
                    run = bench.scanfit("train", table, *options, out=title)
                    _note(
                        bench,
                        f"few masks {title}",
                        run,
                        time=seconds,
                        seed=seed,
                        unlabelled=bool(more),
                    )


BENCHMARKS = [masks, few_masks]
