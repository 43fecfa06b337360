"""Predicted masks, written on the input's own grid and, where it can hold one, in its format."""

import os
import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

from scanfit.errors import ScanfitError, listed
from scanfit.files import atomic
from scanfit.io.geometry import LPS_TO_RAS, on_grid
from scanfit.io.readers import DICOM, NIFTI, NUMPY, SUFFIXES, TIFF
from scanfit.io.scan import Scan, Source
from scanfit.io.segments import Structure, write_dicom_seg, write_slicer

SUFFIX_OF = {"nifti": ".nii.gz", "slicer": ".seg.nrrd", "dicom-seg": ".seg.dcm"}
_ITK_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", *TIFF)
_KEPT = (".nii", ".nii.gz", ".nrrd", ".mha", ".png", *TIFF, *NUMPY)
_SUFFIX = re.compile(f"(?i)({'|'.join(map(re.escape, SUFFIXES))})$")
_SELF_CONTAINED = dict.fromkeys(NIFTI, ".nii.gz") | {".nhdr": ".nrrd", ".mhd": ".mha"}


def split_suffix(name: str) -> tuple[str, str]:
    """A name without and with only its image suffix, which may be none."""
    cut = found.start() if (found := _SUFFIX.search(name)) else len(name)
    return name[:cut], name[cut:]


def output_names(sources: list[Source]) -> list[Path]:
    """Each input's name, under as many of its folders as it takes to tell the inputs apart."""
    parts = [
        Path(os.path.normpath(Path(source.name).absolute())).parts[1:]
        if source.array is None
        else (source.name,)
        for source in sources
    ]
    for depth in range(1, max(map(len, parts)) + 1):
        names = [Path(*part[-depth:]) for part in parts]
        if len({split_suffix(str(name))[0].lower() for name in names}) == len(names):
            return names
    stems = [split_suffix(source.name)[0] for source in sources]
    twice = [
        source.name for source, stem in zip(sources, stems, strict=True) if stems.count(stem) > 1
    ]
    raise ScanfitError(f"These inputs would share an output file. Rename them:{listed(twice)}")


def is_dicom(source: Source) -> bool:
    return source.array is None and split_suffix(source.files[0])[1].lower() in ("", *DICOM)


def mask_path(folder: Path, name: Path, source: Source, dims: int, format: str = "same") -> Path:
    stem, suffix = split_suffix(name.name)
    if format != "same":
        suffix = SUFFIX_OF[format]
    elif source.array is not None:
        suffix = ".npy"
    elif suffix.lower() not in _KEPT:
        suffix = _SELF_CONTAINED.get(suffix.lower(), ".png" if dims == 2 else ".nii.gz")
    if source.channels:
        stem = re.sub(r"_0000$", "", stem)
    return folder / name.with_name(stem + suffix)


def write_mask(
    path: Path,
    mask: np.ndarray,
    source: Source,
    scan: Scan,
    colours: dict[int, str] | None = None,
    structures: list[Structure] | None = None,
) -> None:
    """`mask` is in the orientation of `scan`, which was read from `source`.

    With `colours`, which gives `#rrggbb` for each value, a 2D picture gets a palette. Slicer's and
    DICOM's segmentations need `structures`.
    """
    name = path.name.lower()
    with atomic(path) as temporary:
        if name.endswith(".npy"):
            with temporary.open("wb") as file:
                np.save(file, mask)
        elif structures and name.endswith(SUFFIX_OF["dicom-seg"]):
            write_dicom_seg(temporary, mask, scan, (*source.channels, source)[0].files, structures)
        elif structures and name.endswith(SUFFIX_OF["slicer"]):
            write_slicer(temporary, *_in_space(mask, source, scan), structures)
        elif name.endswith(NIFTI):
            from scanfit.io.readers.nifti import write_nifti

            like = next((file for file in source.files[:1] if file.lower().endswith(NIFTI)), None)
            write_nifti(temporary, *_in_space(mask, source, scan), like)
        elif scan.grid is None and colours and mask.ndim == 2 and max(mask.max(), *colours) < 256:
            _with_palette(mask, colours).save(temporary)
        elif name.endswith(TIFF):
            from scanfit.io.readers.tiff import write_tiff

            write_tiff(temporary, mask, scan, source.files[0])
        elif scan.grid is None:
            Image.fromarray(mask).save(temporary)
        else:
            from scanfit.io.readers.itk import write_itk

            write_itk(temporary, on_grid(mask, scan.grid), source.files[0])


def _in_space(mask: np.ndarray, source: Source, scan: Scan) -> tuple[np.ndarray, np.ndarray]:
    """The mask's three axes in the order of the scan's file, and where a viewer shows that file."""
    if grid := scan.grid or scan.plane:
        return on_grid(mask, grid), grid.affine
    if scan.exif != 1:
        raise ScanfitError("is turned by its EXIF tag, which not all viewers do; use --format same")
    name = source.files[0].lower() if source.array is None else ""
    if mask.ndim == 3 and not name.endswith(TIFF):
        return mask, np.diag([*(scan.spacing or (1, 1, 1)), 1.0])
    voxels = np.atleast_3d(mask.swapaxes(0, 1))
    if not (name.endswith(_ITK_PICTURES) or is_dicom(source)):
        return voxels, LPS_TO_RAS
    from scanfit.io.readers.itk import flat_affine

    try:
        return voxels, flat_affine(source.files[0])
    except RuntimeError as error:
        raise ScanfitError("is a file that ITK's viewers can't open; use --format same") from error


def _with_palette(mask: np.ndarray, colours: dict[int, str]) -> Image.Image:
    """The indices are the mask's values. A value without a colour is shown as that grey."""
    picture = Image.fromarray(mask.astype(np.uint8))
    shown = [ImageColor.getrgb(colours[n]) if colours.get(n) else (n, n, n) for n in range(256)]
    picture.putpalette([part for colour in shown for part in colour])
    return picture
