"""NIfTI, Analyze and MGZ, through nibabel: the sform decides where it is set, else the qform."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.affines import from_matvec
from numpy.lib.recfunctions import structured_to_unstructured

from scanfit.io.geometry import oriented
from scanfit.io.readers import companion
from scanfit.io.readers.claims import check_claim
from scanfit.io.scan import Scan

_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}


def read_nifti(file: str) -> Scan:
    """Axes after the third become channels."""
    image = _load(file)
    check_claim(file, image.shape, image.get_data_dtype().itemsize)
    stored = image.dataobj.slope == 1 and image.dataobj.inter == 0
    voxels = np.asarray(image.dataobj, dtype=None if stored else np.float32)
    if voxels.dtype.names:  # RGB
        voxels = structured_to_unstructured(voxels)
    header, unit, guessed = image.header, 1.0, isinstance(image, nibabel.AnalyzeImage)
    if isinstance(header, nibabel.Nifti1Header):
        unit = _MILLIMETRES.get(header.get_xyzt_units()[0], 1.0)
        guessed = not (header["sform_code"] or header["qform_code"])
    sides = (*map(int, image.shape), 1, 1)[:3]
    voxels = np.moveaxis(voxels.reshape((*sides, -1), order="F"), -1, 0)
    return oriented(voxels, np.diag([unit, unit, unit, 1]) @ image.affine, guessed=guessed)


def _load(file: str) -> Any:
    """nibabel finds a pair's voxels only if both files are compressed or neither is."""
    image: Any = nibabel.load(file, mmap=False)
    if (voxels := companion(file)) and str(voxels) != image.file_map["image"].filename:
        image.file_map["image"].filename = str(voxels)
        return image.from_file_map(image.file_map, mmap=False)
    return image


def write_nifti(path: Path, mask: np.ndarray, affine: np.ndarray, like: str | None) -> None:
    """With `like`, both of that file's transforms are kept, and none of its free text."""
    header = nibabel.load(like).header if like else None
    if isinstance(header, nibabel.Nifti1Header):
        image = nibabel.Nifti1Image(mask.reshape(header.get_data_shape()[:3]), None)
        image.header.set_zooms(header.get_zooms()[:3])
        image.header.set_xyzt_units(header.get_xyzt_units()[0])
        image.set_qform(*header.get_qform(coded=True))
        image.set_sform(*header.get_sform(coded=True))
    else:
        image = nibabel.Nifti1Image(*_rectangular(mask, affine))
        image.header.set_xyzt_units("mm")
    nibabel.save(image, path)


def _rectangular(mask: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mask on a grid with right angles, as ITK opens no other NIfTI file.

    The slices of a tilted gantry are shifted within their planes, by whole voxels.
    """
    axes, steps = np.linalg.qr(affine[:3, :3])
    drift = steps[:2, 2] / steps.diagonal()[:2]
    shifts = np.outer(np.arange(mask.shape[2]), drift).round().astype(int)
    first = shifts.min(axis=0)
    wide = np.zeros((*(mask.shape[:2] + np.ptp(shifts, axis=0)), mask.shape[2]), mask.dtype)
    for k, (i, j) in enumerate(shifts - first):
        wide[i : i + mask.shape[0], j : j + mask.shape[1], k] = mask[..., k]
    axes = axes * steps.diagonal()
    return wide, from_matvec(axes, affine[:3, 3] + axes[:, :2] @ first)
