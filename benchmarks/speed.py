"""Start-up, and keeping to `--time`."""

import sys

import numpy as np


def start_up(bench):
    table = bench.table(
        "start.csv", bench.knee().query("split == 'val'").iloc[::8].drop(columns="split")
    )
    image = bench.knee()["image"].iloc[0]
    commands = {
        "import torch": lambda: bench.run(sys.executable, "-c", "import torch"),
        "--help": lambda: bench.scanfit("--help"),
    }
    for name, options in (
        ("scratch", ("--init", "none", "--epochs", 1)),
        ("auto", ("--size", 112)),
    ):
        run = bench.scanfit("train", table, *options, out=f"start-{name}")
        commands[f"predict one, {name}"] = lambda run=run: bench.scanfit(
            "predict", run.folder, image, "--out", bench.work / "p.csv"
        )
    bench.note(
        "start-up",
        **{
            name: np.median([command().seconds for _ in range(3)])
            for name, command in commands.items()
        },
    )


def time_limits(bench):
    breast, chest = bench.data / "medmnist/breastmnist.npz", bench.data / "chest/labels.csv"
    for seconds, *command in (
        (20, "train", breast),
        (20, "train", bench.data / "hippocampus"),
        (40, "train", chest, "--folds", 3),
        (30, "search", breast, "--lr", "1e-3,1e-4", "--batch-size", "16,32"),
    ):
        run = bench.scanfit(*command, "--time", seconds, out="limit")
        bench.note(
            "time limit",
            command=command[0],
            data=command[1].name,
            limit=seconds,
            seconds=run.seconds,
        )


BENCHMARKS = [start_up, time_limits]
