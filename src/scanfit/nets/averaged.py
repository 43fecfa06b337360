"""A network together with a running average of its weights."""

import copy

import torch
from torch import Tensor, nn

#: The average lags about one part in this many behind, however long the training is.
_PARTS = 16


class Averaged(nn.Module):
    """Training runs `live` and updates `average`, which does all else.

    Both are in the state, so checkpoints, several processes and recorded steps need no more.
    """

    steps: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.live, self.average = network, copy.deepcopy(network).requires_grad_(False)
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return self.average(inputs)
        with torch.no_grad():
            share = _PARTS / (self.steps + _PARTS)
            for old, new in zip(self.average.parameters(), self.live.parameters(), strict=True):
                old.lerp_(new, share)
            self.steps += 1
        return self.live(inputs)
