"""On a CPU without bf16 these run emulated, where only the fault of strided shortcuts shows.
So `Faulty` fails on every call for which oneDNN is known to be wrong."""

import copy
import itertools

import fake_mps
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from scanfit.device import Device, channels_last
from scanfit.kernels import fast_kernels, resample
from scanfit.nets.build import _NoFirstWeights, build
from scanfit.nets.encoders import ENCODERS
from scanfit.nets.hub import FOR_AUTO
from scanfit.nets.spec import NetSpec

BF16 = Device(torch.device("cpu"), bf16=True)


class Faulty(TorchDispatchMode):
    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        if kernel is torch.ops.aten.convolution_backward.default and args[-1][1]:
            slopes, maps, weight, _, stride, _, _, transposed = args[:8]
            sides = [*slopes.shape[2:], *maps.shape[2:], *[1] * (maps.ndim == 3)]
            assert maps.dtype != torch.bfloat16 or min(sides) > 2
            thin = maps.ndim < 5 and weight.shape[1] < 16 and max(weight.shape[2:]) == 1
            assert transposed or not thin or max(stride) == 1
        return kernel(*args, **kwargs or {})


def checked(layer, *shape, device=BF16):
    """The output and the gradients, each close to its value in float64, which oneDNN lacks."""
    maps = channels_last(torch.randn(shape, generator=torch.manual_seed(0))).requires_grad_()
    double = copy.deepcopy(layer).double()
    exact = double(maps.double())
    slopes = torch.rand_like(exact)
    expected = exact, *torch.autograd.grad(exact, [maps, *double.parameters()], slopes)
    with device.precision(), fast_kernels():
        fast = device.place(layer)(maps)
    with Faulty():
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


class Keywords(nn.Conv2d):
    def forward(self, x):
        return F.conv2d(input=x, weight=self.weight, bias=self.bias, stride=self.stride, padding=1)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (Keywords(16, 8, 3, 2), (9, 1)),
        (Keywords(8, 8, 1, 2), (9, 12)),
        (nn.Conv2d(16, 8, 7), (12, 7)),
        (nn.Conv2d(16, 8, 3, dilation=3), (7, 12)),
        (nn.Conv2d(16, 16, 7, padding=3, groups=16), (3, 12)),
        (nn.Conv3d(16, 8, 3), (4, 6, 6)),
        (nn.ConvTranspose2d(16, 8, 3, padding=2), (3, 9)),
        (nn.Conv1d(16, 8, 3, 2), (12,)),
        (nn.Conv1d(8, 8, 1, 2), (12,)),
        (nn.Conv2d(8, 8, 1, (2, 3), (1, 2)), (12, 14)),
        (nn.Sequential(nn.Conv2d(16, 8, 1), nn.Upsample(None, 2, "bilinear")), (1, 5)),
        (nn.Sequential(nn.Conv2d(16, 8, 1), nn.Upsample(None, 4, "bilinear")), (7, 5)),
    ],
    ids=str,
)
def test_gradients_of_other_narrow_convolutions(layer, shape):
    first = layer[0] if isinstance(layer, nn.Sequential) else layer
    checked(layer, 4, first.in_channels, *shape)


def encoders():
    for name in FOR_AUTO:
        yield NetSpec(name, "classify", 1, 2, (42, 42) if "patch14" in name else (32, 40))
    for name in ("convnext_atto.d2_in1k", "resnet18.a1_in1k"):
        yield NetSpec(name, "segment", 1, 2, (32, 64), detail=2)
    for name, shape in itertools.product(ENCODERS, [(6, 12), (2, 6, 6)]):
        if len(shape) == 3 or name == "light":
            strides = tuple((step,) * len(shape) for step in (1, 2, 2))
            yield NetSpec(name, "segment", 1, 2, shape, strides)


@pytest.mark.parametrize("spec", list(encoders()), ids=lambda spec: f"{spec.name}-{spec.role}")
def test_every_convolution_of_every_encoder(spec):
    """Layer by layer, as batch norm on a few values would magnify any rounding."""
    with _NoFirstWeights():
        network = build(spec, width=1)
    layers = {}
    for layer in network.modules():
        if isinstance(layer, nn.modules.conv._ConvNd):
            layer.register_forward_pre_hook(lambda *call: note(layers, *call))
    with torch.no_grad():
        (network.features if spec.role == "classify" else network)(torch.zeros(2, 1, *spec.shape))
    assert layers
    for (kind, inputs, outputs, depthwise, *settings), shape in layers:
        groups = inputs if depthwise else 1
        checked(kind(inputs, outputs, *settings, groups=groups), 2, inputs, *shape)


def note(layers, layer, inputs):
    """With 32 channels at most, which makes many of them alike."""
    channels = min(layer.in_channels, 32), min(layer.out_channels, 32)
    kind = next(k for k in type(layer).__mro__ if k.__module__ == nn.Conv2d.__module__)
    key = kind, *channels, layer.groups > 1, layer.kernel_size, layer.stride, layer.padding
    layers[key, inputs[0].shape[2:]] = None


def test_volumes_are_resampled_for_mps_as_pytorch_does_elsewhere(monkeypatch):
    torch.manual_seed(0)
    masks, grid = torch.randint(1, 200, (3, 2, 5, 8, 11)).float(), torch.randn(3, 3, 6, 7, 4)
    grid = (grid * 8).round().movedim(1, -1) / 8  # with ties, and with places outside
    expected = {mode: resample(masks, grid, mode) for mode in ("nearest", "bilinear")}
    with fake_mps.install(monkeypatch) as kernels:
        for mode in expected:
            assert torch.equal(resample(masks, grid, mode), expected[mode])
    assert not kernels.missing()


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
