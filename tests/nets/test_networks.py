import math

import pytest
import torch
from torch import nn

import scanfit
from scanfit.auto.architecture import network_spec, patch_shape
from scanfit.nets.build import build, ready_for
from scanfit.nets.encoders import ENCODERS, layer
from scanfit.nets.unet import DenseUpsampling
from scanfit.recipe.recipe import Recipe


@pytest.mark.parametrize(
    ("model", "options", "parameters"),
    [
        ("small-cnn", {}, 234_034),
        ("small-cnn", {"channels": 3, "classes": 9}, 235_225),
        ("densenet-tb", {"size": 64}, 7_216_513),
        ("medmnist-resnet", {"channels": 3, "classes": 10}, 11_173_962),
    ],
)
def test_published_parameter_counts(model, options, parameters):
    found = scanfit.summary(model, **options)
    assert found.parameters == parameters == sum(layer.parameters for layer in found.layers)


def test_vgg16_layer_by_layer():
    found = scanfit.summary("vgg16")
    first = found.layers[0]
    assert (found.parameters, found.multiply_adds) == (134_268_738, 15_466_176_512)
    assert (first.shape, first.parameters, first.multiply_adds) == (
        (64, 224, 224),
        1792,
        224 * 224 * 64 * 27,
    )


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize("shape", [(18, 13), (9, 16, 5)])
def test_every_encoder_classifies_and_segments_any_shape(name, shape):
    images = torch.rand(2, 2, *shape)
    for role, expected in (("classify", (2, 3)), ("segment", (2, 3, *shape))):
        recipe = Recipe(model=name, upsample="dense" if name == "light" else "transposed")
        assert build(network_spec(recipe, role, 2, 3, shape))(images).shape == expected


@pytest.mark.parametrize(
    "name", ["light", "resnet18", "convnext_atto", "swin_tiny_patch4_window7_224"]
)
def test_a_rebuilt_network_is_the_one_that_was_stored(name):
    spec, images = (
        network_spec(Recipe(model=name), "classify", 1, 3, (64, 64)),
        torch.rand(2, 1, 64, 64),
    )
    stored = build(spec).eval()
    rebuilt = ready_for(spec, stored.state_dict(), None).eval()
    rebuilt.load_state_dict(stored.state_dict())
    torch.testing.assert_close(rebuilt(images), stored(images))


def test_depth_drops_the_later_stages():
    images = torch.rand(2, 3, 64, 64)
    whole, short = (
        build(
            network_spec(Recipe(model="mobilenetv3_large_100", depth=n), "classify", 3, 2, (64, 64))
        ).eval()
        for n in (None, 4)
    )
    assert not short.trunk.load_state_dict(whole.trunk.state_dict(), strict=False).missing_keys
    maps = whole.trunk.forward_intermediates(images, intermediates_only=True)[3]
    torch.testing.assert_close(short.trunk(images), maps.mean((2, 3)))
    assert len(short.trunk.blocks) == 5
    with pytest.raises(scanfit.ScanfitError, match="up to stage 9"):
        build(network_spec(Recipe(model="resnet18", depth=9), "classify", 3, 2, (64, 64)))
    with pytest.raises(scanfit.ScanfitError, match="depth is for timm's networks"):
        network_spec(Recipe(model="light", depth=2), "classify", 3, 2, (64, 64))


def test_a_new_u_net_says_background():
    network = build(network_spec(Recipe(), "segment", 1, 5, (16, 16))).eval()
    chances = network(torch.rand(2, 1, 16, 16)).softmax(dim=1)
    assert chances[:, 0].mean().item() == pytest.approx(0.9, abs=0.05)


def test_a_single_volume_is_convolved_as_in_a_batch():
    convolution, volumes = layer("Conv", 3)(3, 8, 3, (2, 1, 2), 1), torch.rand(2, 3, 5, 8, 6)
    torch.testing.assert_close(convolution(volumes[:1]), convolution(volumes)[:1])


@pytest.mark.parametrize("voxels", [40**3, 62**3, 128**3])
@pytest.mark.parametrize("volume", [(35, 50, 36), (390, 390, 40), (120, 104, 57), (240, 240, 155)])
def test_a_patch_needs_no_padding(volume, voxels):
    patch = patch_shape(volume, (1, 1, 1), voxels)
    network = build(network_spec(Recipe(), "segment", 1, 2, patch))
    assert voxels >= math.prod(patch) > min(voxels, math.prod(volume)) / 2
    assert not any(side % step for side, step in zip(patch, network.multiple, strict=True))


def test_a_patch_has_the_size_that_the_user_gave():
    assert patch_shape((240, 240, 155), (1, 1, 1), 40**3, size=112) == (112, 112, 112)


def test_dense_upsampling_is_a_pixel_shuffle():
    up, maps = DenseUpsampling(3, 5, (2, 2)), torch.rand(2, 3, 4, 6)
    torch.testing.assert_close(up(maps), nn.functional.pixel_shuffle(up.conv(maps), 2))
