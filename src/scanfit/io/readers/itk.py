"""NRRD and MetaImage, through SimpleITK."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from scanfit.io.geometry import LPS_TO_RAS, oriented
from scanfit.io.readers.claims import check_claim
from scanfit.io.scan import Scan


def read_itk(file: str) -> Scan:
    """Vector components and a fourth axis become channels."""
    reader = _header(file)
    size = reader.GetSize()
    one = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    check_claim(file, (*size, reader.GetNumberOfComponents()), one)
    voxels = sitk.GetArrayFromImage(reader.Execute())
    if reader.GetNumberOfComponents() > 1:
        voxels = np.moveaxis(voxels, -1, 0)
    voxels = voxels.reshape(-1, *(*size, 1)[2::-1]).transpose(0, 3, 2, 1)
    return oriented(voxels, _affine(reader))


def write_itk(path: Path, mask: np.ndarray, like: str) -> None:
    direction, spacing, origin = _geometry(_header(like))
    image = sitk.GetImageFromArray(mask.reshape(mask.shape[: len(origin)]).T)
    image.SetDirection(direction.ravel().tolist())
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    sitk.WriteImage(image, str(path), useCompression=True)


def flat_affine(file: str) -> np.ndarray:
    """Where ITK, and so 3D Slicer and ITK-SNAP, put a picture that has no place in the patient."""
    return _affine(_header(file))


def _affine(reader: sitk.ImageFileReader) -> np.ndarray:
    direction, spacing, origin = _geometry(reader)
    affine = np.eye(4)
    affine[: len(origin), : len(origin)] = direction * spacing
    affine[: len(origin), 3] = origin
    return LPS_TO_RAS @ affine


def _header(file: str) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(file)
    reader.ReadImageInformation()
    return reader


def _geometry(reader: sitk.ImageFileReader) -> tuple[np.ndarray, list[float], list[float]]:
    """Direction, spacing and origin of the spatial axes."""
    direction = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1))
    return direction[:3, :3], reader.GetSpacing()[:3], reader.GetOrigin()[:3]
