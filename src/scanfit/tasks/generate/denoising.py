"""The generator's objective: find the clean image in a noisy one."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from scanfit.dataset.mirror import AXES
from scanfit.nets.denoiser import Denoiser, changes_of
from scanfit.pipeline.feed import Feed
from scanfit.recipe.recipe import Augment

#: The mean and the standard deviation of the logarithm of the noise.
_NOISE = -0.1, 1.5
#: The share of images whose labels are hidden, for guidance, and the share that is augmented.
_UNLABELLED, _CHANGED = 0.1, 0.5


@dataclass(frozen=True)
class Denoising:
    """`labels` has the condition of each case.

    The network is told how each image was augmented, and samples are asked for without any change.
    So augmentation delays memorising, but puts no heart on the wrong side. Only flips along the
    axes `mirror` are not told, and so appear in the samples.
    """

    network: Denoiser
    feed: Feed
    labels: np.ndarray
    settings: Augment
    mirror: tuple[int, ...]

    def batch(
        self, rows: np.ndarray, rng: np.random.Generator, training: bool
    ) -> tuple[Tensor, Tensor]:
        from scipy.special import ndtri

        count, tensor = len(rows), self.feed.device.tensor
        images, changes = self.augmented(rows, rng, training)
        labels = self.labels[rows] * (rng.random((count, 1)) >= _UNLABELLED * training)
        # Each batch spans all levels of noise evenly, which steadies its gradient.
        quantiles = (rng.permutation(count) + rng.uniform(0.01, 0.99, count)) / count
        noise = np.exp(_NOISE[0] + _NOISE[1] * ndtri(quantiles))[:, None]
        draws = rng.standard_normal((count, *self.network.gaussian.mean.shape), np.float32)
        parts = noise, draws, np.hstack([labels, changes])
        return self.network.exercise(images, *(tensor(part.astype(np.float32)) for part in parts))

    def augmented(
        self, rows: np.ndarray, rng: np.random.Generator, training: bool = True
    ) -> tuple[Tensor, np.ndarray]:
        """The images, and the numbers that say how each was changed."""
        images, settings, tensor = self.feed.images(rows), self.settings, self.feed.device.tensor
        count, dims = len(rows), images.ndim - 2
        changes = rng.uniform(-1, 1, (count, changes_of(dims))).astype(np.float32)
        if not training or (settings == Augment() and not self.mirror):
            return images, 0 * changes
        flipped = [settings.mirror and axis == AXES[dims]["x"] for axis in range(dims)]
        others = *[2 * settings.shift] * dims, settings.zoom, *[settings.contrast] * 2
        spreads = np.array([*flipped, *others], np.float32)
        changes[:, :dims] = changes[:, :dims] > 0
        changes *= (rng.random((count, 1)) < _CHANGED) & (spreads > 0)
        flips, shifts, rest = np.split(changes * spreads, [dims, 2 * dims], axis=1)
        flips[:, self.mirror] = rng.random((count, len(self.mirror))) < 0.5
        changes[:, self.mirror] = 0
        scales = (1 - 2 * flips) * (1 + rest[:, :1])
        theta = np.dstack([np.eye(dims, dtype=np.float32) * scales[:, None, ::-1], shifts[:, ::-1]])
        grid = F.affine_grid(tensor(theta), list(images.shape), align_corners=False)
        images = F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
        gain, offset = tensor(rest[:, 1:].T.reshape(2, count, 1, *[1] * dims))
        return torch.addcmul((offset - gain) / 2, images, 1 + gain), changes

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.mse_loss(outputs, targets)

    def tally(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().flatten(1).mean(dim=1)

    def scores(self, tallies: np.ndarray, rows: np.ndarray) -> dict[str, float]:
        return {}
