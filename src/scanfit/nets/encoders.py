"""scanfit's own encoders, in 2D and 3D alike."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Stride = tuple[int, ...]


class Conv3d(nn.Conv3d):
    """PyTorch gives a single volume to a kernel that takes twice as long as oneDNN's."""

    def forward(self, x: Tensor) -> Tensor:
        plain = not (torch.is_autocast_enabled("cpu") or torch.compiler.is_exporting())
        if plain and x.is_cpu and len(x) == 1 and torch.backends.mkldnn.is_available():
            layout: Any = self.padding, self.stride, self.dilation, self.groups
            return torch.mkldnn_convolution(x, self.weight, self.bias, *layout)
        return super().forward(x)


def layer(kind: str, dims: int) -> Any:
    return Conv3d if (kind, dims) == ("Conv", 3) else getattr(nn, f"{kind}{dims}d")


def conv_norm(inputs: int, outputs: int, stride: Stride, kernel: int = 3) -> nn.Sequential:
    dims = len(stride)
    convolution = layer("Conv", dims)(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, layer("BatchNorm", dims)(outputs))


def conv_block(inputs: int, outputs: int, stride: Stride, kernel: int = 3) -> nn.Sequential:
    return conv_norm(inputs, outputs, stride, kernel).append(nn.ReLU(inplace=True))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: Stride, bottleneck: bool) -> None:
        super().__init__()
        one, narrow = (1,) * len(stride), outputs // 4
        if bottleneck:
            self.body = nn.Sequential(
                conv_block(inputs, narrow, one, kernel=1),
                conv_block(narrow, narrow, stride),
                conv_norm(narrow, outputs, one, kernel=1),
            )
        else:
            self.body = nn.Sequential(
                conv_block(inputs, outputs, stride), conv_norm(outputs, outputs, one)
            )
        same = inputs == outputs and stride == one
        self.shortcut = nn.Identity() if same else conv_norm(inputs, outputs, stride, kernel=1)

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu()


Stage = Callable[[int, int, Stride, int], list[nn.Module]]


def _light(inputs: int, width: int, stride: Stride, index: int) -> list[nn.Module]:
    """At full resolution a second convolution costs more than it gives."""
    one = (1,) * len(stride)
    second = [conv_block(width, width, one)] if index or stride != one else []
    return [conv_block(inputs, width, stride), *second]


def _vgg(inputs: int, width: int, stride: Stride, index: int) -> list[nn.Module]:
    one = (1,) * len(stride)
    pool = [] if stride == one else [layer("MaxPool", len(stride))(stride, ceil_mode=True)]
    more = [conv_block(width, width, one) for _ in range(1 if index < 2 else 2)]
    return [*pool, conv_block(inputs, width, one), *more]


def _resnet(depths: tuple[int, ...], bottleneck: bool) -> Stage:
    def stage(inputs: int, width: int, stride: Stride, index: int) -> list[nn.Module]:
        one = (1,) * len(stride)
        stem: list[nn.Module] = []
        if index == 0:
            stem, inputs, stride = [conv_block(inputs, 64, stride)], 64, one
        rest = [Residual(width, width, one, bottleneck) for _ in range(depths[index] - 1)]
        return [*stem, Residual(inputs, width, stride, bottleneck), *rest]

    return stage


ENCODERS: dict[str, tuple[Stage, tuple[int, ...]]] = {
    "light": (_light, (16, 32, 64, 96, 128, 192)),
    "vgg3d": (_vgg, (32, 64, 128, 256, 256)),
    "resnet3d": (_resnet((2, 2, 2, 2), bottleneck=False), (64, 128, 256, 512)),
    "resnet3d-50": (_resnet((3, 4, 6, 3), bottleneck=True), (256, 512, 1024, 2048)),
}


class Encoder(nn.Module):
    """Gives the output of each of its stages; there are as many as `strides`."""

    def __init__(self, name: str, channels: int, strides: tuple[Stride, ...]) -> None:
        super().__init__()
        stage, widths = ENCODERS[name]
        self.widths = widths[: len(strides)]
        self.stages = nn.ModuleList(
            nn.Sequential(*stage((channels, *widths)[index], widths[index], stride, index))
            for index, stride in enumerate(strides)
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for stage in self.stages:
            maps.append(x := stage(x))
        return maps


def small_cnn(channels: int, dims: int) -> nn.Sequential:
    """The trunk of the MedMNIST tutorial's network."""
    layers: list[nn.Module] = []
    for index, width in enumerate((16, 16, 64, 64, 64)):
        layers.append(layer("Conv", dims)(channels, width, 3, padding=int(index == 4)))
        layers += [layer("BatchNorm", dims)(width), nn.ReLU(inplace=True)]
        if index in (1, 4):
            layers.append(layer("MaxPool", dims)(2))
        channels = width
    return nn.Sequential(*layers, nn.Flatten())
