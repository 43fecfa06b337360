"""What the one training loop needs from a task."""

from typing import Protocol

import numpy as np
from torch import Tensor


class Task(Protocol):
    def batch(
        self, rows: np.ndarray, rng: np.random.Generator, training: bool
    ) -> tuple[Tensor, Tensor]:
        """Inputs and targets on the device. All that is random must come from `rng`."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean over the batch."""

    def tally(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One small row per case, for `scores`."""

    def scores(self, tallies: np.ndarray, rows: np.ndarray) -> dict[str, float]:
        """The figures of a validation pass, for the history."""
