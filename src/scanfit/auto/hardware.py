"""How fast this machine is, measured in a fraction of a second."""

from dataclasses import dataclass

import torch
from torch import nn

from scanfit import ranks
from scanfit.device import Device
from scanfit.learners.timing import call_seconds

#: Seconds for each of the two timings. With fewer, one hiccup can halve the plan.
_LASTING = 0.15


@dataclass(frozen=True)
class Speed:
    """Relative to two AVX2 cores: of matrix products, and of layers that memory holds back."""

    matrices: float = 1.0
    memory: float = 1.0

    def of(self, matrix_share: float) -> float:
        """For a network that spends this share of its time on matrix products there."""
        return 1 / (matrix_share / self.matrices + (1 - matrix_share) / self.memory)


def assumed(device: Device) -> Speed:
    """For plans that must not depend on the clock."""
    return Speed() if device.is_cpu else Speed(50, 20)


def measured(device: Device) -> Speed:
    """Where other programs keep cores busy, fewer threads may be faster, and are then kept."""
    speed, threads = _timed(device), torch.get_num_threads()
    if device.is_cpu and threads > 1 and ranks.count() == 1 and speed.of(0.5) < threads / 4:
        torch.set_num_threads(threads // 2)
        if (fewer := _timed(device)).of(0.5) > 1.3 * speed.of(0.5):
            return fewer
        torch.set_num_threads(threads)
    return speed


def _timed(device: Device) -> Speed:
    batch = 8 if device.is_cpu else 64
    dense = nn.Sequential(nn.Conv2d(384, 1536, 1), nn.Conv2d(1536, 384, 1))
    thin = nn.Sequential(
        *(nn.Conv2d(24, 96, 1), nn.BatchNorm2d(96), nn.SiLU()),
        *(nn.Conv2d(96, 96, 3, padding=1, groups=96), nn.BatchNorm2d(96), nn.SiLU()),
    )
    matrices = call_seconds(device.place(dense).eval(), (batch, 384, 12, 12), device, _LASTING)
    memory = call_seconds(device.place(thin).eval(), (batch, 24, 56, 56), device, _LASTING)
    images = batch * ranks.count()
    return Speed(1.82e-3 * images / matrices, 0.63e-3 * images / memory)
