"""Runs of each kind, as the release that introduced format 2 stored them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from stored_inputs import KINDS

import scanfit
from scanfit.model.folder import StoredRun

RUNS = Path(__file__).with_name("kinds-2")


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "pretraining"])
def test_a_stored_run_opens_whole_and_predicts_the_same(kind, tmp_path):
    run, (data, inputs) = RUNS / kind, KINDS[kind](tmp_path / "data")
    found = scanfit.load(run, precision="fp32").predict(inputs)
    if isinstance(found, list):
        for mask, expected in zip(found, np.load(run / "expected.npz").values(), strict=True):
            assert mask.shape == expected.shape and (mask == expected).mean() > 0.9995
    else:
        expected = pd.read_csv(run / "expected.csv")
        pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-4)
    again = scanfit.evaluate(run, data, out=tmp_path / "again", report_images=False)
    assert again.metrics["leaking_cases"] > 0
    assert len(scanfit.compare(run, again))


def test_a_stored_pretraining_run_starts_a_training(tmp_path):
    data, _ = KINDS["pretraining"](tmp_path / "data")
    options = {"epochs": 1, "lr": 1e-9, "report_images": False}
    run = scanfit.train(data, out=tmp_path / "run", init=RUNS / "pretraining", **options)
    before, after = (
        StoredRun(folder).weights()[0] for folder in (RUNS / "pretraining", run.folder)
    )
    name = "trunk.stages.1.0.0.weight"
    torch.testing.assert_close(after[name], before[name])
