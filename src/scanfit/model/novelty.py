"""Noticing an image that is unlike the training data, such as a knee given to a chest model.

It goes by layout, brightness and texture. It will not notice another disease or scanner.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scanfit.data.geometry import resize

_MOST_IMAGES = 600


@dataclass(frozen=True)
class Novelty:
    """A Gaussian over `_describe`, scaled so that distances above 1 are unusual."""

    mean: np.ndarray
    whitening: np.ndarray

    def distances(self, descriptions: np.ndarray) -> np.ndarray:
        return np.linalg.norm((descriptions - self.mean) @ self.whitening, axis=1)

    def unusual(self, images: Sequence[np.ndarray]) -> np.ndarray:
        return self.distances(np.stack([_describe(image) for image in images])) > 1


def fit_novelty(images: Sequence[np.ndarray]) -> Novelty:
    """The limit lies a little beyond the distances of training images that were held out."""
    chosen = np.random.default_rng(0).permutation(len(images))[:_MOST_IMAGES]
    described = np.stack([_describe(images[index]) for index in chosen])
    whole = _gaussian(described)
    if len(described) < 5:
        return Novelty(whole.mean, whole.whitening * 0)
    fold = np.arange(len(described)) % 5
    held_out = [
        _gaussian(described[fold != at]).distances(described[fold == at]) for at in range(5)
    ]
    limit = np.quantile(np.concatenate(held_out), 0.95) * (1.1 + 4 / len(described))
    return Novelty(whole.mean, (whole.whitening / max(limit, 1e-6)).astype(np.float32))


def _gaussian(described: np.ndarray) -> Novelty:
    mean, spread = described.mean(axis=0), described.std(axis=0) + 0.01
    standard = (described - mean) / spread
    shrinkage = min(1.0, 0.02 + 10 / len(described))
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    return Novelty(mean, axes / np.sqrt(variances + shrinkage) / spread[:, None])


def _describe(image: np.ndarray) -> np.ndarray:
    dims = image.ndim - 1
    side, coarse = (32, 8) if dims == 2 else (16, 4)
    small = resize(image, (side,) * dims) / (255 if image.dtype == np.uint8 else 1)
    grey = small.mean(axis=0)

    def blocks(values: np.ndarray, count: int) -> np.ndarray:
        return (
            values.reshape((count, side // count) * dims).mean(tuple(range(1, 2 * dims, 2))).ravel()
        )

    edges = [np.abs(np.diff(grey, axis=axis, append=grey.take([-1], axis))) for axis in range(dims)]
    texture = [np.log(blocks(edge, coarse // 2) + 0.003) / 4 for edge in edges]
    tones = np.sort(grey.ravel())[grey.size // 10 :: grey.size // 5]
    colour = small.reshape(len(small), -1).mean(axis=1)
    return np.concatenate([blocks(grey, coarse), *texture, tones, colour]).astype(np.float32)
