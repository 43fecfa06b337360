"""Planted wrong labels and masks in review.csv, and where saliency maps point."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pandas as pd
from harness import PEERS
from PIL import Image

import scanfit

CELLS, POLYPS, PLANTED, TOP = 2000, 300, 0.03, 0.05
MOBILENET = "mobilenetv3_large_100.ra_in1k"


def _train(bench, name, data, **options):
    shutil.rmtree(bench.work / name, ignore_errors=True)
    return scanfit.train(data, out=bench.work / name, test_fraction=0, **options)


@contextmanager
def _only_heads(*names):
    """Fixes the frozen backbones, so that the figures don't depend on the machine's speed."""
    from scanfit.auto import backbones, budget

    chosen = [getattr(backbones, name).at(168) for name in names]
    with (
        patch.object(backbones, "FROZEN", (chosen[0], *chosen)),
        patch.object(budget, "_FEWEST_IMAGES", 1e12),
    ):
        yield


def _share_on_top(scores, wrong, top=TOP):
    return wrong[np.argsort(-np.asarray(scores))[: round(top * len(wrong))]].sum() / wrong.sum()


def review_blood(bench):
    """`--peer-python` needs cleanlab, which gets the model's own features."""
    files = np.random.default_rng(0).permutation(sorted(bench.data.glob("blood/train/*/*")))[:CELLS]
    names, truth = np.unique([file.parent.name for file in files], return_inverse=True)
    files, features = list(map(str, files)), None
    for seed in range(bench.seeds):
        rng = np.random.default_rng(seed)
        wrong = rng.permutation(CELLS) < PLANTED * CELLS
        labels = (truth + wrong * rng.integers(1, len(names), CELLS)) % len(names)
        table = pd.DataFrame({"image": files, "label": names[labels]})
        with _only_heads("MOBILENET"):
            run = _train(bench, "review", table, time="1h")
        ours = run.review.set_index("image").loc[files]
        features = scanfit.load(run).embed(files) if features is None else features
        np.savez(bench.work / "cells.npz", features=features, labels=labels)
        command = bench.peer_python, PEERS / "cleanlab_scores.py", bench.work / "cells.npz"
        scores = json.loads(subprocess.check_output(command)) | {"scanfit": ours["score"]}
        named = (ours["reason"] != "").to_numpy()
        found = {name: _share_on_top(each, wrong) for name, each in scores.items()}
        counts = {"doubtful": named.sum(), "planted among them": (named & wrong).sum()}
        bench.note("review-blood", seed=seed, **found, **counts)


def _polyps(bench, split, side):
    for file in sorted(bench.data.glob(f"kvasir/{split}/images/*")):
        mask = Image.open(file.parents[1] / f"masks/{file.stem}.png").convert("L")
        image = Image.open(file).convert("RGB").resize((side, side), Image.BILINEAR)
        yield np.asarray(image), np.asarray(mask.resize((side, side), Image.NEAREST)) > 0


def review_kvasir(bench):
    """Six masks each are emptied, moved by a fifth of the side, and swapped in pairs."""
    images, clean = map(np.array, zip(*list(_polyps(bench, "train", 96))[:POLYPS], strict=True))
    for seed in range(bench.seeds):
        rng, masks = np.random.default_rng(seed), clean.astype(np.uint8)
        empty, shifted, swapped = rng.permutation(POLYPS)[:18].reshape(3, 6)
        masks[empty], masks[swapped] = 0, masks[swapped[::-1]]
        for row in shifted:
            (down, right), padded = (
                rng.permutation([19, rng.choice([0, 38])]),
                np.pad(masks[row], 19),
            )
            masks[row] = padded[down : down + 96, right : right + 96]
        run = _train(bench, "review", (images, masks), epochs=8, seed=seed)
        shutil.rmtree(bench.work / "all", ignore_errors=True)
        for result in (run, scanfit.evaluate(run, (images, masks), out=bench.work / "all")):
            table = result.review.astype({"image": int}).reset_index().set_index("image")
            found = {
                kind: [(table["index"][rows] < 0.1 * POLYPS).sum(), list(table["reason"][rows])]
                for kind, rows in {"empty": empty, "shifted": shifted, "swapped": swapped}.items()
            }
            dice, counts = run.metrics["val"]["dice"]["value"], result.metrics["review"]
            bench.note(
                "review-kvasir", seed=seed, of=result.folder.name, dice=dice, **found, **counts
            )


