"""A label per voxel, learnt from patches with Dice and cross-entropy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from scanfit.dataset.target import IGNORED_CHANNEL, Target
from scanfit.pipeline.feed import Feed
from scanfit.stats.bootstrap import mean_of_defined, ratio
from scanfit.tasks.segment.sampling import Sampler

#: The share of the batches in which labelled and unlabelled patches are pasted into each other.
_PASTED = 0.5
#: A target is its site's number times this, plus its channel.
_SITE = IGNORED_CHANNEL + 1


@dataclass(frozen=True)
class MaskPatches:
    """The network chooses one mask value per voxel; Dice is taken over the structures, which may
    each unite several values.

    Where a site doesn't mark a structure, the values that it can't tell apart count as one (a
    marginal loss). A case's targets then also carry the number of its site.
    """

    sampler: Sampler
    target: Target

    @property
    def feed(self) -> Feed:
        return self.sampler.feed

    def batch(
        self, rows: np.ndarray, rng: np.random.Generator, training: bool
    ) -> tuple[Tensor, Tensor]:
        """Where unlabelled scans have pseudo-labels, half of a training batch comes from those."""
        if mixes := training and bool(self.feed.pseudo_labels):
            half = (len(rows) + 1) // 2
            rows = np.append(rows[:half], rng.choice(sorted(self.feed.pseudo_labels), half))
        images, masks = self.sampler.patches(rows, rng, training)
        targets = self._targets(masks.long(), rows)
        return (
            self.sampler.pasted(images, targets, rng)
            if mixes and rng.random() < _PASTED
            else (images, targets)
        )

    def _targets(self, masks: Tensor, rows: np.ndarray) -> Tensor:
        if not self._partial:
            return masks
        sites = [self._sites.index(tuple(self.feed.store.facts[row]["unknown"])) for row in rows]
        offsets = _SITE * np.reshape(sites, (-1, *[1] * (masks.ndim - 1)))
        return masks + self.feed.device.tensor(offsets)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        logs, targets = outputs.float().flatten(2).log_softmax(dim=1), targets.flatten(1)
        counts = self._overlap(logs.exp(), targets)
        # Pictures count alike, as in their figures. Patches of volumes are often empty, and pooled.
        overlap, size = counts.unbind(1) if self._by_picture else counts.sum(dim=0)
        entropy = self._marginal(logs, targets) if self._partial else F.nll_loss(logs, targets)
        return entropy + 1 - ((2 * overlap + 1) / (size + 1)).mean()

    def _marginal(self, logs: Tensor, targets: Tensor) -> Tensor:
        """The cross-entropy of all channels that agree with a voxel's label, taken together."""
        total = logs.transpose(1, 2).masked_fill(self._ruled_out[targets], -torch.inf).logsumexp(2)
        labelled = targets % _SITE != IGNORED_CHANNEL
        return -(total * labelled).sum() / labelled.sum().clamp(min=1)

    def tally(self, outputs: Tensor, targets: Tensor) -> Tensor:
        outputs = outputs.flatten(2)
        return self._overlap((outputs == outputs.amax(1, keepdim=True)).float(), targets.flatten(1))

    def scores(self, tallies: np.ndarray, rows: np.ndarray) -> dict[str, float]:
        overlap, size = tallies.sum(axis=0)
        return {"dice": float(mean_of_defined(ratio(2 * overlap, size)))}

    def _overlap(self, chances: Tensor, targets: Tensor) -> Tensor:
        """Batch × (intersection, summed sizes) × structures."""
        found, truth = self._members @ chances, self._truth[:, targets].transpose(0, 1)
        if self._partial:
            found = found * self._known[:, targets].transpose(0, 1)
        return torch.stack([(found * truth).sum(dim=2), (found + truth).sum(dim=2)], dim=1)

    @property
    def _by_picture(self) -> bool:
        return self.sampler.spec.is_pyramid and self.sampler.spec.dims == 2

    @cached_property
    def _sites(self) -> list[tuple[str, ...]]:
        """For each kind of site, the structures that are unknown there."""
        return sorted({tuple(facts.get("unknown", ())) for facts in self.feed.store.facts})

    @cached_property
    def _partial(self) -> bool:
        ignores = any(facts.get("ignores") for facts in self.feed.store.facts)
        return ignores or any(self._sites) or bool(self.feed.pseudo_labels)

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """Structures × targets: which structures a target is part of, and which it tells of."""
        members = np.zeros((len(self.target.classes), _SITE), bool)
        for own, values in zip(members, self.target.structures.values(), strict=True):
            own[: self.target.outputs] = np.isin(self.target.values, values)
        marked = [[name not in site for site in self._sites] for name in self.target.classes]
        known = np.repeat(marked, _SITE, axis=1)
        known[:, IGNORED_CHANNEL::_SITE] = False
        return np.tile(members, len(self._sites)), known

    @cached_property
    def _members(self) -> Tensor:
        """Structures × output channels."""
        return self.feed.device.tensor(self._tables[0][:, : self.target.outputs].astype(np.float32))

    @cached_property
    def _truth(self) -> Tensor:
        return self.feed.device.tensor(np.logical_and(*self._tables).astype(np.float32))

    @cached_property
    def _known(self) -> Tensor:
        return self.feed.device.tensor(self._tables[1].astype(np.float32))

    @cached_property
    def _ruled_out(self) -> Tensor:
        """Targets × output channels. A site that marks everything tells all channels apart."""
        members, known = self._tables
        differ = members[:, :, None] != members[:, None, : self.target.outputs]
        other = np.arange(known.shape[1])[:, None] % _SITE != np.arange(self.target.outputs)
        by_name = (differ & known[:, :, None]).any(axis=0)
        return self.feed.device.tensor(np.where(known.T.all(1, keepdims=True), other, by_name))
