"""Decoding: any supported file becomes a `Scan`. Each library is imported on first use."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from scanfit.errors import ScanfitError
from scanfit.io.geometry import describe_grid, same_grid
from scanfit.io.scan import Scan, Source

PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".pgm", ".jp2")
NIFTI = (".nii", ".nii.gz")
ITK = (".nrrd", ".nhdr", ".mha", ".mhd")
DICOM = (".dcm", ".dicom", ".ima")


def read_image(source: Source) -> Scan:
    """Raises a `ScanfitError` that names the file unless it holds a usable image."""
    scan = read_scan(source, labels=False)
    pixels = scan.pixels
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise ScanfitError(f"{source.name}: holds NaN or infinite values")
    if source.array is None and pixels.min() == pixels.max():
        raise ScanfitError(f"{source.name}: every pixel is {pixels.flat[0]}")
    return scan


def stored_in(source: Source) -> list[str]:
    """The source's files, with those in which detached headers keep their voxels."""
    files = list(source.files)
    for header in (Path(file) for file in source.files if file.lower().endswith((".mhd", ".nhdr"))):
        named = re.search(rb"(?:ElementDataFile *=|data ?file:) *(.+)", header.read_bytes())
        if named and (data := header.parent / os.fsdecode(named[1].strip())).is_file():
            files.append(str(data))
    return files


def read_scan(source: Source, *, labels: bool = False) -> Scan:
    try:
        if source.array is not None:
            scan = Scan(source.array)
        elif source.channels:
            scan = _joined([read_scan(channel, labels=labels) for channel in source.channels])
        elif source.series:
            from scanfit.io.readers.dicom import read_series

            scan = read_series(source.files)
        else:
            scan = _read_file(source.files[0], labels)
    except MemoryError:
        raise
    except Exception as error:  # the decoders share no base class for a damaged file
        cause = str(error).strip().splitlines()[-1:] or [type(error).__name__]
        raise ScanfitError(f"{source.name}: {cause[0]}") from error
    pixels = scan.pixels
    if len(pixels) == 3 and pixels.ndim == 3 and (pixels[1:] == pixels[0]).all():
        pixels = pixels[:1]
    if pixels.dtype.kind == "b":
        pixels = pixels.astype(np.uint8)
    if pixels.dtype.kind not in "uif":
        raise ScanfitError(f"{source.name}: values of type {pixels.dtype} are not supported")
    narrow = np.float32 if pixels.dtype.itemsize > 4 else pixels.dtype.newbyteorder("=")
    return replace(scan, pixels=pixels.astype(narrow, copy=False))


def _read_file(file: str, labels: bool) -> Scan:
    name = file.lower()
    if name.endswith(PICTURES):
        from scanfit.io.readers.picture import read_picture

        return read_picture(file, labels=labels)
    if name.endswith(NIFTI):
        from scanfit.io.readers.nifti import read_nifti

        return read_nifti(file)
    if name.endswith(ITK):
        from scanfit.io.readers.itk import read_itk

        return read_itk(file)
    from scanfit.io.readers.dicom import read_dicom

    return read_dicom(file)


def _joined(channels: list[Scan]) -> Scan:
    first, *others = channels
    for other in others:
        if not same_grid(first, other):
            raise ScanfitError(
                f"its channels lie on different grids: {describe_grid(first)} against "
                f"{describe_grid(other)}"
            )
    if not others:
        return first
    return replace(first, pixels=np.concatenate([channel.pixels for channel in channels]))
