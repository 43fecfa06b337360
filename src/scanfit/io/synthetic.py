"""Synthetic images as files, each with a mark in its metadata that names its generator."""

import gzip
import re
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from scanfit.files import atomic
from scanfit.io.scan import Source

#: It fits NIfTI's 80 characters.
_MARK = "Synthetic image, not of a patient. Made by scanfit generator "
_FOUND = re.compile(re.escape(_MARK).encode() + b"([0-9a-f]{12})")
_HEAD = 512


def is_picture(dims: int, channels: int, in_8_bits: bool) -> bool:
    """Whether PNG can hold such images. All others are written as NIfTI."""
    return dims == 2 and channels in (1, 3) and in_8_bits


def write_synthetic(
    path: Path, pixels: np.ndarray, spacing: tuple[float, ...] | None, generator: str
) -> None:
    """`pixels` and `spacing` are as a `Scan` has them."""
    with atomic(path) as temporary:
        if path.suffix == ".png":
            text = PngImagePlugin.PngInfo()
            text.add_text("Description", _MARK + generator)
            bands = pixels[0] if len(pixels) == 1 else np.moveaxis(pixels, 0, -1)
            Image.fromarray(bands).save(temporary, pnginfo=text)
            return
        import nibabel

        steps = spacing or (1.0,) * (pixels.ndim - 1)
        if pixels.ndim == 3:
            pixels, steps = pixels.swapaxes(1, 2)[..., None], (*steps[::-1], 1.0)
        voxels = pixels[0] if len(pixels) == 1 else np.moveaxis(pixels, 0, -1)
        image = nibabel.Nifti1Image(voxels, np.diag([*steps, 1.0]))
        image.header.set_xyzt_units("mm" if spacing else "unknown")
        image.header["descrip"] = _MARK + generator
        nibabel.save(image, temporary)


def generator_of(source: Source) -> str:
    """The id in the file's mark, or nothing if it has none."""
    name = source.files[0].lower() if source.files else ""
    if not name.endswith((".png", ".nii", ".nii.gz")):
        return ""
    with (gzip.open if name.endswith(".gz") else open)(source.files[0], "rb") as file:
        found = _FOUND.search(file.read(_HEAD))
    return found[1].decode() if found else ""
