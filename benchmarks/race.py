"""Quality against wall time: scanfit beside each peer's own recipe and its time-fitted variant."""

import shutil
from dataclasses import dataclass

import pandas as pd
from masks import mask_table

OURS = "scanfit"


@dataclass
class Side:
    """`runs` holds the arguments that differ between its points."""

    name: str
    command: tuple
    runs: list[tuple]


def _fitted(*seconds):
    return [("--seconds", each) for each in seconds]


def _ours(data, *seconds):
    return Side(OURS, ("train", data), [("--time", each) for each in seconds])


def _race(bench, name, metric, sides):
    for side in sides:
        for arguments in side.runs if bench.wants(side.name) else ():
            for seed in range(bench.seeds if arguments else 1):  # own recipes take too long
                if side.name == OURS:
                    run = bench.scanfit(*side.command, *arguments, "--seed", seed, out="race")
                    found = {"quality": run.metrics["test_all"][metric.lower()]["value"]}
                else:
                    shutil.rmtree(bench.work / "nnunet", ignore_errors=True)
                    run = bench.peer(*side.command, *arguments, "--seed", seed)
                    found = run.printed
                point = {"side": side.name, "run": arguments, "seed": seed, "metric": metric}
                bench.note(f"race {name}", **point, **found, seconds=run.seconds)


def race_breast(bench):
    data, table = bench.data / "medmnist/breastmnist.npz", bench.breast()
    monai = "monai_tutorial.py", bench.table("breast.csv", table), "--size", 64
    sides = [
        Side("MedMNIST recipe", ("medmnist_official.py", data, "--epochs", 100), [()]),
        Side("MedMNIST fitted", ("medmnist_official.py", data), _fitted(10, 30, 90)),
        Side("MONAI recipe", (*monai, "--network", "densenet", "--epochs", 25), [()]),
        _ours(data, 12, 20, 32, 60),
    ]
    _race(bench, "BreastMNIST", "AUC", sides)


def race_knee(bench):
    frame = bench.knee_sample(1500, 600)
    table = bench.table("race-knee.csv", frame.assign(label=1 * (frame["label"] >= 2)))
    monai = "monai_tutorial.py", table, "--batch", 16
    pretrained = "--network", "resnet18.tv_in1k", "--size", 128, "--lr", 5e-4
    sides = [
        Side("MONAI recipe", (*monai, "--network", "densenet", "--size", 96, "--epochs", 8), [()]),
        Side("MONAI fitted", (*monai, *pretrained), _fitted(30, 120)),
        _ours(table, 14, 20, 32, 60),
    ]
    _race(bench, "Knee, 1,500 images", "AUC", sides)


def race_hippocampus(bench):
    table = bench.table("hippocampus.csv", bench.hippocampus())
    monai = "monai_tutorial.py", table, "--network", "unet", "--batch", 2
    sides = [
        Side("MONAI recipe", (*monai, "--epochs", 60, "--lr", 1e-3), [()]),
        Side("MONAI fitted", (*monai, "--lr", 1e-2), _fitted(30, 120)),
        Side("nnU-Net fitted", ("nnunet_timed.py", table, bench.work / "nnunet"), _fitted(1800)),
        _ours(table, 10, 17, 28, 55),
    ]
    _race(bench, "Hippocampus", "Dice", sides)


def _race_masks(bench, name, title, *options):
    table = bench.table(f"{name}.csv", mask_table(bench, name))
    peer, (*ours, theirs) = ("mask_peers.py", table, *options), bench.times or (30, 120, 600)
    sides = [
        Side("smp fitted", (*peer, "--network", "smp"), _fitted(theirs)),
        Side("MONAI fitted", (*peer, "--network", "monai", "--lr", 5e-3), _fitted(theirs)),
        _ours(table, *ours),
    ]
    _race(bench, title, "Dice", sides)


def race_kvasir(bench):
    """The last of `--times` is the peers'."""
    _race_masks(bench, "kvasir", "Kvasir-SEG", "--flip")


def race_acdc(bench):
    _race_masks(bench, "acdc", "ACDC")


def race_plot(bench):
    """Lines join the results' means. A setting that ever learnt nothing is left out."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    points = pd.DataFrame(row for row in bench.noted() if row["name"].startswith("race "))
    races = points.groupby("name", sort=False)
    figure = Figure(figsize=(3.6 * len(races), 3.4), layout="constrained")
    colours = {side: f"C{at}" for at, side in enumerate(dict.fromkeys([OURS, *points["side"]]))}
    for axes, (name, race) in zip(
        figure.subplots(1, len(races), squeeze=False)[0], races, strict=True
    ):
        worst = race.groupby(["side", race["run"].map(str)])["quality"].transform("min")
        race = race[worst > 0.5]
        for side, runs in race.groupby("side"):
            means = runs.groupby(runs["run"].map(str))[["seconds", "quality"]].mean()
            style = {"color": colours[side], "marker": "s" if "recipe" in side else "o"}
            axes.plot(*means.sort_values("seconds").to_numpy().T, label=side, **style)
            axes.scatter(runs["seconds"], runs["quality"], s=6, color=colours[side], alpha=0.6)
        axes.set(title=name.removeprefix("race "), xscale="log", xlabel="Seconds, whole command")
        axes.set_ylabel(f"Test {race['metric'].iloc[0]}")
        axes.xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=""
        )
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(handles=lines.values(), loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(bench.work / "race.png", dpi=100)


BENCHMARKS = [race_breast, race_knee, race_hippocampus, race_kvasir, race_acdc, race_plot]
