"""Batches of cached arrays on the device: whole images, or patches of larger ones.

The arrays stay on a GPU that has room for them. Otherwise each batch is streamed to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scanfit.device import Device
from scanfit.pipeline.augment import augment
from scanfit.store import Store

_IMAGE, _MASK = 0, 1


def unit(images: Tensor) -> Tensor:
    """Prepared images as float32, with 1 for white."""
    return images / 255 if images.dtype == torch.uint8 else images.float()


@dataclass
class Feed:
    """`spacing` is that of a typical prepared image. `pseudo_labels` has, by row, the mask and the
    landmarks that a model gave to an unlabelled scan."""

    store: Store
    device: Device
    spacing: tuple[float, ...] | None = None
    pseudo_labels: dict[int, list[np.ndarray]] = field(default_factory=dict, init=False)
    _moved: dict[tuple[int, int], Tensor] = field(default_factory=dict, init=False)

    def images(self, rows: np.ndarray) -> Tensor:
        """Images of one shape."""
        if self._resident:
            return unit(self._all_images[self.device.tensor(rows)])
        return unit(self._stacked(rows))

    def patches(
        self, rows: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator, margin: int = 0
    ) -> tuple[Tensor, Tensor | None]:
        """A random patch of each image and of its mask, with `margin` more voxels on each side."""
        corners = np.array([self._corner(row, shape, rng) for row in rows]) - margin
        boxes = rows, corners, [side + 2 * margin for side in shape]
        has_masks = len(self.store.arrays[0]) > _MASK
        return unit(self.boxes(*boxes)), self.boxes(*boxes, _MASK) if has_masks else None

    def augmented(self, *arguments: Any, flat: int | None = None) -> tuple[Tensor, Tensor | None]:
        """`augment`, on this device and at this spacing, or within slices along the axis `flat`."""
        spacing = self.spacing and tuple(mm for at, mm in enumerate(self.spacing) if at != flat)
        return partial(augment, device=self.device, spacing=spacing)(*arguments)

    def arrays(self, row: int) -> list[np.ndarray]:
        own = self.store.arrays[row]
        return [own[_IMAGE], *self.pseudo_labels[row]] if row in self.pseudo_labels else own

    def set_pseudo_labels(self, pseudo_labels: dict[int, list[np.ndarray]]) -> None:
        for row in self.pseudo_labels:
            self._moved.pop((row, _MASK), None)
        self.pseudo_labels = pseudo_labels

    def boxes(
        self, rows: np.ndarray, corners: np.ndarray, shape: Sequence[int], part: int = _IMAGE
    ) -> Tensor:
        """A box of each row's image or mask, with zeros where it reaches outside."""
        arrays: list[Any] = [self._array(row, part) for row in rows.tolist()]
        first, dims = arrays[0], len(shape)
        size = len(rows), *first.shape[:-dims], *shape
        boxes: Any = first.new_zeros(size) if self._resident else np.zeros(size, first.dtype)
        sides = np.array([array.shape[-dims:] for array in arrays])
        start, stop = corners.clip(0, sides), (corners + shape).clip(0, sides)
        limits = np.stack([start, stop, start - corners, stop - corners], axis=1).tolist()
        for at, (array, limit) in enumerate(zip(arrays, limits, strict=True)):
            boxes[at, ..., *map(slice, *limit[2:])] = array[..., *map(slice, *limit[:2])]
        return boxes if self._resident else self.device.tensor(boxes)

    def _corner(self, row: int, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Half of the patches are drawn around a structure, however small it is."""
        image, *labels = self.arrays(row)
        room = np.subtract(image.shape[1:], shape)
        low, high = np.minimum(room, 0), np.maximum(room, 0)
        corner = rng.integers(low, high, endpoint=True)
        if labels and len(landmarks := labels[1]) and rng.random() < 0.5:
            around = rng.choice(landmarks) - rng.uniform(0.25, 0.75, len(shape)) * shape
            return np.clip(around.astype(int), low, high)
        return corner

    @cached_property
    def _resident(self) -> bool:
        return self.device.holds(sum(a.nbytes for arrays in self.store.arrays for a in arrays))

    def _array(self, row: int, part: int) -> Tensor | np.ndarray:
        """A scan that stays on the device is moved there when it is first used."""
        if self._resident and (row, part) not in self._moved:
            self._moved[row, part] = self.device.tensor(self.arrays(row)[part])
        return self._moved.get((row, part), self.arrays(row)[part])

    @cached_property
    def _all_images(self) -> Tensor:
        """Filled part by part, because joining the parts would take twice the memory."""
        rows = np.arange(len(self.store))
        first = self._stacked(rows[:1])
        images = first.new_empty(len(rows), *first.shape[1:])
        for start in rows[::512].tolist():
            images[start : start + 512] = self._stacked(rows[start : start + 512])
        return images

    def _stacked(self, rows: np.ndarray) -> Tensor:
        return self.device.tensor(np.stack([self.store.arrays[row][_IMAGE] for row in rows]))
