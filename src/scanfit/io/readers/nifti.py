"""NIfTI, through nibabel: the sform decides where it is set, else the qform."""

from pathlib import Path

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from scanfit.io.geometry import oriented
from scanfit.io.scan import Scan, check_size

_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}


def read_nifti(file: str) -> Scan:
    """Axes after the third become channels."""
    image = nibabel.load(file, mmap=False)
    check_size(image.shape)
    stored = image.dataobj.slope == 1 and image.dataobj.inter == 0
    voxels = np.asarray(image.dataobj, dtype=None if stored else np.float32)
    if voxels.dtype.names:  # RGB
        voxels = structured_to_unstructured(voxels)
    unit = _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)
    sides = (*image.shape, 1, 1)[:3]
    voxels = voxels.reshape((*sides, -1), order="F")
    return oriented(np.moveaxis(voxels, -1, 0), np.diag([unit, unit, unit, 1]) @ image.affine)


def write_nifti(path: Path, mask: np.ndarray, affine: np.ndarray, like: str | None) -> None:
    """With `like`, both of that file's transforms are kept, and none of its free text."""
    image = nibabel.Nifti1Image(mask, affine)
    image.header.set_xyzt_units("mm")
    if like is not None:
        header = nibabel.load(like).header
        image = nibabel.Nifti1Image(mask.reshape(header.get_data_shape()[:3]), None)
        image.header.set_zooms(header.get_zooms()[:3])
        image.header.set_xyzt_units(header.get_xyzt_units()[0])
        image.set_qform(*header.get_qform(coded=True))
        image.set_sform(*header.get_sform(coded=True))
    nibabel.save(image, path)
