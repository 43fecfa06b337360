"""Masks whose edges were blurred by resizing, antialiasing or JPEG, made sharp again.

Pixels are channels × sides, from 0 to 255. A level is the grey or the colour of one structure.
"""

import itertools

import numpy as np
from scipy import ndimage

#: Greys that are closer than this are one level. JPEG keeps colours only half as well.
_TOLERANCE = 24
#: People choose these greys, and JPEG returns them a few steps off.
_USUAL = np.array([0, 50, 64, 85, 100, 128, 150, 170, 192, 200, 255])
_MOST_LEVELS = 24


def sample(pixels: np.ndarray) -> np.ndarray:
    """A picture, or a volume's three fullest slices along its shortest axis, as one picture."""
    if pixels.ndim == 3:
        return pixels
    slices = np.moveaxis(pixels, 1 + int(np.argmin(pixels.shape[1:])), 0)
    fullest = np.argsort([np.count_nonzero(one) for one in slices])[-3:]
    return np.concatenate(slices[fullest], axis=1)


def is_soft(picture: np.ndarray) -> bool:
    """Whether the structures fade into the background, through values that vary along the edge.

    In a label map the outermost pixels have the value of the inside, or one value all round.
    """
    codes = packed(picture)
    values = np.unique(codes[codes > 0])
    if len(values) < 3:
        return False
    bright = picture.max(axis=0)
    rim = (codes > 0) & (ndimage.minimum_filter(codes, 3) == 0)
    fading = (ndimage.maximum_filter(bright, 3) > bright) | (bright < 0.04 * bright.max())
    if not rim.any() or fading[rim].mean() < 0.6:
        return False
    varies = (ndimage.maximum_filter(codes * rim, 3) > codes)[rim].any()
    return bool(varies or len(values) > 16) and not _are_objects(codes)


def is_textured(picture: np.ndarray) -> bool:
    """Whether much of the picture changes from pixel to pixel, as no label map does."""
    codes = packed(picture)
    own, left, above = codes[1:, 1:], codes[1:, :-1], codes[:-1, 1:]
    changes = np.count_nonzero((own != left) & (own != above) & (own > 0) & (left > 0))
    busy = changes > max(0.05 * codes.size, 0.3 * np.count_nonzero(codes))
    return bool(busy and len(np.unique(codes)) > 32 and not _are_objects(codes))


def _are_objects(codes: np.ndarray) -> bool:
    """Whether each value makes about one piece, and they are numbered in turn or of some size."""
    from skimage.measure import label

    values, counts = np.unique(codes[codes > 0], return_counts=True)
    numbered = len(values) > 0.9 * values[-1] or np.median(counts) >= 4
    return bool(numbered and label(codes).max() < 1.3 * len(values))


def packed(pixels: np.ndarray) -> np.ndarray:
    """One number per pixel: the grey, or 0xRRGGBB."""
    codes = pixels[0].astype(np.int32)
    for channel in pixels[1:]:
        codes = codes << 8 | channel
    return codes


