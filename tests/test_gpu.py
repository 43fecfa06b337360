"""What only a GPU can show. The CPU gives the answers."""

import subprocess
import sys
from pathlib import Path

import made
import numpy as np
import pytest
import torch

import scanfit
from scanfit.device import Device
from scanfit.engine import loop
from scanfit.engine.optimisers import make_optimisers
from scanfit.engine.step import RecordedStep

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("job", ["classes", "masks", "rubik", "masked"])
def test_no_batch_and_no_step_waits_for_the_gpu(job, pictures, volumes, tmp_path, monkeypatch):
    fit, checked = loop.fit, []

    def watched(network, task, job, device):
        optimisers = make_optimisers(device.place(network).train(), job.recipe)
        step = RecordedStep(network, task.loss, optimisers, device)
        try:
            for number in range(6):
                torch.cuda.set_sync_debug_mode("error" if number > 2 else "default")
                step(*task.batch(job.batches.at(0), np.random.default_rng(number), True), 1e-4)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        checked.append(len(step.graphs))
        return fit(network, task, job, device)

    monkeypatch.setattr("scanfit.learners.network.fit", watched)
    if job in ("classes", "masks"):
        scanfit.train(pictures if job == "classes" else volumes, out=tmp_path, **made.QUICK)
    else:
        scanfit.pretrain(volumes, out=tmp_path, method=job, epochs=1)
    assert checked == [1]


def test_classes_are_learnt_and_the_cpu_predicts_the_same(run, pictures):
    assert run.metrics["test"]["auc"]["value"] > 0.95
    cpu, exact, fast = (
        scanfit.predict(run, pictures, device=device, precision=precision)["p_lesion"]
        for device, precision in (("cpu", "fp32"), ("cuda", "fp32"), ("cuda", "auto"))
    )
    np.testing.assert_allclose(exact, cpu, atol=1e-4)
    np.testing.assert_allclose(fast, cpu, atol=0.05)


def test_masks_are_learnt_and_the_cpu_predicts_the_same(mask_run):
    assert mask_run.metrics["test"]["dice"]["value"] > 0.8
    for image, _ in (made.volume(99), made.volume(99, (50, 60, 40))):  # whole, and in windows
        (cpu,), (gpu,) = (scanfit.predict(mask_run, image, device=d) for d in ("cpu", "cuda"))
        assert (cpu != gpu).mean() < 0.005


def test_streamed_batches_train_as_resident_ones_do(pictures, tmp_path, monkeypatch):
    def first_loss(name):
        scanfit.train(pictures, out=tmp_path / name, precision="fp32", lr=1e-4, **made.QUICK)
        return scanfit.files.read_csv(tmp_path / name / "history.csv")["train_loss"][0]

    resident = first_loss("resident")
    monkeypatch.setattr(Device, "holds", lambda *_: False)
    assert first_loss("streamed") == pytest.approx(resident, rel=1e-3)


def test_a_search_goes_on_from_its_checkpoints(pictures, tmp_path):
    found = scanfit.search(pictures, out=tmp_path, init="none", lr="0.01,0.00001", epochs=18)
    assert found.metrics["search"][0]["lr"] == 0.01
    assert found.metrics["val"]["auc"]["value"] > 0.95


def test_two_ranks_on_a_gpu_make_the_step_of_one_cpu(tmp_path):
    script = Path(__file__).parent / "engine/two_ranks.py"
    subprocess.run([sys.executable, script, tmp_path / "one", "cpu"], check=True)
    subprocess.run([*made.torchrun(), script, tmp_path / "two", "cuda"], check=True)
    one, two = (np.load(tmp_path / name / "result.npz") for name in ("one", "two"))
    np.testing.assert_allclose(two["weight"], one["weight"], rtol=1e-4)
