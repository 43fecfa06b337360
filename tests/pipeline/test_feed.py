import numpy as np
import pytest
import torch

from scanfit.clock import Clock
from scanfit.device import Device, pick_device
from scanfit.pipeline.feed import Feed
from scanfit.store import Store


def scan(row):
    """Scans of different shapes, each with one labelled voxel."""
    shape = (5 + row, 30, 8 - row)
    image = np.random.default_rng(row).uniform(1, 2, (2, *shape)).astype(np.float16)
    mask = np.zeros(shape, np.uint8)
    mask[2, 25, 3] = 1
    return [image, mask, np.argwhere(mask)], {}


@pytest.fixture(params=[False, True], ids=["streamed", "resident"])
def feed(request, monkeypatch):
    monkeypatch.setattr(Device, "holds", lambda *_: request.param)
    return Feed(Store([f"feed {row}" for row in range(3)], scan, "", Clock()), pick_device())


@pytest.mark.parametrize("part", [0, 1])
def test_a_box_is_a_slice_of_the_padded_scan(feed, part):
    rng = np.random.default_rng(0)
    rows, corners = rng.integers(3, size=300), rng.integers(-8, 12, (300, 3))
    boxes = feed.boxes(rows, corners, (4, 7, 6), part).cpu()
    for box, row, (i, j, k) in zip(boxes, rows, corners + 20, strict=True):
        padded = np.pad(scan(row)[0][part], [(0, 0)] * (1 - part) + [(20, 20)] * 3)
        np.testing.assert_array_equal(box, padded[..., i : i + 4, j : j + 7, k : k + 6])


def test_half_the_patches_hold_a_tiny_structure_and_its_image(feed):
    images, masks = feed.patches(np.zeros(200, int), (4, 4, 4), np.random.default_rng(0), margin=1)
    assert images.shape == (200, 2, 6, 6, 6)
    assert 0.45 < masks.sum() / 200 < 0.7
    assert images[:, 0][masks > 0].unique().tolist() == [scan(0)[0][0][0, 2, 25, 3]]


def test_a_resident_scan_is_moved_once(feed, monkeypatch):
    moved, tensor = [], Device.tensor
    monkeypatch.setattr(Device, "tensor", lambda *given: moved.append(1) or tensor(*given))
    for seed in range(10):
        feed.patches(np.arange(3), (4, 4, 4), np.random.default_rng(seed))
    assert len(moved) == (2 * 3 if feed.device.holds(0) else 2 * 10)


def test_whole_images_come_in_the_order_asked_for(feed):
    pictures = np.random.default_rng(0).integers(256, size=(600, 1, 3, 2), dtype=np.uint8)
    keys = [f"picture {row}" for row in range(600)]
    feed.store = Store(keys, lambda row: ([pictures[row]], {}), "", Clock())
    rows = np.array([599, 0, 300, 0])
    torch.testing.assert_close(feed.images(rows).cpu(), torch.from_numpy(pictures[rows]) / 255)
