"""Predicted masks, written on the input's own grid and, where it can hold one, in its format."""

import os
import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

from scanfit.errors import ScanfitError, listed
from scanfit.files import atomic
from scanfit.io.geometry import on_grid
from scanfit.io.readers import NIFTI, NUMPY, SUFFIXES, TIFF
from scanfit.io.scan import Scan, Source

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


def mask_path(folder: Path, name: Path, source: Source, dims: int) -> Path:
    stem, suffix = split_suffix(name.name)
    if source.array is not None:
        suffix = ".npy"
    elif suffix.lower() not in _KEPT:
        suffix = _SELF_CONTAINED.get(suffix.lower(), ".png" if dims == 2 else ".nii.gz")
    if source.channels:
        stem = re.sub(r"_0000$", "", stem)
    return folder / name.with_name(stem + suffix)


def write_mask(
    path: Path, mask: np.ndarray, source: Source, scan: Scan, colours: dict[int, str] | None = None
) -> None:
    """`mask` is in the orientation of `scan`, which was read from `source`.

    With `colours`, which gives `#rrggbb` for each value, a 2D picture gets a palette.
    """
    name = path.name.lower()
    with atomic(path) as temporary:
        if name.endswith(".npy"):
            with temporary.open("wb") as file:
                np.save(file, mask)
        elif scan.grid is None and colours and mask.ndim == 2 and max(mask.max(), *colours) < 256:
            _with_palette(mask, colours).save(temporary)
        elif name.endswith(TIFF):
            from scanfit.io.readers.tiff import write_tiff

            write_tiff(temporary, mask, scan, source.files[0])
        elif scan.grid is None:
            Image.fromarray(mask).save(temporary)
        elif name.endswith(NIFTI):
            from scanfit.io.readers.nifti import write_nifti

            like = source.files[0] if source.files[0].lower().endswith(NIFTI) else None
            write_nifti(temporary, on_grid(mask, scan.grid), scan.grid.affine, like)
        else:
            from scanfit.io.readers.itk import write_itk

            write_itk(temporary, on_grid(mask, scan.grid), source.files[0])


def _with_palette(mask: np.ndarray, colours: dict[int, str]) -> Image.Image:
    """The indices are the mask's values. A value without a colour is shown as that grey."""
    picture = Image.fromarray(mask.astype(np.uint8))
    shown = [ImageColor.getrgb(colours[n]) if colours.get(n) else (n, n, n) for n in range(256)]
    picture.putpalette([part for colour in shown for part in colour])
    return picture
