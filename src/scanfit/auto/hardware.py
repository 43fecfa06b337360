"""How fast this machine is, measured in a fraction of a second."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from scanfit import ranks
from scanfit.device import Device, channels_last

Function = Callable[[Tensor], Tensor]

#: Seconds for each of the two timings. With fewer, one hiccup can halve the plan.
_LASTING = 0.1


@dataclass(frozen=True)
class Slowness:
    """Time taken, relative to two AVX2 cores, by matrix products and by memory-bound layers."""

    matrices: float = 1.0
    memory: float = 1.0

    def of(self, matrix_share: float) -> float:
        return matrix_share * self.matrices + (1 - matrix_share) * self.memory


def assumed(device: Device) -> Slowness:
    """For plans that must not depend on the clock."""
    return Slowness() if device.is_cpu else Slowness(0.02, 0.05)


def measured(device: Device) -> Slowness:
    batch = 8 if device.is_cpu else 64
    dense = nn.Sequential(nn.Conv2d(384, 1536, 1), nn.Conv2d(1536, 384, 1))
    thin = nn.Sequential(
        *(nn.Conv2d(24, 96, 1), nn.BatchNorm2d(96), nn.SiLU()),
        *(nn.Conv2d(96, 96, 3, padding=1, groups=96), nn.BatchNorm2d(96), nn.SiLU()),
    )
    matrices = seconds(device.place(dense).eval(), (batch, 384, 12, 12), device, _LASTING)
    memory = seconds(device.place(thin).eval(), (batch, 24, 56, 56), device, _LASTING)
    images = batch * ranks.count()
    return Slowness(
        ranks.agreed(matrices) / images / 1.82e-3, ranks.agreed(memory) / images / 0.63e-3
    )


def seconds(
    function: Function, shape: tuple[int, ...], device: Device, lasting: float = 0
) -> float:
    """The typical time of a call without gradients, after a first that warms up."""
    inputs = channels_last(torch.zeros(shape, device=device.torch))
    times: list[float] = []
    with torch.no_grad(), device.precision():
        while sum(times[1:]) <= lasting:
            before = time.perf_counter()
            function(inputs)[0].sum().item()
            times.append(time.perf_counter() - before)
    return statistics.median_low(times[1:])
