"""One class per image, or any number of labels."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from scanfit.stats.calibration import calibrate, log_losses
from scanfit.tasks.decision import Decision
from scanfit.tasks.mirror import safe_for_classes
from scanfit.tasks.task import PerImage

if TYPE_CHECKING:
    from torch import Tensor

    from scanfit.dataset.study import Study
    from scanfit.model.model import Model
    from scanfit.nets.ridge import Probe
    from scanfit.nets.spec import NetSpec
    from scanfit.recipe.recipe import Recipe
    from scanfit.stats.classification import ClassOutcomes
    from scanfit.stats.summary import Outcomes
    from scanfit.store import Store

_TEMPERATURES = 2 ** np.arange(-2, 3.5, 0.5)


class Classify(PerImage):
    name = "classify"
    kinds = ("binary", "multiclass", "ordinal", "multilabel")
    uses = ("threshold", "positive", "balance", "single_output", "hidden", "hidden_relu", "crop")

    @property
    def several(self) -> bool:
        """Whether an image may have any number of labels."""
        return self.target.kind == "multilabel"

    @property
    def ignored(self) -> frozenset[str]:
        if self.target.kind == "binary":
            return super().ignored
        return super().ignored | {"single_output", *["threshold"] * (not self.several)}

    def mirror_axes(self, study: Study) -> tuple[int, ...]:
        return safe_for_classes(study, study.truth, self.several)

    def epoch(
        self, study: Study, store: Store, spec: NetSpec, recipe: Recipe
    ) -> tuple[np.ndarray, np.ndarray | None]:
        rows = study.splits.rows("train")
        if not recipe.balance:
            return rows, None
        sites = study.dealer.sites[rows]
        return rows, sampling_chances(study.truth[rows], sites, recipe.balance, study.known[rows])

    def targets(self, study: Study, rows: np.ndarray) -> np.ndarray:
        """A finding that is not known has the target -1, and adds nothing to the loss."""
        return np.where(study.known[rows], study.truth[rows], -1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        from torch.nn import functional as F

        if not self.several:
            return F.cross_entropy(outputs, targets)
        known = (targets >= 0).float()
        total = F.binary_cross_entropy_with_logits(outputs, targets * known, known, reduction="sum")
        return total / known.sum().clamp(min=1)

    def losses(self, study: Study, rows: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """The log loss at the best temperature, so that overconfidence is not punished."""
        labels = study.truth[rows], self.several, study.known[rows]
        best = min((log_losses(outputs / t, *labels) for t in _TEMPERATURES), key=np.sum)
        return best / (self.outputs if self.several else 1)

    def fit_head(
        self, features: np.ndarray, widths: list[int], study: Study, rows: np.ndarray
    ) -> Probe:
        from scanfit.nets.ridge import Probe, fit_ridge

        known, several = study.known[rows], self.several
        truth = study.truth[rows] & known
        count, recorded = truth.sum(axis=0), known.sum(axis=0)
        prior = count / recorded.clip(min=1)
        ridge = fit_ridge(features, widths, truth - prior, study.groups[rows], known)
        # Near the prior, this slope turns a change of probability into one of the logit.
        slope = 1 / (prior * (1 - prior)).clip(min=0.01)
        slope = slope if several else slope.min() / 2
        rare = np.log((count + 0.5) / (recorded - count + 0.5 if several else len(rows)))
        scores, mix = ridge.held_out * slope + rare, not several and 2 < self.outputs <= 20
        matrix, bias = calibrate(scores, truth, several, known, mix=mix)
        offset = (ridge.bias * slope + rare) @ matrix + bias
        return Probe(ridge.weight * slope @ matrix, offset, scores @ matrix + bias)

    def decide(
        self, study: Study, rows: np.ndarray, outputs: np.ndarray | None, rule: str | None
    ) -> Decision:
        """Youden's index weighs a missed case of a rare finding as much as hundreds of false
        alarms. So for multi-label data, the default rule calls each finding as often as it occurs.
        """
        assert outputs is not None
        rule = rule or ("prevalence" if self.several else "youden")
        held_out = study.truth[rows], study.known[rows], study.survey.patients[rows]
        return Decision.fit(self.target, outputs, *held_out, rule)

    def outcomes(
        self, decision: Decision, outputs: np.ndarray, study: Study, rows: np.ndarray
    ) -> ClassOutcomes:
        return decision.outcomes(self.target, outputs, study.truth[rows], study.known[rows])

    def pooled(
        self,
        model: Model,
        study: Study,
        folds: list[np.ndarray],
        outcomes: list[Outcomes],
        outputs: list[Any],
        rule: str | None,
    ) -> tuple[Decision, Outcomes]:
        """A fold's own validation split is too small to decide on the findings that the ensemble
        does. So each fold's findings get the calibration and thresholds that the others give."""
        decision, joined = super().pooled(model, study, folds, outcomes, outputs, rule)
        if not self.several:
            return decision, joined
        rows, logits, parts = np.concatenate(folds), np.vstack(outputs), []
        undecided = np.isin(self.target.classes, decision.undecided(self.target))
        for own in (np.isin(rows, fold) for fold in folds):
            others = self.decide(study, rows[~own], logits[~own], rule)
            found = self.outcomes(others, logits[own], study, rows[own])
            parts.append(replace(found, decided=found.decided & ~undecided))
        return decision, parts[0].joined(parts[1:])


def sampling_chances(
    truth: np.ndarray, sites: np.ndarray, balance: float, known: np.ndarray | bool = True
) -> np.ndarray:
    """At `balance` 1, each site is drawn equally often, and within it each class.

    A case of which nothing is known is never drawn.
    """
    chances, labelled = np.zeros(len(truth)), np.broadcast_to(known, truth.shape).any(axis=1)
    for site in np.unique(sites[labelled]):
        here = (truth & known)[rows := labelled & (sites == site)]
        here = np.column_stack([here, ~here.any(axis=1)])
        rarest = 1 / np.where(here, here.sum(axis=0), np.inf).min(axis=1)
        chances[rows] = (rarest / rarest.sum()) ** balance
    return chances / chances.sum()
