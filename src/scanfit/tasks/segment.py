"""A label per voxel, learnt from patches with Dice and cross-entropy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from scanfit.dataset.target import Target
from scanfit.pipeline.augment import augment
from scanfit.pipeline.feed import Feed
from scanfit.recipe.recipe import Augment
from scanfit.stats.bootstrap import mean_of_defined, ratio

#: Voxels around a patch, so that turning it brings in anatomy rather than black.
MARGIN = 4


@dataclass(frozen=True)
class Segment:
    """The network chooses one mask value per voxel; Dice is taken over the structures, which may
    each unite several values."""

    feed: Feed
    target: Target
    shape: tuple[int, ...]
    settings: Augment
    mirror: tuple[int, ...]

    def batch(
        self, rows: np.ndarray, rng: np.random.Generator, training: bool
    ) -> tuple[Tensor, Tensor]:
        images, masks = self.feed.patches(rows, self.shape, rng, MARGIN * training)
        if training:
            device = self.feed.device
            images, masks = augment(
                images,
                masks,
                self.shape,
                self.settings,
                self.mirror,
                rng,
                device,
                self.feed.spacing,
            )
        assert masks is not None
        return images, masks.long()

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        logs, targets = outputs.float().flatten(2).log_softmax(dim=1), targets.flatten(1)
        overlap, size = self._overlap(logs.exp(), targets).sum(dim=0)
        return F.nll_loss(logs, targets) + 1 - ((2 * overlap + 1) / (size + 1)).mean()

    def tally(self, outputs: Tensor, targets: Tensor) -> Tensor:
        outputs = outputs.flatten(2)
        return self._overlap((outputs == outputs.amax(1, keepdim=True)).float(), targets.flatten(1))

    def scores(self, tallies: np.ndarray, rows: np.ndarray) -> dict[str, float]:
        overlap, size = tallies.sum(axis=0)
        return {"dice": float(mean_of_defined(ratio(2 * overlap, size)))}

    def _overlap(self, chances: Tensor, targets: Tensor) -> Tensor:
        """Batch × (intersection, summed sizes) × structures."""
        found, truth = self._members @ chances, self._members[:, targets].transpose(0, 1)
        return torch.stack([(found * truth).sum(dim=2), (found + truth).sum(dim=2)], dim=1)

    @cached_property
    def _members(self) -> Tensor:
        """Structures × output channels."""
        members = [
            np.isin(self.target.values, values) for values in self.target.structures.values()
        ]
        return self.feed.device.tensor(np.array(members, dtype=np.float32))
