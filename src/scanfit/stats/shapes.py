"""The separate objects of a mask, and their sizes in real units."""

import numpy as np

from scanfit.io.annotations.labelmap import bounding_box

#: The length, in points, over which an outline is smoothed. That hides the pixels' staircase.
_SMOOTHING = 2.5
_PAIRS_AT_ONCE = 4_000_000


def units(unit: str, dims: int) -> dict[str, str]:
    """What is measured of a structure, and in which unit, where lengths are in `mm` or `px`."""
    size = "px" if unit == "px" else "mm2" if dims == 2 else "ml"
    return {"size": size, "diameter": unit} | ({"circumference": unit} if dims == 2 else {})


class Objects:
    """Voxels that touch, if only at a corner, are one object. `sizes` counts the voxels of each."""

    def __init__(self, mask: np.ndarray) -> None:
        from scipy.ndimage import find_objects, label

        self.box = bounding_box(mask)
        self.inside = mask[self.box]
        self.labels, count = label(self.inside, np.ones((3,) * mask.ndim))
        self.numbers = self.labels[self.inside]
        self.sizes = np.bincount(self.numbers)[1:]
        self._boxes = find_objects(self.labels) if count else []

    def covered(self, other: np.ndarray) -> np.ndarray:
        """The share of each object that lies in another mask."""
        shared = self.numbers[other[self.box][self.inside]]
        return np.bincount(shared, minlength=len(self.sizes) + 1)[1:] / self.sizes

    def measured(self, steps: np.ndarray | None) -> dict[str, float]:
        """In `units`. A column of `steps` is one voxel along an axis in mm; None is for pixels.

        The size is that of all objects, the diameter the largest that any one has, and the
        circumference that of the largest object.
        """
        dims, size = self.inside.ndim, float(self.sizes.sum())
        if steps is None:
            steps = np.eye(dims)
        else:
            size *= abs(float(np.linalg.det(steps))) / (1000 if dims == 3 else 1)
        found = {"size": size, "diameter": self._largest_diameter(steps)}
        if dims == 2:
            largest = self._object(int(self.sizes.argmax())) if size else None
            found["circumference"] = 0.0 if largest is None else _circumference(largest, steps)
        return found

    def _object(self, at: int) -> np.ndarray:
        return self.labels[self._boxes[at]] == at + 1

    def _largest_diameter(self, steps: np.ndarray) -> float:
        """An object whose box is shorter than the best so far is not looked at."""
        sides = np.reshape([[s.stop - s.start for s in b] for b in self._boxes], (-1, len(steps)))
        bounds, best = np.sqrt((sides @ np.abs(steps.T @ steps) * sides).sum(axis=1)), 0.0
        for at in np.argsort(-bounds).tolist():
            if bounds[at] <= best:
                break
            best = max(best, _diameter(self._object(at), steps))
        return best


def _diameter(inside: np.ndarray, steps: np.ndarray) -> float:
    """Between the middles of the voxels' faces, as in scikit-image."""
    from scipy.spatial import ConvexHull
    from scipy.spatial.distance import cdist

    # A corner of the convex hull is the first or the last of its line, along every axis.
    ends = [
        (inside.argmax(axis), side - 1 - np.flip(inside, axis).argmax(axis))
        for axis, side in enumerate(inside.shape)
    ]
    lines = np.nonzero(inside.any(axis=0))
    points = np.vstack([np.column_stack([end[lines], *lines]) for end in ends[0]])
    for axis, (first, last) in enumerate(ends):
        line = tuple(np.delete(points, axis, axis=1).T)
        points = points[(points[:, axis] == first[line]) | (points[:, axis] == last[line])]
    half = np.eye(inside.ndim) / 2
    faces = np.vstack([points + shift for shift in (*half, *-half)])
    corners = faces[ConvexHull(faces).vertices] @ steps.T
    parts = np.array_split(corners, len(corners) ** 2 // _PAIRS_AT_ONCE + 1)
    return max(float(cdist(part, corners).max()) for part in parts)


def _circumference(inside: np.ndarray, steps: np.ndarray) -> float:
    """The length of the smoothed outer outline. The staircase itself is about 5% too long.

    Smoothing pulls a curve inwards, so what it took away is smoothed too, and added again.
    """
    from scipy.ndimage import gaussian_filter1d
    from skimage.measure import find_contours

    outlines = find_contours(np.pad(inside, 1), 0.5, fully_connected="high")
    points = min(outlines, key=lambda outline: outline[:, 0].min())[1:] @ steps.T
    width = min(_SMOOTHING, len(points) / 16)
    smooth = gaussian_filter1d(points, width, axis=0, mode="wrap")
    smooth += gaussian_filter1d(points - smooth, width, axis=0, mode="wrap")
    return float(np.linalg.norm(smooth - np.roll(smooth, 1, axis=0), axis=1).sum())
