"""Masks that are stored as pictures, volumes or arrays."""

from dataclasses import replace

import numpy as np

from scanfit.errors import ScanfitError
from scanfit.io.annotations.labelmap import LabelMap
from scanfit.io.geometry import onto
from scanfit.io.readers import PICTURES, read_scan
from scanfit.io.scan import Scan, Source

_JPEG = (".jpg", ".jpeg")
#: Smaller whole numbers are labels, however they lie.
_DARKEST = 32
_SOFT = "The mask has soft or JPEG edges, so each pixel was given to the nearest structure."
_PROBABLE = "The mask holds values between 0 and 1, and those from 0.5 count as the structure."
_WHITE = "The mask is drawn on a white ground, which is taken for the background."
_CHANNELS = "The mask has a channel for each structure, and they are numbered in that order."
_OVERLAP = "The mask's channels overlap, and the smaller structure was kept there."
_PHOTOGRAPH = "looks like a photograph or a scan, not a mask; see whether the two are swapped"


def read_raster(source: Source, image: Scan) -> LabelMap:
    """The label values, on the grid of `image` and in its orientation."""
    scan = read_scan(source, labels=True)
    try:
        if len(image.shape) == 2 and scan.pixels.ndim == 4 and scan.grid is None:
            scan = _planes_as_channels(scan, image)
        alone = source.array is None and len(source.files) == 1
        labels = _labels(scan, source.files[0] if alone else "")
        mask = replace(scan, pixels=labels.values[None])
        return replace(labels, values=onto(_as_shown(mask, image), image)[0])
    except ScanfitError as error:
        raise ScanfitError(f"{source.name}: {error}") from error


def _planes_as_channels(scan: Scan, image: Scan) -> Scan:
    """Beside a 2D image, a stack of pages or an array's third axis holds the structures."""
    if scan.shape[:2] == image.shape:
        return replace(scan, pixels=np.moveaxis(scan.pixels[0], -1, 0))
    return replace(scan, pixels=scan.pixels[0]) if scan.shape[1:] == image.shape else scan


def _as_shown(mask: Scan, image: Scan) -> Scan:
    """Where only one of the two has an EXIF turn, the other may match it as stored or as shown."""
    if (mask.exif == 1) == (image.exif == 1) or mask.pixels.ndim != 3:
        return mask
    from scanfit.io.readers.picture import exif_turned

    exif = image.exif if mask.exif == 1 else {6: 8, 8: 6}.get(mask.exif, mask.exif)
    turned = replace(mask, pixels=exif_turned(mask.pixels, exif))
    if turned.shape != mask.shape or image.shape != mask.shape:
        return turned if turned.shape == image.shape else mask
    if np.array_equal(turned.pixels, mask.pixels):
        return mask
    one, other = ("image", "mask") if mask.exif == 1 else ("mask", "image")
    raise ScanfitError(
        f"the {one} has an EXIF turn and the {other} has none, and their sides don't tell how "
        f"they fit. If they fit as a viewer shows them, save the {one} upright (Pillow's "
        f"ImageOps.exif_transpose). If they fit as stored, remove the {one}'s turn "
        "(exiftool -Orientation= FILE)"
    )


def _labels(scan: Scan, file: str) -> LabelMap:
    """`file` is given if the mask is one file."""
    pixels, is_picture = scan.pixels, file.lower().endswith(PICTURES)
    if pixels.dtype.kind == "f":
        pixels = np.nan_to_num(pixels, posinf=-1)
    high, lossy = float(pixels.max()), file.lower().endswith(_JPEG)
    if len(pixels) > 1 and not (
        len(pixels) == 3 and (high > 1.5 or (is_picture and pixels.ndim == 3))
    ):
        return _from_channels(pixels, file)
    if len(pixels) == 1 and scan.palette is None and scan.alpha is None:
        if lossy and 0 < high < _DARKEST:
            raise ScanfitError("JPEG has blurred the mask's small values; save it as PNG")
        if pixels.dtype != np.uint8:
            return _from_numbers(pixels)
        if high < _DARKEST:
            return LabelMap(pixels[0])
    return _from_picture(replace(scan, pixels=pixels), file if is_picture else "", lossy)


