"""PNG, JPEG, TIFF and the like, as a viewer shows them."""

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from scanfit.errors import ScanfitError
from scanfit.io.scan import Scan, check_size

_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0


def read_picture(file: str, *, labels: bool) -> Scan:
    """A mask (`labels`) keeps its palette indices. The pages of a TIFF make a volume."""
    with Image.open(file) as picture:
        pages = getattr(picture, "n_frames", 1) if picture.format == "TIFF" else 1
        check_size((*picture.size, pages))
        if pages > 1:
            planes = [_pixels(page, labels) for page in ImageSequence.Iterator(picture)]
            return Scan(np.stack(planes, axis=-1))
        if picture.mode in ("RGB", "RGBA") and ";16" in str(picture.tile[:1]):
            from scanfit.io.readers.itk import read_itk

            return Scan(read_itk(file).pixels[:3])  # Pillow would drop the low 8 bits
        if labels and picture.format == "JPEG":
            return Scan(_two_levels(np.asarray(ImageOps.exif_transpose(picture).convert("L"))))
        return Scan(_pixels(picture, labels))


def _two_levels(mask: np.ndarray) -> np.ndarray:
    """JPEG blurs a mask's values, which only black and white survive."""
    if mask.max() > 0 and (mask.max() < 128 or ((mask > 64) & (mask < 192)).mean() > 0.01):
        raise ScanfitError("a JPEG mask must be black and white; save it as PNG")
    return (mask[None] >= 128) * np.uint8(255)


def _pixels(picture: Image.Image, labels: bool) -> np.ndarray:
    inverted = getattr(picture, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith("I;16") and inverted:  # Pillow inverts only up to 8 bits
        return 65535 - np.asarray(picture)[None]
    if picture.mode.startswith(("I", "F")) or (labels and picture.mode == "P"):
        return np.asarray(picture)[None]
    colours = np.reshape(picture.getpalette() or [0, 0, 1], (-1, 3))
    if picture.mode in ("1", "L", "LA") or not np.ptp(colours, axis=1).any():
        return np.asarray(picture.convert("L"))[None]
    return np.stack([np.asarray(band) for band in picture.convert("RGBA").split()[:3]])
