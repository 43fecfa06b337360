"""The same network, size and batch in scanfit and in MONAI, on a GPU if there is one."""

import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

import scanfit
from scanfit.device import pick_device
from scanfit.engine.optimisers import make_optimisers
from scanfit.engine.step import make_step
from scanfit.recipe.recipe import Recipe

GPU = torch.cuda.is_available()
_AUGMENT = "[augment]\ndegrees = 8\nzoom = 0.1\nshift = 0.04\ncontrast = 0.1\nmirror = true"


@dataclass
class Case:
    """`images` and `epochs` are for a CPU and for a GPU. A `peer` of None is the run's network."""

    name: str
    options: tuple
    peer: str | None
    size: int
    batch: int
    lr: float
    images: tuple[int, int]
    epochs: tuple[int, int]


RESNET = Case(
    "ResNet-18 at 28",
    ("--model", "resnet3d", "--init", "none", "--size", 28),
    *("resnet18-28", 28, 128, 1e-3, (512, 1024), (3, 30)),
)
DENSENET = Case(
    "DenseNet-121 at 224",
    ("--model", "densenet121.tv_in1k", "--size", 224),
    *("densenet121.tv_in1k", 224, 32 if GPU else 8, 3e-4, (64, 1024), (3, 6)),
)
UNET = Case("3D U-Net", ("--mirror", "none"), None, 0, 2, 1e-2, (96, 160), (3, 10))


def _table(bench, case):
    """Validation is cut to two cases, because only scanfit's epoch includes it."""
    frame = bench.knee_sample(1024, 400) if case.size else bench.hippocampus()
    if case.size:
        frame["label"] = 1 * (frame["label"] >= 2)
    train, test = (frame[frame["split"] == split] for split in ("train", "test"))
    val = frame[frame["split"] == "val"] if case.size else train.tail(2).assign(split="val")
    val = val.groupby("label").head(1) if case.size else val
    test = test if GPU else test.sample(16 if case.size else 2, random_state=0)
    return bench.table("rates.csv", pd.concat([train.head(case.images[GPU]), val, test]))


def _train(bench, case, table, seed, *options):
    (recipe := bench.work / "rates.toml").write_text(f'optimizer = "adamw"\n{_AUGMENT}')
    settings = "--epochs", case.epochs[GPU], "--lr", case.lr, "--seed", seed
    run = bench.scanfit(
        *("train", table, "--recipe", recipe, "--batch-size", case.batch, "--no-report-images"),
        *case.options,
        *options,
        *settings,
        out=case.name,
    )
    return run, ("--batch", case.batch, "--one-cycle", *settings)


def _bare_step(folder, batch):
    """The seconds of the network's own step, on one batch that is already on the device."""
    device, (member,) = pick_device(), scanfit.load(folder).members
    inputs = torch.rand(batch, 1, *member.spec.shape, device=device.torch)
    optimisers = make_optimisers(network := member.network.train(), Recipe())
    step = make_step(network, lambda found, _: found.square().mean(), optimisers, Recipe(), device)
    times, count = [], 10 if GPU or batch == 2 else 1
    for _ in range(6):
        started = time.perf_counter()
        for _ in range(count):
            step(inputs, inputs, 1e-6)
        step.losses.item()
        times.append((time.perf_counter() - started) / count)
    return np.median(times[1:])


def epochs(bench):
    """The median epoch after the first, and the test AUC or Dice after the same epochs."""
    for case in (RESNET, DENSENET, UNET):
        table, images = _table(bench, case), case.images[GPU]
        for seed in range(bench.seeds):
            run, settings = _train(bench, case, table, seed)
            epoch = pd.read_csv(run.folder / "history.csv")["seconds"].diff().median()
            network = "--network", case.peer or run.folder, "--size", case.size
            peer = bench.peer("monai_tutorial.py", table, *network, *settings)
            quality = run.metrics["test_all"]["auc" if case.size else "dice"]["value"]
            bench.note(
                "epoch",
                network=case.name,
                device=str(pick_device()),
                rate=[images / epoch, images / peer.printed["epoch_seconds"]],
                outside_step=1 - _bare_step(run.folder, case.batch) * images / case.batch / epoch,
                quality=[quality, peer.printed["quality"]],
                seconds=[run.seconds, peer.seconds],
            )


def predictions(bench):
    """The whole command on the test knees. Without mirroring, both sides see each image once."""
    folder = bench.data / "knee/test"
    for case in (RESNET, DENSENET):
        briefly = replace(case, images=(32, 32), epochs=(1, 1))
        run, _ = _train(bench, briefly, _table(bench, briefly), 0, "--mirror", "none")
        ours = bench.scanfit("predict", run.folder, folder, "--out", bench.work / "p.csv")
        network = "--network", case.peer, "--size", case.size
        theirs = bench.peer("monai_tutorial.py", folder, "--predict", *network)
        bench.note("prediction", network=case.name, seconds=[ours.seconds, theirs.seconds])


def precision(bench):
    """What bf16 does to the test AUC of `auto`'s frozen heads, and of its fine-tuned network."""
    for images in (300, 1500):
        table = bench.table("precision.csv", frame := bench.knee_sample(images, 600))
        run = bench.scanfit("train", table, "--positive", "2,3,4", "--time", 35, out="precision")
        test = frame[frame["split"] == "test"]
        chances = [
            scanfit.predict(run.folder, list(test["image"]), precision=precision).iloc[:, 3]
            for precision in ("auto", "fp32")
        ]
        bench.note(
            "precision",
            device=str(pick_device()),
            members=[member.spec.title for member in scanfit.load(run.folder).members],
            auc=[roc_auc_score(test["label"] >= 2, each) for each in chances],
            largest_change=(chances[0] - chances[1]).abs().max(),
        )


def gpu(bench):
    """All that needs a GPU: its tests, and then the rates."""
    if not GPU:
        sys.exit("PyTorch finds no GPU.")
    tests = "-m", "pytest", "-q", "tests/test_gpu.py", "tests/engine/test_step.py"
    subprocess.run([sys.executable, *tests], cwd=Path(__file__).parents[1], check=True)
    epochs(bench)
    predictions(bench)
    precision(bench)


BENCHMARKS = [epochs, predictions, precision, gpu]
