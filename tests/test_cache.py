"""The cache: private, bounded, and made again where it is damaged."""

import hashlib
import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from scanfit import ScanfitError, files
from scanfit.clock import Clock
from scanfit.device import pick_device
from scanfit.engine.features import Features
from scanfit.io.layouts import arrays
from scanfit.nets.build import build
from scanfit.nets.spec import NetSpec
from scanfit.store import Store

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 1, 16, 16), dtype=np.uint8)
DAMAGES = {
    "flipped": lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
    "cut short": lambda data: data[:-20],
    "emptied": lambda data: b"",
    "zeroed": lambda data: bytes(len(data)),
}


@pytest.fixture(params=DAMAGES)
def damage(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def damage_one(pattern):
        file = min(tmp_path.glob(pattern))
        data = DAMAGES[request.param](file.read_bytes())
        file.unlink()  # it may still be mapped
        file.write_bytes(data)

    return damage_one


def test_only_the_damaged_shard_is_made_again(damage):
    made = []

    def stored():
        make = lambda row: (made.append(row) or [IMAGES[row]], {})  # noqa: E731
        return [image for (image,) in Store("abcdef", make, "reading", Clock()).arrays]

    stored()
    damage("scanfit/arrays/*")
    for _ in range(2):
        np.testing.assert_array_equal(stored(), IMAGES)
    assert len(made) == len(IMAGES) + 1


def test_a_download_and_its_unpacked_arrays_are_made_again(damage, tmp_path, monkeypatch):
    np.savez(original := tmp_path / "original.npz", train_images=IMAGES[:, 0])
    facts = {"url": original.as_uri(), "MD5": hashlib.md5(original.read_bytes()).hexdigest()}
    monkeypatch.setattr(arrays, "catalogue", lambda: {"toymnist": facts})
    arrays.from_npz(arrays.download("toymnist"))
    for pattern in ("scanfit/arrays/*.npy", "scanfit/medmnist/*"):
        damage(pattern)
        cases = arrays.from_npz(file := arrays.download("toymnist")).cases
        np.testing.assert_array_equal([case.image.array for case in cases], IMAGES)
        assert file.read_bytes() == original.read_bytes()


def test_saved_features_are_computed_again(damage, tmp_path, monkeypatch):
    monkeypatch.setattr("scanfit.engine.features._SECONDS_BETWEEN_SAVES", -1)
    torch.manual_seed(0)
    network = build(NetSpec("light", "classify", 1, 2, (16, 16), strides=((1, 1),)))
    store = SimpleNamespace(arrays=IMAGES[:, None])

    def features():
        return Features(network, store, pick_device("cpu", "fp32"), tmp_path / "features")

    before = features().of(np.arange(6), Clock())
    assert len(features().known) == 6
    damage("features/*")
    assert not features().known
    np.testing.assert_array_equal(features().of(np.arange(6), Clock()), before)
    assert len(features().known) == 6


def megabyte(key):
    """The store, and whether it had to be made."""
    made = []
    make = lambda _: (made.append(1) or [np.zeros(10**6, np.uint8)], {})  # noqa: E731
    return Store([key], make, "reading", Clock()), bool(made)


def an_hour_passes():
    for file, status in files.files_in(files.cache_folder() / "arrays").items():
        os.utime(file, (0, status.st_mtime - 3600))


def test_what_was_used_longest_ago_goes_first_unless_it_is_still_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("SCANFIT_CACHE_GB", "0.0045")
    view = megabyte("in use")[0].arrays[0][0][:5]
    for key in ("used again", "oldest", "newer", "used again", "newest"):
        an_hour_passes()
        megabyte(key)
    assert 4e6 < files.cache_bytes() < 4.5e6 and not view.any()
    keys = "in use", "used again", "newer", "newest", "oldest"
    assert [key for key in keys if megabyte(key)[1]] == ["oldest"]
    monkeypatch.setenv("SCANFIT_CACHE_GB", "lots")
    with pytest.raises(ScanfitError, match="number of gigabytes"):
        megabyte("newest")


@pytest.mark.skipif(os.name != "posix", reason="Windows has no modes")
def test_a_new_cache_and_an_earlier_one_are_closed_to_other_users(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for _ in range(2):
        megabyte("private")
        for folder in (tmp_path / "scanfit", tmp_path / "scanfit/arrays"):
            assert folder.stat().st_mode & 0o777 == 0o700
            folder.chmod(0o755)
