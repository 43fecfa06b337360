"""Decoding: any supported file becomes a `Scan`. Each library is imported on first use."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from scanfit.errors import ScanfitError
from scanfit.io.geometry import describe_grid, same_grid
from scanfit.io.scan import Scan, Source, check_size
from scanfit.io.steps import with_spacing

TIFF = (".tif", ".tiff")
PICTURES = (".png", ".jpg", ".jpeg", *TIFF, ".bmp", ".gif", ".webp", ".pgm", ".ppm", ".jp2")
#: All that nibabel reads: NIfTI, the headers of NIfTI and Analyze pairs, and FreeSurfer's volumes.
NIFTI = (".nii", ".nii.gz", ".hdr", ".hdr.gz", ".mgz", ".mgh")
ITK = (".nrrd", ".nhdr", ".mha", ".mhd")
DICOM = (".dcm", ".dicom", ".ima")
NUMPY = (".npy",)
SUFFIXES = PICTURES + NIFTI + ITK + DICOM + NUMPY


def read_image(source: Source) -> Scan:
    """Raises a `ScanfitError` that names the file unless it holds a usable image."""
    scan = read_scan(source, labels=False)
    pixels = scan.pixels
    if pixels.dtype.kind == "f" and not (known := np.isfinite(pixels)).all():
        if not known.reshape(len(known), -1).any(axis=1).all():
            raise ScanfitError(f"{source.name}: holds only NaN or infinite values")
        pixels = np.stack(list(map(_filled, pixels, known)))
    if source.array is None and pixels.min() == pixels.max():
        raise ScanfitError(f"{source.name}: every pixel is {pixels.flat[0]}")
    return replace(scan, pixels=pixels)


def _filled(channel: np.ndarray, known: np.ndarray) -> np.ndarray:
    """NaN is the background, so it gets the darkest value."""
    low, high = channel[known].min(), channel[known].max()
    return np.nan_to_num(channel, nan=low, neginf=low, posinf=high)


def stored_in(source: Source) -> list[str]:
    """The source's files, each with its `companion`."""
    companions = dict.fromkeys(filter(None, map(companion, source.files)))
    return [*source.files, *map(str, companions)]


def companion(file: str) -> Path | None:
    """The file with a detached header's voxels, or nnU-Net's JSON with a TIFF's spacing."""
    name = file.lower()
    if name.endswith((".mhd", ".nhdr")):
        named = re.search(rb"(?:ElementDataFile *=|data ?file:) *(.+)", Path(file).read_bytes())
        found = [Path(file).parent / os.fsdecode(named[1].strip())] if named else []
    elif name.endswith((".hdr", ".hdr.gz")):
        stem = file[: name.rindex(".hdr")]
        found = [Path(stem + suffix) for suffix in (".img", ".img.gz", ".IMG")]
    elif name.endswith(TIFF):
        stem = file[: name.rindex(".")]
        found = [Path(f"{one}.json") for one in (stem, re.sub(r"_\d{4}$", "", stem))]
        found = [path for path in found if path.is_file() and _holds_spacing(path)]
    else:
        return None
    return next((path for path in found if path.is_file()), None)


def _holds_spacing(path: Path) -> bool:
    try:
        return isinstance(json.loads(path.read_bytes())["spacing"], list)
    except (ValueError, KeyError, TypeError):
        return False


def read_scan(source: Source, *, labels: bool = False) -> Scan:
    """Decodes any source. With `labels` it is a mask, whose stored values are kept."""
    try:
        if source.array is not None:
            scan = Scan(source.array)
        elif source.channels:
            scan = _joined([read_scan(channel, labels=labels) for channel in source.channels])
        elif source.series:
            from scanfit.io.readers.dicom import read_series

            scan = read_series(source.files, labels=labels)
        else:
            scan = _read_file(source.files[0], labels)
    except MemoryError:
        raise
    except Exception as error:  # the decoders share no base class for a damaged file
        # ITK's cause is in its last line, and nibabel's runs on into a second.
        cause = str(error).replace("\n - ", ", ").strip().splitlines()[-1:] or [
            type(error).__name__
        ]
        raise ScanfitError(f"{source.name}: {cause[0]}") from error
    scan = with_spacing(scan, source.spacing) if source.spacing else scan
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
    if name.endswith(TIFF):
        from scanfit.io.readers.tiff import read_tiff

        return read_tiff(file, labels=labels)
    if name.endswith(PICTURES):
        from scanfit.io.readers.picture import read_picture

        return read_picture(file, labels=labels)
    if name.endswith(NIFTI):
        from scanfit.io.readers.nifti import read_nifti

        return read_nifti(file)
    if name.endswith(ITK):
        from scanfit.io.readers.itk import read_itk

        return read_itk(file)
    if name.endswith(NUMPY):
        return _read_array(file)
    from scanfit.io.readers.dicom import read_dicom

    return read_dicom(file, labels=labels)


def _read_array(file: str) -> Scan:
    """A last or else a first side of at most 4 holds the channels, as does one of four sides."""
    mapped = np.lib.format.open_memmap(file, mode="r")  # It refuses pickled objects.
    check_size(mapped.shape)
    if not 2 <= mapped.ndim <= 4:
        raise ScanfitError(f"is an array of {mapped.ndim} axes, and an image has 2 to 4")
    values, first, last = np.array(mapped), mapped.shape[0], mapped.shape[-1]
    if values.ndim == 2 or (values.ndim == 3 and min(first, last) > 4):
        return Scan(values[None])
    if last <= max(first, 4):
        values = np.moveaxis(values, -1, 0)
    return Scan(values)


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
