"""Masks on a pretrained encoder, for pictures and for the slices of volumes."""

from dataclasses import replace
from types import SimpleNamespace

import made
import numpy as np
import onnxruntime
import pytest

import scanfit
from scanfit.auto import masks as design
from scanfit.model.export import write_onnx
from scanfit.tasks.decision import Cleaning
from scanfit.tasks.segment import selection

OPTIONS = {"precision": "fp32", "report_images": False}


def scan(seed, shape):
    """A bright box, with a darker one inside it."""
    rng = np.random.default_rng(seed)
    image, mask = rng.normal(60, 12, shape), np.zeros(shape, np.uint8)
    y, x = rng.integers(4, 30, 2)
    mask[y : y + 30, x : x + 26], mask[y + 8 : y + 22, x + 7 : x + 19] = 1, 2
    return (image + np.array([0, 150, 80])[mask]).clip(0, 255).astype(np.uint8), mask


def scans(count, shape):
    return tuple(map(np.stack, zip(*(scan(n, shape) for n in range(count)), strict=True)))


@pytest.fixture(scope="module", params=[(64, 72), (64, 72, 2)], ids=["pictures", "slices"])
def trained(request, tmp_path_factory):
    shape, folder = request.param, tmp_path_factory.mktemp("pyramid")
    images, masks = data = scans(24, shape)
    if len(shape) == 3:
        for at, pair in enumerate(zip(images, masks, strict=True)):
            for name, voxels in zip(("images", "labels"), pair, strict=True):
                made.nifti(folder / name / f"case{at}.nii.gz", voxels, np.diag([1, 1, 8, 1]))
        data = folder
    (recipe := folder.with_suffix(".toml")).write_text("depth = 2")
    run = scanfit.train(data, out=folder.with_suffix(".run"), recipe=recipe, epochs=16, **OPTIONS)
    model = scanfit.load(run, precision="fp32")
    return SimpleNamespace(run=run, model=model, data=data, shape=shape)


def test_auto_learns_on_a_pretrained_encoder(trained):
    (member,) = trained.model.members
    assert member.spec.is_pyramid
    assert "from pretrained weights" in trained.run.report.read_text("utf-8")
    assert member.spec.slice_axis == (2 if len(trained.shape) == 3 else None)
    assert trained.run.metrics["test"]["dice"]["value"] > 0.85


def test_the_exported_graph_gives_the_cleaned_mask(trained, tmp_path):
    image, model = scan(99, (80, 96, *[3] * (len(trained.shape) - 2)))[0], trained.model
    image[64:78, 76:92] = 210
    plain = replace(model, decision=replace(model.decision, cleaning=()))
    strict = replace(model, decision=replace(model.decision, cleaning=(Cleaning(share=1),) * 3))
    write_onnx(strict, tmp_path / "m.onnx", "")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    exported = session.run(["decisions"], {"image": image[None, None].astype("f4")})[0][0]
    (before,), (after,) = plain.predict(image), strict.predict(image)
    assert before[64:, 76:].any() and not after[64:, 76:].any()
    assert (exported == after).mean() > 0.999


def test_a_run_goes_on_from_another(trained, tmp_path):
    run = scanfit.train(trained.data, out=tmp_path, init=trained.run, epochs=1, lr=1e-6, **OPTIONS)
    assert run.metrics["test"]["dice"]["value"] > 0.8


def test_a_second_network_is_judged_beside_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr(design, "_ENOUGH_PIXELS", 1)
    monkeypatch.setattr("scanfit.auto.planner.Planner._most_steps", lambda *_: 4)
    monkeypatch.setattr(selection, "_WORTH_A_PASS", -1)
    run = scanfit.train(scans(48, (64, 64)), out=tmp_path, **OPTIONS)
    board = run.metrics["leaderboard"]
    assert [row["weight"] for row in board] == [0.5, 0.5]
    assert all(row["metric"] == "dice" and row["score"] is not None for row in board)
    assert len(scanfit.load(run).members) == 2
