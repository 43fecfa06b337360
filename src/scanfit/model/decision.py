"""From a classifier's logits to probabilities and decisions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from scanfit.dataset.target import Target
from scanfit.stats.classification import ClassOutcomes


@dataclass(frozen=True)
class Decision:
    """Calibrated logits are `logits * scale + bias`.

    `thresholds` has the positive class's, or one per label, or none for the arg max. `cases` and
    `positives` count the held-out cases that chose them.
    """

    scale: tuple[float, ...] = (1.0,)
    bias: tuple[float, ...] = (0.0,)
    rule: str = "youden"
    thresholds: tuple[float, ...] = ()
    cases: int = 0
    positives: tuple[int, ...] = ()

    def outcomes(
        self, target: Target, logits: np.ndarray, truth: np.ndarray | None, known: np.ndarray | None
    ) -> ClassOutcomes:
        scaled = torch.from_numpy(logits.astype(float) * self.scale + self.bias)
        chances = (scaled.sigmoid() if target.kind == "multilabel" else scaled.softmax(1)).numpy()
        said = self.decide(target, torch.from_numpy(chances)).numpy()
        truth = np.zeros_like(said) if truth is None else truth
        return ClassOutcomes(target.kind, target.classes, target.positive, truth, chances, said)

    def decide(self, target: Target, chances: torch.Tensor) -> torch.Tensor:
        """Cases × classes, true for what is predicted."""
        columns = torch.arange(chances.shape[1])
        if not self.thresholds:
            return columns == chances.argmax(dim=1, keepdim=True)
        cuts = torch.tensor(self.thresholds, dtype=chances.dtype)
        if target.kind == "multilabel":
            return chances >= cuts
        return (chances[:, target.positive, None] >= cuts) == (columns == target.positive)

    def columns(self, target: Target) -> dict[str, Any]:
        """The thresholds, as a table of predictions has them."""
        titles = [f"threshold_{name}" for name in target.classes]
        titles = ["threshold"] if target.kind == "binary" else titles
        return dict(zip(titles, self.thresholds, strict=False))
