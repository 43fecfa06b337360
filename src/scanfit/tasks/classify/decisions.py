"""From a classifier's logits to probabilities and decisions."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from scanfit.dataset.target import Target
from scanfit.stats.bootstrap import too_few
from scanfit.stats.calibration import calibrate
from scanfit.stats.thresholds import choose_threshold
from scanfit.tasks.classify.outcomes import ClassOutcomes, rarer_side
from scanfit.tasks.decision import Decision

if TYPE_CHECKING:
    from torch import Tensor

#: No probability reaches this threshold.
_NEVER = 2.0


def fit_decision(
    target: Target,
    logits: np.ndarray,
    truth: np.ndarray,
    known: np.ndarray,
    patients: np.ndarray,
    rule: str,
) -> Decision:
    """From held-out cases. Without any, probabilities stay as they are."""
    several, decision = target.kind == "multilabel", Decision(rule=rule, cases=len(truth))
    if len(truth):
        matrix, bias = calibrate(logits, truth, several, known)
        scale = tuple(matrix.diagonal().tolist())
        decision = replace(decision, scale=scale, bias=tuple(bias.tolist()))
    if not several and target.kind != "binary":
        return decision
    found, counts = (
        decided(decision, target, logits, truth, known),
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


def undecided(decision: Decision, target: Target) -> list[str]:
    """The findings that are never called, because too few held-out patients had them."""
    return [n for n, cut in zip(target.classes, decision.thresholds, strict=False) if cut is None]


def decided(
    decision: Decision, target: Target, logits: np.ndarray, truth: np.ndarray, known: np.ndarray
) -> ClassOutcomes:
    import torch

    chances, said = (x.numpy() for x in decode(decision, target, torch.from_numpy(logits).double()))
    cells = truth, chances, said, known, ~np.isin(target.classes, undecided(decision, target))
    return ClassOutcomes(target.kind, target.classes, target.positive, *cells)


def decode(decision: Decision, target: Target, logits: "Tensor") -> tuple["Tensor", "Tensor"]:
    """The probabilities, and which classes are predicted. Both are cases × classes."""
    import torch

    logits = logits * logits.new_tensor(decision.scale) + logits.new_tensor(decision.bias)
    cuts = logits.new_tensor([_NEVER if cut is None else cut for cut in decision.thresholds])
    if target.kind == "multilabel":
        return (chances := logits.sigmoid()), chances >= (cuts if decision.thresholds else 0.5)
    chances, columns = logits.softmax(dim=1), torch.arange(logits.shape[1])
    if not decision.thresholds:
        return chances, columns == chances.argmax(dim=1, keepdim=True)
    return chances, (chances[:, target.positive, None] >= cuts) == (columns == target.positive)
