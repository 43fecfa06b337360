"""`--init` takes a file as people save it, or refuses it. It never starts from random weights."""

import argparse

import made
import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

import scanfit
from scanfit import ScanfitError
from scanfit.model.folder import StoredRun
from scanfit.nets.build import transfer
from scanfit.nets.pretrained import create_trunk
from scanfit.nets.spec import NetSpec

NAME = "test_resnet"
SPEC = NetSpec(NAME, "classify", 1, 2, (32, 32))


def saved(prefix="", **options):
    torch.manual_seed(5)
    return timm.create_model(NAME, num_classes=7, **options).state_dict(prefix=prefix)


@pytest.mark.parametrize(
    "wrapped",
    [
        saved,
        lambda: saved("module."),
        lambda: {"state_dict": saved("model."), "epoch": 3, "best": np.float64(0.9)},
        lambda: {"model_state_dict": saved("module.my_trunk."), "args": argparse.Namespace(lr=1)},
        lambda: saved("0.trunk.") | {"0.head.weight": torch.ones(2, 3)},
    ],
)
def test_wrapped_weights_are_all_taken(wrapped, tmp_path):
    torch.save(wrapped(), tmp_path / "w.ckpt")
    found = create_trunk(SPEC, str(tmp_path / "w.ckpt")).state_dict()
    torch.testing.assert_close(found, {k: t for k, t in saved().items() if k[:3] != "fc."})


def test_a_grey_networks_weights_give_its_features(tmp_path):
    save_file(saved(in_chans=1), tmp_path / "w.safetensors")
    grey, image = timm.create_model(NAME, in_chans=1, num_classes=0), torch.rand(1, 1, 32, 32)
    grey.load_state_dict(saved(in_chans=1), strict=False)
    found = create_trunk(SPEC, str(tmp_path / "w.safetensors")).eval()(image.repeat(1, 3, 1, 1))
    torch.testing.assert_close(found, grey.eval()(image))


@pytest.mark.parametrize(
    ("content", "model", "message"),
    [
        (lambda: {"other": torch.ones(3)}, NAME, "only 0 of"),
        (lambda: dict(list(saved().items())[:30]), NAME, "only 25 of"),
        (saved, "resnet18", "resnet18"),
        (lambda: nn.Linear(2, 2), NAME, "could run code"),
        (dict, NAME, "no tensors"),
        (saved, None, "Add --model"),
        (saved, "light", "Add --model"),
        (saved, nn.Linear(2, 2), "Add --model"),
    ],
)
def test_weights_that_dont_fit_are_refused_before_the_data_is_read(
    content, model, message, tmp_path
):
    torch.save(content(), tmp_path / "w.pt")
    with pytest.raises(ScanfitError, match=message):
        scanfit.train("no data", out=tmp_path / "run", model=model, init=tmp_path / "w.pt")


def test_a_frozen_trunk_holds_the_files_weights(tmp_path, capsys):
    torch.save(saved("model."), tmp_path / "w.pt")
    (tmp_path / "r.toml").write_text("frozen = true")
    options = made.QUICK | {"init": tmp_path / "w.pt", "recipe": tmp_path / "r.toml"}
    data = made.class_folders(tmp_path / "data", 20)
    run = scanfit.train(data, out=tmp_path / "run", model=NAME, **options)
    count = sum(not name.startswith("fc.") and "batches" not in name for name in saved())
    assert f"Took {count} of {count} tensors" in capsys.readouterr().err
    found = StoredRun(run.folder).weights()[0]["trunk.conv1.0.weight"]
    assert torch.equal(found, saved()["conv1.0.weight"])


def test_a_users_segmentation_module_takes_a_runs_weights():
    def module(classes):
        return nn.Sequential(nn.Conv2d(1, 4, 3), nn.Conv2d(4, 4, 3), nn.Conv2d(4, classes, 1))

    before, after = module(2), module(3)
    assert transfer(before.state_dict(), after, "run") == 4
    assert torch.equal(after[1].weight, before[1].weight)
    with pytest.raises(ScanfitError, match="doesn't fit"):
        transfer(before.state_dict(prefix="other."), after, "run")
