"""Drawing augmented patches with their masks, for a network of any kind."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from scanfit.nets.spec import NetSpec
from scanfit.pipeline.feed import Feed, unit
from scanfit.recipe.recipe import Augment

#: Voxels around a patch, so that turning it brings in anatomy rather than black.
MARGIN = 4
#: In a plane, where the margin costs little and the turns are large, it is this share of the side.
_PLANE_MARGIN = 0.35
#: The share of a pyramid's patches that lie on a structure.
_ON_STRUCTURE = 0.75


@dataclass(frozen=True)
class Sampler:
    feed: Feed
    spec: NetSpec
    settings: Augment
    mirror: tuple[int, ...]

    def patches(
        self, rows: np.ndarray, rng: np.random.Generator, training: bool
    ) -> tuple[Tensor, Tensor]:
        if self.spec.is_pyramid:
            return self._in_plane(rows, rng, training)
        images, masks = self.feed.patches(rows, self.spec.shape, rng, MARGIN * training)
        if training:
            changes = self.spec.shape, self.settings, self.mirror, rng
            images, masks = self.feed.augmented(images, masks, *changes)
        assert masks is not None
        return images, masks

    def _in_plane(
        self, rows: np.ndarray, rng: np.random.Generator, training: bool
    ) -> tuple[Tensor, Tensor]:
        """A slab of a volume is augmented as a picture whose channels are its slices."""
        spec, feed, axis = self.spec, self.feed, self.spec.slice_axis
        shape, flat = np.array(spec.shape), np.arange(spec.dims) == axis
        is_part = (np.array(feed.store.arrays[rows[0]][0].shape[1:]) > shape)[~flat].any()
        margin = (shape * _PLANE_MARGIN * training * is_part * ~flat).astype(int)
        corners = np.array([self._corner(row, rng) for row in rows.tolist()]) - margin
        sides, context = shape + 2 * margin, spec.context * flat
        images = unit(feed.boxes(rows, corners, sides.tolist()))
        masks = feed.boxes(rows, corners + context, (sides - 2 * context).tolist(), part=1)
        if not training:
            return images, masks
        mirror = [at - (axis is not None and at > axis) for at in self.mirror if at != axis]
        changes = spec.plane, self.settings, tuple(mirror), rng
        if axis is not None:
            images = images.flip(2 + axis) if axis in self.mirror and rng.random() < 0.5 else images
            images, masks = images.movedim(2 + axis, 2).flatten(1, 2), masks.squeeze(1 + axis)
        images, moved = feed.augmented(images, masks, *changes, flat=axis)
        assert moved is not None
        if axis is None:
            return images, moved
        return images.unflatten(1, (spec.channels, -1)).movedim(2, 2 + axis), moved.unsqueeze(
            1 + axis
        )

    def _corner(self, row: int, rng: np.random.Generator) -> np.ndarray:
        """Slices are drawn evenly from those with structures and a few beyond, as the slices where
        a structure ends are the hard ones."""
        image, _, landmarks = self.feed.arrays(row)
        spec, sides, shape = self.spec, np.array(image.shape[1:]), np.array(self.spec.shape)
        low, high = np.minimum(sides - shape, 0), np.maximum(sides - shape, 0)
        corner, axis = rng.integers(low, high, endpoint=True), spec.slice_axis
        if on_structure := len(landmarks) and rng.random() < _ON_STRUCTURE:
            around = rng.choice(landmarks) - rng.uniform(0.3, 0.7, len(shape)) * shape
            corner = np.clip(around.astype(int), low, high)
        if axis is not None:
            first, last = 0, sides[axis] - 1
            if on_structure:
                ends = np.sort(rng.choice(landmarks, 30)[:, axis])[[0, -1]]
                beyond = 1 + (ends[1] - ends[0]) // 5
                first, last = max(first, ends[0] - beyond), min(last, ends[1] + beyond)
            corner[axis] = rng.integers(first, last, endpoint=True) - spec.context
        return corner

    def pasted(
        self, images: Tensor, masks: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """The two halves of a batch swap a box, each patch with its partner (Bai et al. 2023)."""
        half, sides = len(images) // 2, np.array(masks.shape[1:])
        inside = np.zeros((half, *sides), bool)
        for own in inside:
            size = np.ceil(sides * rng.uniform(0.4, 0.8, len(sides))).astype(int)
            corner = rng.integers(sides - size, endpoint=True)
            own[*map(slice, corner, corner + size)] = True
        box = self.feed.device.tensor(np.concatenate([inside, inside]))
        swapped = torch.where(box[:, None], images.roll(half, 0), images)
        return swapped, torch.where(box, masks.roll(half, 0), masks)
