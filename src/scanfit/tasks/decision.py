"""From a classifier's logits to probabilities and decisions."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from scanfit.dataset.target import Target
from scanfit.stats.bootstrap import too_few
from scanfit.stats.calibration import calibrate
from scanfit.stats.classification import ClassOutcomes, rarer_side
from scanfit.stats.thresholds import choose_threshold

if TYPE_CHECKING:
    import torch

#: No probability reaches this threshold.
_NEVER = 2.0


@dataclass(frozen=True)
class Decision:
    """Calibrated logits are `logits * scale + bias`.

    `thresholds` has the positive class's, or one per label, or none for the arg max. A label whose
    threshold is None gets no decision. `cases` and `positives` count the held-out cases that chose
    them.
    """

    scale: tuple[float, ...] = (1.0,)
    bias: tuple[float, ...] = (0.0,)
    rule: str = "youden"
    thresholds: tuple[float | None, ...] = ()
    cases: int = 0
    positives: tuple[int, ...] = ()

    @classmethod
    def fit(
        cls,
        target: Target,
        logits: np.ndarray,
        truth: np.ndarray,
        known: np.ndarray,
        patients: np.ndarray,
        rule: str,
    ) -> "Decision":
        """From held-out cases. Without any, probabilities stay as they are."""
        several, decision = target.kind == "multilabel", cls(rule=rule, cases=len(truth))
        if len(truth):
            matrix, bias = calibrate(logits, truth, several, known)
            scale = tuple(matrix.diagonal().tolist())
            decision = replace(decision, scale=scale, bias=tuple(bias.tolist()))
        if not several and target.kind != "binary":
            return decision
        found, counts = (
            decision.outcomes(target, logits, truth, known),
            rarer_side(truth, known, patients),
        )
        rare = several & (too_few(counts) | (counts < 2))
        thresholds = [
            None
            if rare[c]
            else choose_threshold(truth[known[:, c], c], found.probabilities[known[:, c], c], rule)
            for c in found.scored
        ]
        positives = found.truth[:, found.scored].sum(axis=0).tolist()
        return replace(decision, thresholds=tuple(thresholds), positives=tuple(positives))

    def undecided(self, target: Target) -> list[str]:
        """The findings that are never called, because too few held-out patients had them."""
        return [n for n, cut in zip(target.classes, self.thresholds, strict=False) if cut is None]

    def outcomes(
        self, target: Target, logits: np.ndarray, truth: np.ndarray | None, known: np.ndarray | None
    ) -> ClassOutcomes:
        import torch

        scaled = torch.from_numpy(logits.astype(float) * self.scale + self.bias)
        chances = (scaled.sigmoid() if target.kind == "multilabel" else scaled.softmax(1)).numpy()
        said = self.decide(target, torch.from_numpy(chances)).numpy()
        truth = np.zeros_like(said) if truth is None else truth
        known = np.ones_like(said) if known is None else known
        decided = ~np.isin(target.classes, self.undecided(target))
        return ClassOutcomes(
            target.kind, target.classes, target.positive, truth, chances, said, known, decided
        )

    def decide(self, target: Target, chances: "torch.Tensor") -> "torch.Tensor":
        """Cases × classes, true for what is predicted."""
        import torch

        columns = torch.arange(chances.shape[1])
        if not self.thresholds:
            return columns == chances.argmax(dim=1, keepdim=True)
        cuts = torch.tensor(
            [_NEVER if c is None else c for c in self.thresholds], dtype=chances.dtype
        )
        if target.kind == "multilabel":
            return chances >= cuts
        return (chances[:, target.positive, None] >= cuts) == (columns == target.positive)

    def columns(self, target: Target) -> dict[str, Any]:
        """The thresholds and the findings without one, as a table of predictions has them."""
        titles = [f"threshold_{name}" for name in target.classes]
        titles = ["threshold"] if target.kind == "binary" else titles
        cuts = np.array(self.thresholds, dtype=float)
        columns: dict[str, Any] = dict(zip(titles, cuts, strict=False))
        if undecided := self.undecided(target):
            columns["undecided"] = "|".join(undecided)
        return columns
