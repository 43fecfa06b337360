"""Pinned revisions, and working without the internet."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import made
import numpy as np
import pytest
import timm
import torch

import scanfit
from scanfit import ScanfitError
from scanfit.nets.hub import REVISIONS, weights_file
from scanfit.nets.pretrained import create_trunk
from scanfit.nets.spec import NetSpec

NAME = "mobilenetv3_large_100.ra_in1k"


def test_every_network_that_the_source_names_is_pinned():
    source = "".join(p.read_text("utf-8") for p in Path(scanfit.__file__).parent.rglob("*.py"))
    named = set(re.findall(r'"(\w+\.\w+)"', source)) & set(timm.list_pretrained())
    assert named == set(REVISIONS)


def test_a_downloaded_folder_serves_without_the_hub_and_the_run_names_it(tmp_path, monkeypatch):
    for _ in range(2):
        folder = scanfit.download(NAME, out=tmp_path / "weights")
    assert not any(path.is_symlink() for path in folder.rglob("*"))
    for call in ("hf_hub_download", "try_to_load_from_cache"):
        monkeypatch.setattr(f"huggingface_hub.{call}", None)
    monkeypatch.setenv("SCANFIT_WEIGHTS", str(folder.rename(tmp_path / "moved [1]")))
    options = made.QUICK | {"init": "imagenet", "model": "mobilenetv3_large_100", "size": 32}
    run = scanfit.train(made.class_folders(tmp_path / "data", 20), out=tmp_path / "run", **options)
    recorded = json.loads((run.folder / "run.json").read_text())["weights"]
    assert recorded == {"mobilenetv3_large_100": f"timm/{NAME}@{REVISIONS[NAME]}"}
    with pytest.raises(ScanfitError, match="scanfit download resnet18 "):
        weights_file("resnet18")


@pytest.mark.parametrize("needed", [False, True])
def test_only_a_real_download_is_announced(needed, monkeypatch, capsys):
    def download(repo_id, filename, revision, dry_run=False):
        return SimpleNamespace(will_download=needed, file_size=22e6) if dry_run else revision

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda **_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert weights_file(NAME) == REVISIONS[NAME]
    assert ("Downloading" in capsys.readouterr().err) == needed


@pytest.mark.parametrize(
    ("name", "said"),
    [("vit_huge_patch14_gap_224.in1k_ijepa", "They are at https"), ("resnet18.nothing", "tag")],
)
def test_weights_that_the_hub_lacks(name, said):
    with pytest.raises(ScanfitError, match=said):
        weights_file(name)


def test_a_jax_file_goes_through_the_models_own_loader(tmp_path):
    """In the names and axes of Google's BiT files."""
    name, arrays = "resnetv2_50x1_bit", {}
    words = {"stem.conv": "root_block/K", "downsample.conv": "a/proj/K", "norm": "group_norm/"}
    words |= {f"conv{n}": f"{c}/K" for n, c in enumerate("abc", 1)}
    words |= {f"norm{n}": f"{c}/group_norm/" for n, c in enumerate("abc", 1)}
    with torch.device("meta"):
        shapes = timm.create_model(name, num_classes=0).state_dict()
    for number, (key, tensor) in enumerate(shapes.items()):
        stage, block, part, kind = re.fullmatch(
            r"(?:stages.(.).blocks.(.).)?(.+)\.(\w+)", key
        ).groups()
        unit = f"block{int(stage) + 1}/unit{int(block) + 1:02}/" if stage else ""
        last = "" if tensor.ndim > 1 else {"weight": "gamma", "bias": "beta"}[kind]
        path = f"resnet/{unit}{words[part].replace('K', 'standardized_conv2d/kernel')}{last}"
        arrays[path] = np.full(tensor.shape[::-1], number, np.uint8)
    np.savez(tmp_path / "bit.npz", **arrays)
    found = create_trunk(NetSpec(name, "classify", 1, 2, (32, 32)), str(tmp_path / "bit.npz"))
    assert [t.mean().round() for t in found.state_dict().values()] == list(range(len(shapes)))
    with pytest.raises(ScanfitError, match="Could not build test_resnet"):
        create_trunk(NetSpec("test_resnet", "classify", 1, 2, (32, 32)), str(tmp_path / "bit.npz"))