def _from_picture(scan: Scan, file: str, lossy: bool) -> LabelMap:
    from scanfit.io.annotations import colours, neighbours, soft_edges

    pixels, notes = colours.shown(scan), list[str]()
    if pixels.dtype != np.uint8:
        return _from_numbers(pixels)
    if colours.white_border(pixels) > 0.5 and neighbours.style(file).white:
        pixels, notes = colours.on_black(pixels), [_WHITE]
    picture = soft_edges.sample(pixels)
    codes = soft_edges.packed(picture)
    several = picture.max() >= _DARKEST and np.any((codes > 0) & (codes < codes.max()))
    if several and (lossy or soft_edges.is_soft(picture) or neighbours.style(file).soft):
        levels, meant = soft_edges.match_levels(picture, neighbours.style(file).known(len(pixels)))
        if soft_edges.is_photograph(picture, levels):
            raise ScanfitError(_PHOTOGRAPH)
        sharp = meant.T[:, soft_edges.sharpened(pixels, levels)]
        notes += [] if np.array_equal(sharp, pixels) else [_SOFT]
        pixels = sharp[:1] if (sharp[1:] == sharp[0]).all() else sharp
    elif several and soft_edges.is_textured(picture):
        raise ScanfitError(_PHOTOGRAPH)
    elif scan.palette is not None and (kept := colours.from_palette(scan.pixels[0], scan.palette)):
        return kept
    labels = colours.from_colours(pixels) if len(pixels) == 3 else LabelMap(pixels[0])
    return replace(labels, notes=tuple(notes))


def _from_numbers(pixels: np.ndarray) -> LabelMap:
    """One channel of any type: labels, probabilities, or labels that were interpolated."""
    low, high = float(pixels.min()), float(pixels.max())
    if 0 < high < 0.5 and _is_whole(pixels * 255) and high * 255 > 0.5 and _is_flat(pixels):
        return _from_numbers((pixels * 255).round())  # Labels were divided like a picture.
    whole = _is_whole(pixels)
    if low < (-0.5 if whole else -0.25 * high) or high > 65535:
        raise ScanfitError("mask values must lie between 0 and 65535, unlike those of a scan")
    if whole and high < 255.5:
        values = pixels.round().astype(np.uint8)
        return _labels(Scan(values), "")
    if high < 1.25:
        if np.mean((pixels > 0.2) & (pixels < 0.8)) > 0.4:
            raise ScanfitError(_PHOTOGRAPH)
        return LabelMap((pixels[0] >= 0.5).astype(np.uint8), notes=(_PROBABLE,))
    white = 255 if _DARKEST <= high < 320 and not whole else round(high)
    greys = (pixels * np.float32(255 / white)).clip(0, 255).round().astype(np.uint8)
    if whole and white < 65535:
        from scanfit.io.annotations.soft_edges import is_textured, sample

        if is_textured(sample(pixels).astype(np.int32)):
            raise ScanfitError(_PHOTOGRAPH)
        return LabelMap(pixels[0].round().astype(np.uint16))
    labels = _from_picture(Scan(greys), "", lossy=not whole)
    values = labels.values * np.float32(white / 255) if labels.notes or not whole else pixels[0]
    return replace(labels, values=values.round().astype(np.uint8 if white < 256 else np.uint16))


def _is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool(np.abs(values - values.round()).max() < 1e-2)


def _is_flat(values: np.ndarray) -> bool:
    """Whether the highest value fills an area, which the peak of a probability does not."""
    return bool(np.count_nonzero(values == values.max()) > 0.05 * np.count_nonzero(values))


def _from_channels(channels: np.ndarray, file: str) -> LabelMap:
    """Channel n marks structure n. If they leave no gap, the first or last is the background."""
    high = float(channels.max())
    if _is_whole(channels) and high > 1.5:
        if np.any((channels > 0.5) & (channels < high - 0.5)):
            raise ScanfitError(
                f"a mask with {len(channels)} channels must mark one structure in each, with one "
                "value; or save it with one channel, and a whole number for each structure"
            )
    elif high > 1.25 or channels.min() < -0.25:
        raise ScanfitError(_PHOTOGRAPH)
    top = high if high > 1.5 else 1
    if np.allclose(channels.sum(axis=0, dtype=np.float32), top, rtol=0.02):
        values = channels.argmax(axis=0).astype(np.uint16)
        ground: int | None = 0
        if file and values[np.ix_(*[[0, -1]] * values.ndim)].any():
            from scanfit.io.annotations.neighbours import background_channel

            ground = background_channel(file)
        if ground is not None:
            values = (values + np.uint16(-ground)) % len(channels)
            return LabelMap(values.astype(np.min_scalar_type(len(channels))), notes=(_CHANNELS,))
    marked = channels >= top / 2
    sizes = np.array([np.count_nonzero(channel) for channel in marked])
    values = np.zeros(marked.shape[1:], np.min_scalar_type(len(marked)))
    for number in np.argsort(-sizes, kind="stable"):
        values[marked[number]] = number + 1
    overlap = sizes.sum() > np.count_nonzero(values)
    return LabelMap(values, notes=(_CHANNELS, _OVERLAP) if overlap else (_CHANNELS,))
