"""On a CPU without bf16 these run emulated, where only the fault of strided shortcuts shows."""

import copy
import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from scanfit.device import Device, channels_last
from scanfit.kernels import fast_kernels
from scanfit.nets.build import build
from scanfit.nets.spec import NetSpec

BF16 = Device(torch.device("cpu"), bf16=True)


def checked(layer, *shape, device=BF16):
    """The output and the gradients, each close to its value in float64, which oneDNN lacks."""
    maps = channels_last(torch.randn(shape, generator=torch.manual_seed(0))).requires_grad_()
    double = copy.deepcopy(layer).double()
    exact = double(maps.double())
    slopes = torch.rand_like(exact)
    expected = exact, *torch.autograd.grad(exact, [maps, *double.parameters()], slopes)
    with device.precision(), fast_kernels():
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


@pytest.mark.parametrize("kernel", [3, 5, 7, (1, 11), (5, 3)])
@pytest.mark.parametrize("stride", [1, 2, (2, 1)])
def test_depthwise_gradients(kernel, stride):
    kept = [side // 2 for side in nn.Conv2d(1, 1, kernel).kernel_size]
    for padding, shape in [(kept, (3, 3)), (kept, (5, 6)), (kept, (14, 9)), (0, (12, 12))]:
        checked(nn.Conv2d(24, 24, kernel, stride, padding, groups=24), 3, 24, *shape)


def test_timms_networks_get_the_fast_kernels():
    network = build(NetSpec("mobilenetv3_small_050", "classify", 1, 2, (96, 96)))
    block, made = network.trunk.blocks[2][0], []
    checked(block.se, 2, block.conv_dw.in_channels, 5, 7)
    for layer in (block.conv_dw, network.trunk.global_pool):
        layer.register_forward_hook(lambda *call: made.append(call[-1].grad_fn.name()))
    with BF16.precision():
        network(torch.rand(2, 1, 96, 96))
    assert made == ["_DepthwiseBackward", "AvgPool2DBackward0"]


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.thin = nn.Conv2d(2, 2, 5, 1, 2, groups=2), nn.Conv2d(3, 2, 1)

    def forward(self, x):
        x = F.conv2d(x, weight=self.thin.weight, stride=2) + F.conv2d(x, self.thin.weight, None, 2)
        return checkpoint(self.pooled, x, use_reentrant=False).flatten(1)

    def pooled(self, x):
        return F.adaptive_avg_pool2d(self.wide(x), 1)


def test_an_own_module_may_use_keywords_and_checkpoints():
    network = build(NetSpec("custom", "classify", 3, 2, (6, 14)), module=Own())
    images, weight = torch.rand(4, 3, 6, 14), network.trunk.thin.weight
    with BF16.precision():
        outputs = network(images)
    (fast,) = torch.autograd.grad(outputs.sum(), weight)
    (exact,) = torch.autograd.grad(network.double()(images.double()).sum(), weight)
    assert (fast - exact).norm() < 0.03 * exact.norm()