def find_levels(picture: np.ndarray) -> np.ndarray:
    """Levels × channels: black, the values of flat areas, and those of brighter thin lines."""
    tolerance = _tolerance(picture)
    spread = np.max([ndimage.morphological_gradient(one, 3) for one in picture], axis=0)
    marked = picture.max(axis=0) > tolerance
    rest, flat = picture[:, marked].astype(np.int16), spread[marked] <= tolerance // 3
    levels = [np.zeros(len(picture), np.int16)]
    pool = rest[:, flat]
    while pool.shape[1] >= 4 and len(levels) <= _MOST_LEVELS:
        codes, counts = np.unique(packed(pool // 8), return_counts=True)
        commonest = pool[:, packed(pool // 8) == codes[counts.argmax()]]
        level = np.median(commonest, axis=1).round().astype(np.int16)
        near = _distance(pool, level) <= tolerance
        # The ridge of a blurred line is flat too, but most pixels of its value lie on slopes.
        if near.sum() >= max(4, 0.1 * (_distance(rest, level) <= tolerance // 3).sum()):
            levels.append(level)
        pool = pool[:, ~near]
    while len(levels) <= _MOST_LEVELS and rest.size:
        excess = (rest - np.max(levels, axis=0)[:, None] * 1.15).max(axis=0)
        bleeds = len(picture) > 1 and len(levels) > 1  # JPEG puts some grey into a thin colour.
        if excess.max() < (160 if bleeds else 1.5 * tolerance):
            break
        peak = np.median(rest[:, excess >= 0.8 * excess.max()], axis=1)
        levels.append(np.where(peak > 0.6 * peak.max(), 255, 0).astype(np.int16))
    return np.array(levels)


def snapped(levels: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each level as the first `known` one that is close, and with the usual greys made exact."""
    tolerance, chosen = _tolerance(levels.T), []
    for level in levels:
        close = known[_distance(known.T, level) <= tolerance]
        level = close[0] if len(close) else level
        usual = _USUAL[np.abs(level[:, None] - _USUAL).argmin(axis=1)]
        reach = np.where(usual % 255 == 0, tolerance, 3)
        chosen.append(np.where(np.abs(usual - level) <= reach, usual, level))
    return np.unique(chosen, axis=0)


def sharpened(pixels: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The number of each pixel's level. The first level is black."""
    nearest, best = np.zeros(pixels.shape[1:], np.uint8), np.full(pixels.shape[1:], np.inf, "f4")
    for number, level in enumerate(levels):
        squared = sum((one - np.float32(v)) ** 2 for one, v in zip(pixels, level, strict=True))
        nearest[squared < best] = number
        best = np.minimum(best, squared)
    if len(levels) > 2 and nearest.any():
        (box,) = ndimage.find_objects(ndimage.maximum_filter(nearest > 0, 13).view(np.uint8))
        _mend_edges(pixels[:, *box], levels, nearest[box], best[box])
    return nearest


def _mend_edges(
    pixels: np.ndarray, levels: np.ndarray, nearest: np.ndarray, squared: np.ndarray
) -> None:
    """An edge from black to white passes through grey, which must not become a grey structure.

    So a pixel that is a blend of the two closest areas goes to one of them.
    """
    clear = squared <= len(pixels) * (_tolerance(pixels) / 2) ** 2
    cores = [ndimage.grey_opening(clear & (nearest == n), 3) for n in range(len(levels))]
    for end in (0, levels.sum(axis=1).argmax()):  # These two can't be blends, however thin.
        cores[end] = clear & (nearest == end)
    edge = ~np.any(cores, axis=0)
    far = np.full(edge.sum(), np.inf)
    away = np.array([ndimage.distance_transform_edt(~c)[edge] if c.any() else far for c in cores])
    closest, values, chosen = np.argsort(away, axis=0)[:2], pixels[:, edge].T, nearest[edge]
    first, second = np.take_along_axis(away, closest, axis=0)
    for one, other in itertools.permutations(range(len(levels)), 2):
        at = np.flatnonzero((closest[0] == one) & (closest[1] == other) & (second <= 2 * first + 4))
        step, offset = (levels[other] - levels[one]).astype(float), values[at] - levels[one]
        share = (offset @ step / (step @ step)).clip(0, 1)
        blend = np.linalg.norm(offset - np.outer(share, step), axis=1) < 0.3 * np.linalg.norm(step)
        chosen[at[blend]] = np.where(share[blend] < 0.5, one, other)
    nearest[edge] = chosen


def is_photograph(picture: np.ndarray, levels: np.ndarray) -> bool:
    """Whether whole areas, and not only edges, stray from the levels."""
    if len(levels) > _MOST_LEVELS:
        return True
    signed = picture.astype(np.int16)
    off = np.min([_distance(signed, level) for level in levels], axis=0)
    between = (off > _tolerance(picture)).astype(np.float32)
    areas = ndimage.uniform_filter(between, max(15, min(off.shape) // 12)) > 0.95
    if areas.mean() > 0.05 or (between.mean() > 0.3 and (off <= 6).mean() < 0.15):
        return True
    # Blur and JPEG reach only some pixels from the steep edge that caused them.
    bright = picture.max(axis=0)
    steep = np.max([ndimage.morphological_gradient(one, 7) for one in picture], axis=0)
    calm = ~ndimage.maximum_filter(
        steep > 0.6 * np.maximum(ndimage.maximum_filter(bright, 15), 64), 11
    )
    inner = calm & (bright > _TOLERANCE)
    strays = (inner & (off > 4 * len(picture))).mean()
    return bool(strays > min(0.1, 0.35 * max(inner.mean(), 0.02)))


def _tolerance(pixels: np.ndarray) -> int:
    return _TOLERANCE * (1 if len(pixels) == 1 else 2)


def _distance(pixels: np.ndarray, level: np.ndarray) -> np.ndarray:
    return np.max([np.abs(one - value) for one, value in zip(pixels, level, strict=True)], axis=0)
