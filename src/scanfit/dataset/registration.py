"""Laying one sketch over another, to see whether their fine detail agrees.

A transform is three complex numbers (a, b, c). It takes the place z of the first sketch to the
place a·z + b·conj(z) + c of the second, which covers all affine maps.
"""

import numpy as np

from scanfit.dataset.keypoints import blurred, sampled

_TILES = 8


def identities(count: int) -> np.ndarray:
    return np.tile(np.array([1, 0, 0], np.complex64), (count, 1))


def agreement(one: np.ndarray, other: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    """For pairs of sketches, the median correlation of their tiles, after refining `transforms`.

    Frames, lettering and outlines that unrelated images share fill too few tiles to matter.
    """
    one, other = one.astype(np.float32), other.astype(np.float32)
    side = one.shape[1]
    offsets = np.arange(side, dtype=np.float32) - (side - 1) / 2
    places = offsets + 1j * offsets[:, None]
    basis = np.stack([places, places.conj(), np.ones_like(places)])
    step = 2 if side > 40 else 1
    transforms = _refined(blurred(one, 1.0), blurred(other, 1.0), transforms, basis, step)
    moved = sampled(other, np.tensordot(transforms, basis, 1))
    fits = np.sort(_tile_correlations(one, moved).reshape(len(one), -1))
    shared = np.isfinite(fits).sum(axis=1)
    return np.where(shared >= max(9, fits.shape[1] // 4), fits[np.arange(len(one)), shared // 2], 0)


def _tile_correlations(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The correlation of the gradients in each tile, or NaN where a tile is flat.

    The gradients are whitened, so that the texture along an edge counts as much as the edge.
    Different patients share the edges of their bones, but not that texture.
    """
    side = one.shape[1] - 1
    count = min(_TILES, one.shape[1] // 6)
    tiles = np.eye(count, dtype=np.float32)[np.arange(side) * count // side] * count / side

    def mean(values: np.ndarray) -> np.ndarray:
        return tiles.T @ values @ tiles

    (x, y), (u, v) = (
        (each[:, 1:, 1:] - each[:, :-1, :-1], each[:, 1:, :-1] - each[:, :-1, 1:])
        for each in (blurred(one, 0.7), blurred(other, 0.7))
    )
    xx, yy, uu, vv = (mean(each * each) for each in (x, y, u, v))
    textured, gain = np.minimum(xx + yy, uu + vv) > 15**2, (xx + yy) / (uu + vv).clip(min=1)
    ridge = 0.02 * (xx + yy) + 1
    xx, yy, xy = xx + gain * uu + ridge, yy + gain * vv + ridge, mean(x * y) + gain * mean(u * v)
    shared = yy * mean(x * u) + xx * mean(y * v) - xy * mean(x * v + y * u)
    return np.where(textured, np.sqrt(gain) * shared / (xx * yy - xy**2), np.nan)


def _refined(
    one: np.ndarray, other: np.ndarray, transforms: np.ndarray, basis: np.ndarray, step: int
) -> np.ndarray:
    """Lucas and Kanade's method in its inverse compositional form, on every `step`th pixel."""
    inner, before, after = (slice(1 + n, one.shape[1] - 1 + n, step) for n in (0, -1, 1))
    basis = basis[:, inner, inner].reshape(3, -1)
    slope = one[:, inner, after] - one[:, inner, before]
    slope = (slope + 1j * (one[:, after, inner] - one[:, before, inner])) / 2
    slopes = slope.reshape(len(one), 1, -1) * basis.conj()
    jacobian = np.concatenate([slopes.real, slopes.imag], axis=1)
    wanted = one[:, inner, inner].reshape(len(one), -1)
    for _ in range(5):
        moved = sampled(other, transforms @ basis)
        error = moved - wanted
        weighted = jacobian * ((moved != 0) / (1 + (error / 20) ** 2))[:, None]
        hessian = weighted @ jacobian.swapaxes(1, 2) + 1000 * np.eye(6)
        change = -1.5 * np.linalg.solve(hessian, weighted @ error[..., None])[..., 0]
        change = (change[:, :3] + 1j * change[:, 3:] + [1, 0, 0]).astype(np.complex64)
        composed = transforms[:, :1] * change + transforms[:, 1:2] * change[:, [1, 0, 2]].conj()
        composed[:, 2] += transforms[:, 2]
        transforms = composed
    return transforms
