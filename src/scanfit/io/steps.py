"""How far apart a scan's voxels are: by its header, or else by a table."""

from dataclasses import replace

import numpy as np

from scanfit.io.geometry import _axes, _placed
from scanfit.io.scan import Scan


def with_spacing(scan: Scan, given: tuple[float, ...]) -> Scan:
    """`given` has one number for all axes, or one for each in the file's order.

    A header's spacing stays, unless the header has only its defaults.
    """
    dims, default = len(scan.shape), scan.grid and not _placed(scan.grid)
    if len(given) not in (1, dims) or (scan.spacing and not (default and set(scan.spacing) == {1})):
        return scan
    given = given * (dims // len(given))
    if scan.grid:
        given = tuple(given[axis] for axis in (_axes(scan.grid.affine)[0] if dims == 3 else (1, 0)))
    return replace(scan, spacing=given)


def voxel_steps(scan: Scan) -> np.ndarray | None:
    """A column for each axis of the scan: one voxel along it, in mm. None without a spacing.

    With a tilted gantry, the columns are not at right angles.
    """
    if scan.spacing is None:
        return None
    if scan.grid and len(scan.shape) == 3:
        order, flipped = _axes(scan.grid.affine)
        steps = scan.grid.affine[:3, order] * np.where(np.isin(order, flipped), -1, 1)
        if np.allclose(np.linalg.norm(steps, axis=0), scan.spacing, atol=1e-5):
            return steps
    return np.diag(scan.spacing)
