"""Start-up, the rate of a step, and rates beside MONAI. They use a GPU if there is one."""

import sys
import time

import numpy as np
import pandas as pd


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


def step(bench):
    """A training step on our path and in stock fp32, without loading."""
    import torch

    from scanfit.auto.architecture import network_spec
    from scanfit.device import pick_device
    from scanfit.engine.optimisers import make_optimisers
    from scanfit.nets.build import build
    from scanfit.recipe.named import NAMED

    device = pick_device()
    for name, side, batch in (
        ("small-cnn", 28, 128),
        ("medmnist-resnet", 28, 32),
        ("densenet-tb", 112, 8),
    ):
        spec = network_spec(NAMED[name], "classify", 1, 2, (side, side))
        ours, stock = device.place(build(spec)), build(spec).to(device.torch)
        images = torch.rand(batch, 1, side, side, device=device.torch)
        planar = images.expand(-1, len(stock.mean), -1, -1).contiguous()
        (fused,), plain = (
            make_optimisers(ours, NAMED["medmnist-resnet"], device),
            torch.optim.Adam(stock.parameters()),
        )

        def our_step(ours=ours, images=images):
            with device.precision():
                return ours(images)

        def stock_step(stock=stock, planar=planar):
            maps = stock.trunk(planar)
            return stock.head(maps[-1].mean((2, 3)) if isinstance(maps, list) else maps)

        rates = {"ours": _rate(our_step, fused) * batch, "stock": _rate(stock_step, plain) * batch}
        bench.note("step", recipe=name, device=str(device), **rates)


def _rate(forward, optimiser):
    times = []
    for _ in range(8):
        started = time.perf_counter()
        (loss := forward().square().mean()).backward()
        optimiser.step()
        optimiser.zero_grad()
        loss.item()
        times.append(time.perf_counter() - started)
    return 1 / np.median(times[2:])


def monai(bench):
    """DenseNet-121 at 96, batch 16: whole epochs with augmentation, then predicting a folder."""
    frame = bench.knee().query("split == 'val'")
    train = frame.iloc[::4].assign(split="train")
    table = bench.table("monai.csv", pd.concat([train, frame.iloc[1::80]]))
    options = "--model", "densenet121", "--init", "none", "--size", 96, "--batch-size", 16
    (recipe := bench.work / "adam.toml").write_text('optimizer = "adam"')
    run = bench.scanfit("train", table, *options, "--recipe", recipe, "--epochs", 2, out="monai")
    epoch = pd.read_csv(run.folder / "history.csv")["seconds"].diff().iloc[-1]
    folder = bench.data / "knee/val"
    predicted = bench.scanfit("predict", run.folder, folder, "--out", bench.work / "p.csv")
    theirs = bench.peer("monai_tutorial.py", "train", table).printed["images_per_second"]
    their_prediction = bench.peer("monai_tutorial.py", "predict", folder)
    bench.note(
        "monai",
        ours=len(train) / epoch,
        theirs=theirs,
        predict_seconds=[predicted.seconds, their_prediction.seconds],
    )


BENCHMARKS = [start_up, time_limits, step, monai]
