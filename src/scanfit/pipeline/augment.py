"""Random changes to a whole batch on its device, with one resampling."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from scanfit.device import Device
from scanfit.kernels import resample
from scanfit.recipe.recipe import Augment

#: The elastic field is smooth, so it is drawn at this side and enlarged.
_FIELD = 64
#: Resampling blurs noise and fine texture, which later inputs keep. So this share of the images is
#: only mirrored and moved by whole voxels.
_UNBLURRED = 0.25


def augment(
    images: Tensor,
    masks: Tensor | None,
    shape: tuple[int, ...],
    settings: Augment,
    mirror: tuple[int, ...],
    rng: np.random.Generator,
    device: Device,
    spacing: tuple[float, ...] | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The central `shape` of images (values 0 to 1) and their masks, moved alike."""
    count = len(images)
    mirror = mirror if settings.mirror else ()
    moves = settings.degrees or settings.zoom or settings.shift or settings.stretch
    if moves or settings.elastic or mirror or images.shape[2:] != shape:
        theta = _affine(count, images.shape[2:], shape, settings, mirror, rng, spacing)
        grid = _grid(device.tensor(theta), shape)
        if settings.elastic:
            grid = grid + _elastic(count, shape, settings, rng, device)
        images = resample(images, grid)
        if masks is not None:
            masks = resample(masks[:, None].float(), grid, "nearest")
            masks = masks[:, 0]
    return _recoloured(images, settings, rng, device), masks


def _recoloured(
    images: Tensor, settings: Augment, rng: np.random.Generator, device: Device
) -> Tensor:
    def drawn(spread: float, channels: int = 1) -> Tensor:
        draws = rng.uniform(-spread, spread, (len(images), channels, *[1] * (images.ndim - 2)))
        return device.tensor(draws.astype(np.float32))

    if settings.gamma:  # values under black, which standardised scans have, stay as they are
        images = images.clamp(min=0) ** drawn(settings.gamma).exp() + images.clamp(max=0)
    if settings.contrast:
        gain, offset = drawn(settings.contrast), drawn(settings.contrast)
        images = torch.addcmul((offset - gain) / 2, images, 1 + gain)
    if settings.colour:
        images = images * (1 + drawn(settings.colour / 3, images.shape[1]))
        images = images.lerp(images.mean(1, keepdim=True), drawn(settings.colour))
    return images


def _affine(
    count: int,
    source: tuple[int, ...],
    shape: tuple[int, ...],
    settings: Augment,
    mirror: tuple[int, ...],
    rng: np.random.Generator,
    spacing: tuple[float, ...] | None,
) -> np.ndarray:
    """Turns about the centre in millimetres, so that unequal sides and voxels shear nothing."""
    dims, free = len(shape), rng.random((count, 1, 1)) >= _UNBLURRED
    angles = np.triu(rng.uniform(-1, 1, (count, dims, dims)), 1) * np.radians(settings.degrees)
    half = np.tan(free * (angles - angles.swapaxes(1, 2)) / 2)
    matrix = np.linalg.solve(np.eye(dims) - half, np.eye(dims) + half)  # Cayley's rotation
    matrix *= np.divide.outer(spacing, spacing).T if spacing else 1
    matrix *= 1 + free * rng.uniform(-settings.zoom, settings.zoom, (count, 1, 1))
    if settings.stretch:
        matrix *= 1 + free * rng.uniform(-settings.stretch, settings.stretch, (count, 1, dims))
    matrix[:, :, list(mirror)] *= rng.choice([-1, 1], (count, 1, len(mirror)))
    shift = rng.uniform(-settings.shift, settings.shift, (count, dims, 1)) * np.vstack(shape)
    theta = np.concatenate([matrix * shape, 2 * np.where(free, shift, shift.round())], axis=2)
    return (theta / np.array(source)[:, None])[:, ::-1].astype(np.float32)


def _grid(theta: Tensor, shape: tuple[int, ...]) -> Tensor:
    """As `F.affine_grid`, but summed axis by axis, which is several times faster on a CPU."""
    ones = [1] * len(shape)
    grid = theta[:, :, -1].reshape(len(theta), *ones, -1)
    for axis, side in enumerate(shape):
        places = (2 * torch.arange(side, device=theta.device) + 1) / side - 1
        steps = places[:, None] * theta[:, None, :, axis]
        grid = grid + steps.reshape(len(theta), *ones[:axis], side, *ones[axis + 1 :], -1)
    return grid


def _elastic(
    count: int, shape: tuple[int, ...], settings: Augment, rng: np.random.Generator, device: Device
) -> Tensor:
    from scipy.ndimage import gaussian_filter

    dims = len(shape)
    noise = rng.uniform(-1, 1, (count, dims, *[_FIELD] * dims))
    field = gaussian_filter(noise, settings.elastic_sigma * _FIELD, axes=range(2, 2 + dims))
    # Smoothing averages fewer values here than at a side of 512, and so leaves more noise.
    field *= 2 * settings.elastic_alpha * _FIELD / 512
    field[rng.random(count) >= settings.elastic] = 0
    mode = "bilinear" if dims == 2 else "trilinear"
    return F.interpolate(device.tensor(field.astype(np.float32)), shape, mode=mode).movedim(1, -1)
