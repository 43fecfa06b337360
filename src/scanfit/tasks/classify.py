"""One class per image, or any number of labels."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from scanfit.dataset.target import Target
from scanfit.nets.classifier import resized, two_columns
from scanfit.pipeline.augment import augment
from scanfit.pipeline.feed import Feed
from scanfit.recipe.recipe import Augment
from scanfit.stats.calibration import probabilities
from scanfit.stats.classification import ClassOutcomes


@dataclass(frozen=True)
class Classify:
    """With `features`, a frozen trunk's output for each case, only the head is trained.

    A finding that is not `known` has the target -1, and adds nothing to the loss.
    """

    feed: Feed
    target: Target
    truth: np.ndarray
    known: np.ndarray
    shape: tuple[int, ...]
    settings: Augment
    mirror: tuple[int, ...]
    features: np.ndarray | None = None

    def batch(
        self, rows: np.ndarray, rng: np.random.Generator, training: bool
    ) -> tuple[Tensor, Tensor]:
        device = self.feed.device
        targets = device.tensor(np.where(self.known[rows], self.truth[rows], -1).astype(np.float32))
        if self.features is not None:
            return device.tensor(self.features[rows]), targets
        images = self.feed.images(rows)
        if images.shape[-1] > self.shape[-1]:  # augment at whichever size is smaller
            images = resized(images, self.shape)
        if training:
            images, _ = augment(
                images,
                None,
                images.shape[2:],
                self.settings,
                self.mirror,
                rng,
                device,
                self.feed.spacing,
            )
        return images, targets

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.target.kind == "multilabel":
            known = (targets >= 0).float()
            total = F.binary_cross_entropy_with_logits(
                outputs.float(), targets * known, known, reduction="sum"
            )
            return total / known.sum().clamp(min=1)
        return F.cross_entropy(self.tally(outputs, targets), targets)

    def tally(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return two_columns(outputs.float(), targets.shape[1])

    def scores(self, tallies: np.ndarray, rows: np.ndarray) -> dict[str, float]:
        target, chances = self.target, probabilities(tallies, self.target.kind == "multilabel")
        cells = self.truth[rows], chances, chances > 0.5, self.known[rows]
        outcomes = ClassOutcomes(target.kind, target.classes, target.positive, *cells)
        outcomes = outcomes.without_rare(rows)
        return {"auc": float(outcomes.measure_headline(np.ones((1, len(rows))))["auc"][0])}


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
