"""Batches of cached arrays on the device: whole images, or patches of larger ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from scanfit.data.store import Store
from scanfit.device import Device


def unit(images: Tensor) -> Tensor:
    """Prepared images as float32, with 1 for white."""
    return images / 255 if images.dtype == torch.uint8 else images.float()


@dataclass
class Feed:
    store: Store
    device: Device

    def images(self, rows: np.ndarray) -> Tensor:
        """Images of one shape. They stay on a GPU that has room, and are streamed otherwise."""
        if self._resident is not None:
            return unit(self._resident[self.device.tensor(rows)])
        return unit(self._stacked(rows))

    def patches(
        self, rows: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator, margin: int = 0
    ) -> tuple[Tensor, Tensor | None]:
        """A random patch of each image and of its mask, with `margin` more voxels on each side.

        Half of them are drawn around a structure, however small it is.
        """
        images, masks = [], []
        for row in rows:
            image, *labels = self.store.arrays[row]
            room = np.subtract(image.shape[1:], shape)
            low, high = np.minimum(room, 0), np.maximum(room, 0)
            corner = rng.integers(low, high, endpoint=True)
            if labels and len(labels[1]) and rng.random() < 0.5:
                around = rng.choice(labels[1]) - rng.uniform(0.25, 0.75, len(shape)) * shape
                corner = np.clip(around.astype(int), low, high)
            box = corner - margin, np.add(shape, 2 * margin)
            images.append(cut(image, *box))
            masks += [cut(mask[None], *box)[0] for mask in labels[:1]]
        stacked = self.device.tensor(np.stack(masks)) if masks else None
        return unit(self.device.tensor(np.stack(images))), stacked

    @cached_property
    def _resident(self) -> Tensor | None:
        if not self.device.holds(2 * len(self.store) * self.store.arrays[0][0].nbytes):
            return None
        rows = np.arange(len(self.store))
        return torch.cat(
            [self._stacked(part) for part in np.array_split(rows, len(rows) // 512 + 1)]
        )

    def _stacked(self, rows: np.ndarray) -> Tensor:
        return self.device.tensor(np.stack([self.store.arrays[row][0] for row in rows]))


def cut(image: np.ndarray, corner: np.ndarray, shape: Sequence[int] | np.ndarray) -> np.ndarray:
    """A box from channels × sides, black where it reaches outside."""
    start, stop = np.maximum(corner, 0), np.minimum(corner + shape, image.shape[1:])
    box = np.zeros((len(image), *shape), dtype=image.dtype)
    box[:, *map(slice, start - corner, stop - corner)] = image[:, *map(slice, start, stop)]
    return box
