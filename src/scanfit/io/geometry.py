"""Orientation and resampling, for any number of dimensions."""

import itertools

import numpy as np
from PIL import Image

from scanfit.io.scan import Grid, Scan, sides

#: DICOM and ITK point to the left and the back; NIfTI to the right and the front.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def oriented(voxels: np.ndarray, affine: np.ndarray) -> Scan:
    """A scan from channels × i × j × k in a file's order. One slice makes a 2D scan."""
    grid = Grid(voxels.shape[1:], affine)
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    if grid.shape[2] == 1:
        return Scan(voxels[..., 0].swapaxes(1, 2), (float(steps[1]), float(steps[0])), grid)
    order, flipped = _axes(affine)
    voxels = np.flip(voxels, tuple(axis + 1 for axis in flipped))
    spacing = tuple(round(float(steps[axis]), 5) for axis in order)
    return Scan(voxels.transpose(0, *(axis + 1 for axis in order)), spacing, grid)


def on_grid(mask: np.ndarray, grid: Grid) -> np.ndarray:
    """The inverse of `oriented`, for one channel."""
    if mask.ndim == 2:
        return mask.T[..., None]
    order, flipped = _axes(grid.affine)
    return np.flip(mask.transpose(np.argsort(order)), tuple(flipped))


def _axes(affine: np.ndarray) -> tuple[list[int], list[int]]:
    """Which file axis lies nearest to each of R, A and S, and which of them run backwards."""
    from nibabel.orientations import io_orientation

    nearest = io_orientation(affine)
    return np.argsort(nearest[:, 0]).tolist(), np.flatnonzero(nearest[:, 1] < 0).tolist()


def same_grid(one: Scan, other: Scan) -> bool:
    """Whether the corners agree to a tenth of a voxel, in whichever order the files hold them."""
    if one.shape != other.shape:
        return False
    if one.grid is None or other.grid is None or one.spacing is None:
        return True
    gaps = np.linalg.norm(_corners(one.grid)[:, None] - _corners(other.grid), axis=-1)
    gaps = gaps.min(axis=1) if len(one.shape) == 3 else gaps.diagonal()  # slices aren't turned
    return bool(gaps.max() < 0.1 * min(one.spacing))


def _corners(grid: Grid) -> np.ndarray:
    indices = np.array(list(itertools.product(*[(0, side - 1) for side in grid.shape], [1])))
    return (indices @ grid.affine.T)[:, :3]


def describe_grid(scan: Scan) -> str:
    if scan.grid is None:
        return f"{sides(scan.shape)} pixels"
    steps = np.linalg.norm(scan.grid.affine[:3, :3], axis=0)
    origin = ", ".join(f"{value:.6g}" for value in scan.grid.affine[:3, 3])
    axes = (scan.grid.affine[:3, :3] / steps).T.round(3) + 0
    return (
        f"{sides(scan.grid.shape)} voxels of {sides(tuple(steps))} mm, "
        f"origin ({origin}), axes {axes.tolist()}"
    )


def resize(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Linear, antialiased resampling of channels × sides, as float32."""
    if pixels.shape[1:] == shape:
        return pixels.astype(np.float32)
    return np.stack([_resize_channel(channel, shape) for channel in pixels])


def _resize_channel(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if values.ndim == 2:
        picture = Image.fromarray(np.ascontiguousarray(values, dtype=np.float32))
        return np.asarray(picture.resize([*shape[::-1]], Image.Resampling.BILINEAR, reducing_gap=3))
    if abs(values.strides[0]) < abs(values.strides[2]):  # files mostly hold the last axis slowest
        return _resize_channel(values.T, shape[::-1]).T
    slices = np.stack([_resize_channel(plane, shape[1:]) for plane in values])
    columns = _resize_channel(slices.reshape(len(slices), -1), (shape[0], shape[1] * shape[2]))
    return columns.reshape(shape)


def resize_nearest(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    for axis, (old, new) in enumerate(zip(labels.shape, shape, strict=True)):
        if old != new:
            labels = labels.take(((np.arange(new) + 0.5) * old / new).astype(int), axis)
    return labels