def _crops(pictures):
    """Of each picture that allows it, a crop without a polyp, and one 5% to 30% polyp."""
    rng, found = np.random.default_rng(0), []
    for image, mask in pictures:
        boxes = [np.s_[y : y + 160, x : x + 160] for y, x in rng.integers(0, 161, (40, 2))]
        clear = [box for box in boxes if not mask[box].any()]
        marked = [box for box in boxes if 0.05 < mask[box].mean() < 0.3]
        found += [(image[box], mask[box]) for box in (clear[:1] + marked[:1]) if clear and marked]
    return map(np.array, zip(*found, strict=True))


def _grad_cam(model, image, column):
    """Selvaraju et al.'s, on each member's last feature map."""
    from scanfit.tasks.saliency import enlarged, feature_maps

    last = (feature_maps(model, member, image, column)[-1] for member in model.members)
    each = ((maps * slopes.mean(dim=(1, 2), keepdim=True)).sum(dim=0) for maps, slopes in last)
    return sum(enlarged(values, image.shape[1:]) for values in each)


def _integrated_gradients(model, image, column):
    """Their size, over 8 steps from a blurred copy, and smoothed."""
    import torch
    from scipy.ndimage import gaussian_filter

    sharp, side = image / np.float32(255), image.shape[-1]
    change = sharp - gaussian_filter(sharp, (0, side / 6, side / 6), truncate=2)
    path = torch.tensor(np.array([sharp - (n + 0.5) / 8 * change for n in range(8)]))
    logits = sum(member.weight * member.network(path.requires_grad_()) for member in model.members)
    score = logits[:, column] - (0 if model.task.several else logits.mean(dim=1))
    (slopes,) = torch.autograd.grad(score.sum(), path)
    return gaussian_filter(np.abs(slopes.mean(dim=0).numpy() * change).sum(axis=0), side / 40)


def _point(bench, name, run, inputs, columns, masks):
    from scanfit.io.geometry import resize_nearest
    from scanfit.pipeline.stream import Failures, stream
    from scanfit.tasks.saliency import saliency

    model, found = scanfit.load(run), {}
    prepared = stream(model.sources(inputs), model.preprocessing, Failures(), lambda _: None)
    masks = [resize_nearest(mask, model.preprocessing.shape) for mask in masks]
    cases = list(zip((image for *_, image in prepared), columns, masks, strict=True))
    for method in (saliency, _grad_cam, _integrated_gradients):
        hits = [mask.flat[method(model, image, at).argmax()] for image, at, mask in cases]
        found[method.__name__.strip("_")] = np.mean(hits)
    bench.note("pointing", model=name, cases=len(cases), chance=np.mean(masks), **found)


def pointing(bench):
    """How often the peak of a map lies in the polyp, or in the outer tenth of a chest X-ray."""
    images, masks = _crops(list(_polyps(bench, "train", 320))[:600])
    data, (images, masks) = (
        (images, masks.any(axis=(1, 2)) * 1),
        _crops(_polyps(bench, "test", 320)),
    )
    with _only_heads("MOBILENET", "HALF_DINO"):
        frozen = _train(bench, "frozen", data, time="1h")
    tuned = _train(bench, "tuned", data, model=MOBILENET, size=128, epochs=3)
    for name, run in (("frozen", frozen), ("tuned", tuned)):
        _point(bench, name, run, images[1::2], [1] * len(masks[1::2]), masks[1::2])

    shutil.rmtree(bench.work / "chest", ignore_errors=True)
    with _only_heads("MOBILENET"):
        run = scanfit.train(bench.data / "chest", out=bench.work / "chest", time="1h")
    table = run.predictions.query("label != 'No Finding'").head(60)
    columns = [run.metrics["task"]["classes"].index(x.split("|")[0]) for x in table["label"]]
    border = np.pad(np.zeros((180, 180), bool), 22, constant_values=True)
    _point(bench, "chest", run, table["image"], columns, [border] * len(table))


BENCHMARKS = review_blood, review_kvasir, pointing
