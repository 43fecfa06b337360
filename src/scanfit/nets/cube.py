"""The network of Rubik's Cube+: one encoder for every cube, and three heads."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from scanfit.device import channels_last
from scanfit.nets.encoders import Encoder
from scanfit.nets.spec import NetSpec

_FEATURES, _HIDDEN = 64, 512


class CubeNet(nn.Module):
    """From batch × cubes × channels × sides to logits: K orders, 2M turns, then M masks.

    Each head has one hidden layer; deeper ones stay at chance.
    """

    def __init__(self, spec: NetSpec) -> None:
        super().__init__()
        self.trunk = Encoder(spec.name, spec.channels, spec.strides)
        last = np.ceil(np.divide(spec.shape, np.prod(spec.strides, axis=0))).astype(int).tolist()
        width = self.trunk.widths[-1] * math.prod(last)
        self.neck = nn.Sequential(
            nn.Flatten(), nn.Linear(width, _FEATURES), nn.BatchNorm1d(_FEATURES), nn.ReLU()
        )
        self.head = nn.ModuleList(
            nn.Sequential(
                nn.Linear(spec.cubes * _FEATURES, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, outputs)
            )
            for outputs in (spec.outputs, 2 * spec.cubes, spec.cubes)
        )

    def forward(self, cubes: Tensor) -> Tensor:
        maps = self.trunk(channels_last(2 * cubes.flatten(0, 1) - 1))[-1]
        features = self.neck(maps).reshape(len(cubes), -1)
        return torch.cat([head(features) for head in self.head], dim=1).float()
