"""On a CPU without bf16 these run emulated, where only the fault of strided shortcuts shows."""

import copy
import itertools

import pytest
import timm
import torch
from torch import nn

from scanfit.device import Device, channels_last

BF16 = Device(torch.device("cpu"), bf16=True)


def checked(layer, *shape, device=BF16):
    """The output and the gradients, each close to its value in float64, which oneDNN lacks."""
    maps = channels_last(torch.randn(shape, generator=torch.manual_seed(0))).requires_grad_()
    double = copy.deepcopy(layer).double()
    exact = double(maps.double())
    slopes = torch.rand_like(exact)
    expected = exact, *torch.autograd.grad(exact, [maps, *double.parameters()], slopes)
    with device.precision():
        fast = device.place(layer)(maps)
    found = fast, *torch.autograd.grad(fast.double(), [maps, *layer.parameters()], slopes)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).norm() < 0.03 * theirs.norm(), shape
    return found


def took_fp32(gradient):
    return not torch.equal(gradient, gradient.bfloat16().float())


@pytest.mark.parametrize(("dims", "stride"), [(2, 1), (2, 2), (3, 1), (3, 2)])
def test_gradients_on_tiny_maps(dims, stride):
    convolution = getattr(nn, f"Conv{dims}d")(16, 32, 3, stride, 1)
    for shape in itertools.product((1, 2, 3, 5), repeat=dims):
        outputs, _, of_weight, _ = checked(convolution, 4, 16, *shape)
        assert outputs.dtype == torch.bfloat16
        assert took_fp32(of_weight) == (min(*shape, *outputs.shape[2:]) <= 2)


@pytest.mark.parametrize("channels", [3, 8, 15, 16])
@pytest.mark.parametrize("bf16", [False, True])
def test_gradients_of_a_strided_shortcut(channels, bf16):
    device = Device(torch.device("cpu"), bf16)
    checked(nn.Conv2d(channels, 24, 1, 2), 4, channels, 6, 14, device=device)


@pytest.mark.parametrize("kernel", [3, 5, 7, (1, 9), (5, 3)])
@pytest.mark.parametrize("stride", [1, 2, (2, 1)])
def test_depthwise_gradients(kernel, stride):
    kept = [side // 2 for side in nn.Conv2d(1, 1, kernel).kernel_size]
    for padding, shape in [(kept, (5, 6)), (kept, (14, 9)), (0, (12, 12))]:
        checked(nn.Conv2d(24, 24, kernel, stride, padding, groups=24), 3, 24, *shape)


def test_timms_blocks_get_the_stand_ins():
    trunk = timm.create_model("mobilenetv3_small_050")
    block = trunk.blocks[2][0]
    checked(block.se, 2, block.conv_dw.in_channels, 5, 7)
    with BF16.precision():
        maps = block.conv_dw(torch.rand(2, block.conv_dw.in_channels, 8, 8))
        pooled = trunk.global_pool(maps)
    assert "Depthwise" in maps.grad_fn.name()
    assert "AvgPool2D" in pooled.grad_fn.name()
    torch.testing.assert_close(pooled, maps.mean((2, 3), keepdim=True))
