import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from scanfit.device import pick_device
from scanfit.pipeline.augment import _elastic, augment
from scanfit.recipe.recipe import Augment

CPU = pick_device("cpu")


@pytest.mark.parametrize("shape", [(6, 9), (4, 6, 8)])
def test_mirroring_flips_exactly_the_named_axis(shape):
    image = torch.rand(1, 1, *shape)
    batch = image.expand(16, -1, *shape)
    moved, _ = augment(
        batch, None, shape, Augment(mirror=True), (0,), np.random.default_rng(0), CPU
    )
    same, flipped = (
        [torch.allclose(m, way[0], atol=1e-5) for m in moved] for way in (image, image.flip(2))
    )
    assert all(np.logical_xor(same, flipped)) and any(same) and any(flipped)


def test_masks_move_with_their_images():
    masks = torch.zeros(8, 24, 32, 16)
    masks[:, 6:14, 8:22, 4:12] = 1
    settings = Augment(degrees=20, zoom=0.2, shift=0.1, mirror=True)
    images, moved = augment(
        masks[:, None], masks, (16, 24, 12), settings, (0, 2), np.random.default_rng(0), CPU
    )
    assert ((images[:, 0] > 0.5) == moved).float().mean() > 0.99
    assert not torch.equal(moved[0], moved[1])


@pytest.mark.parametrize("shape", [(21, 30), (12, 15, 20)])
def test_a_quarter_of_the_images_keep_their_exact_values(shape):
    noise = torch.randint(2, (400, 1, *np.add(shape, 8))).float()
    settings = Augment(degrees=8, zoom=0.1, shift=0.1, mirror=True)
    moved, _ = augment(noise, None, shape, settings, (1,), np.random.default_rng(0), CPU)
    exact = (moved - moved.round()).abs().flatten(1).amax(dim=1) < 1e-3
    assert exact.float().mean() == pytest.approx(0.25, abs=0.06)


def test_elastic_field_is_as_strong_as_the_studys():
    rng = np.random.default_rng(0)
    expected = 1000 * gaussian_filter(rng.uniform(-1, 1, (8, 512, 512)), 30, axes=(1, 2)).std()
    ours = _elastic(32, (128, 128), Augment(elastic=1), rng, CPU).std() * 256
    assert float(ours) == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize(
    ("shape", "spacing"), [((96, 96, 20), (0.5, 0.5, 5)), ((30, 120), (2, 0.5))]
)
def test_a_turned_sphere_stays_a_sphere_whatever_the_spacing(shape, spacing):
    places = (np.moveaxis(np.indices(shape), 0, -1) - np.subtract(shape, 1) / 2) * spacing
    spheres = torch.tensor(np.linalg.norm(places, axis=-1) < 18).float().expand(8, 1, *shape)
    rng = np.random.default_rng(0)
    turned, _ = augment(spheres, None, shape, Augment(degrees=30), (), rng, CPU, spacing)
    assert not torch.allclose(turned, spheres, atol=0.1)
    for weights in turned[:, 0].numpy():
        spread = np.cov(places.reshape(-1, len(shape)).T, aweights=weights.ravel())
        radii = np.linalg.eigvalsh(spread) ** 0.5
        assert radii.max() / radii.min() < 1.1
