"""Masks in colour, in a palette or in the alpha channel, as a viewer shows them."""

import numpy as np

from scanfit.errors import ScanfitError
from scanfit.io.annotations.labelmap import LabelMap, Segment
from scanfit.io.annotations.soft_edges import is_textured, packed
from scanfit.io.scan import Scan

_WHITE = 0xFFFFFF


def shown(scan: Scan) -> np.ndarray:
    """One channel of greys or three of colours, with black for what is transparent."""
    pixels, alpha = scan.pixels, scan.alpha
    if scan.palette is not None:
        *bands, alpha = scan.palette.T[:, pixels[0]]
        pixels = np.stack(bands)
    if len(pixels) == 3 and pixels.max() > 255:
        pixels = (pixels / (65535 if pixels.dtype == np.uint16 else pixels.max()) * 255).round()
    if len(pixels) == 3:
        pixels = pixels.clip(0, 255).astype(np.uint8)
    if alpha is not None and not 0 < alpha.min() == alpha.max():
        pixels = _over_black(pixels, alpha)
    return pixels[:1] if (pixels[1:] == pixels[0]).all() else pixels


def _over_black(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Where the colours tell nothing, being black, white or a photograph, alpha is the mask."""
    picture = pixels.reshape(len(pixels), len(alpha), -1)
    if not alpha.any():  # Some programs write labels and leave the alpha channel at zero.
        return pixels * bool(
            not pixels.min() and np.ptp(packed(pixels)) and not is_textured(picture)
        )
    visible = pixels[:, alpha > alpha.min()]
    if not visible.any() or visible.min() == 255 or is_textured(picture):
        return alpha[None]
    if alpha.min() > 0:
        return pixels
    # An overlay may be half transparent all over, so each pixel is compared with its neighbours.
    from scipy.ndimage import maximum_filter

    return pixels * ((alpha >= maximum_filter(alpha, 5) / 2) & (alpha > alpha.max() / 16))


def border(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values.take([0, -1], axis).ravel() for axis in range(values.ndim)])


def white_border(pixels: np.ndarray) -> float:
    """The share of the outermost pixels that are white, or nearly so."""
    return float(np.mean(np.min([border(channel) for channel in pixels], axis=0) > 230))


def on_black(pixels: np.ndarray) -> np.ndarray:
    """A drawing on white. Greys are inverted, and among colours black and white change places."""
    if len(pixels) == 1:
        return 255 - pixels
    grey = np.ptp(pixels, axis=0) < 24
    return np.where(grey, 255 - pixels, pixels)


def from_colours(pixels: np.ndarray) -> LabelMap:
    """Each colour but black is a structure."""
    codes, numbers = np.unique(packed(pixels), return_inverse=True)
    if len(codes) > 65535:
        raise ScanfitError(f"the mask has {len(codes):,} colours")
    first = int(codes[0] > 0)
    legend = {n: _segment(code) for n, code in enumerate(codes.tolist(), first) if code}
    values = (numbers + first).astype(np.uint8 if len(codes) < 256 else np.uint16)
    return LabelMap(values, legend, numbered=False)


def from_palette(indices: np.ndarray, palette: np.ndarray) -> LabelMap | None:
    """The indices as values, if index 0 is the background and they say more than the greys do."""
    used = np.flatnonzero(np.bincount(indices.ravel(), minlength=1))
    codes = packed(palette.T[:3]) * (palette[:, 3] > 0)
    if len(used) > 1 and not np.ptp(palette[used], axis=0).any():
        return LabelMap(indices)  # The palette is blank, so only the indices hold the labels.
    if set(codes[used]) <= {0, _WHITE} or (codes[used] == used * 0x010101).all():
        return None
    if codes[0] and (not codes[used].all() or np.mean(border(indices) == 0) < 0.5):
        return None
    if np.any((codes[used] == 0) & (palette[used, 3] > 0)) and not palette[0, 3]:
        codes[(codes == 0) & (palette[:, 3] > 0)] = 1 << 24  # Black is drawn on a clear ground.
    lowest = np.array([np.argmax(codes == code) for code in codes], np.uint8)
    legend = {int(n): _segment(codes[n] & _WHITE) for n in lowest[used] if n}
    return LabelMap(lowest[indices], legend)


def _segment(code: int) -> Segment:
    return Segment(colour=f"#{code:06x}")
