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
    values, numbers, counts = np.unique(codes[codes > 0], return_inverse=True, return_counts=True)
    bright = picture.max(axis=0)
    if len(values) < 3:
        return False
    rim = (codes > 0) & (ndimage.minimum_filter(codes, 3) == 0)
    fading = (ndimage.maximum_filter(bright, 3) > bright) | (bright < 0.04 * bright.max())
    varies = (ndimage.maximum_filter(codes * rim, 3) > codes)[rim]
    if not rim.any() or not (varies.any() or len(values) > 16):
        return False
    # An antialiased edge is so narrow that much of the rim has the full value.
    blends = values[np.bincount(numbers, fading[codes > 0]) > 0.75 * counts]
    narrow = len(blends) > 1 and np.isin(codes[rim], blends).mean() > 0.25 and varies.mean() > 0.1
    narrow |= len(blends) > 0 and len(values) <= 8 and varies.mean() > 0.25
    return bool(narrow or fading[rim].mean() > 0.6) and not _are_objects(codes)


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


def flat_levels(picture: np.ndarray) -> np.ndarray:
    """Levels × channels: black, and the values of flat areas and of sharp thin lines."""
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
    return np.array(levels + _thin_greys(picture[0], levels) if len(picture) == 1 else levels)


def _thin_greys(grey: np.ndarray, levels: list[np.ndarray]) -> list[np.ndarray]:
    """The greys of thin structures with steep sides, which JPEG leaves and blurring does not."""
    peaks, found = ndimage.maximum_filter(grey, 3), list[np.ndarray]()
    rim = (grey > _TOLERANCE) & (ndimage.minimum_filter(grey, 3) <= _TOLERANCE)
    ripples = (grey > 0) & (peaks <= _TOLERANCE)
    if 4 * ripples.sum() < rim.sum() or not rim.any() or (grey < 0.7 * peaks)[rim].mean() > 0.3:
        return []
    ridge = (grey > 2 * _TOLERANCE) & (grey == ndimage.maximum_filter(grey, 5))
    for level in levels:
        ridge &= np.abs(grey - level) > 1.5 * _TOLERANCE
    while ridge.sum() >= 2:
        peak = np.quantile(grey[ridge], 0.5, method="lower").astype(np.int16)
        alike = ridge & (np.abs(grey - peak) <= 1.5 * _TOLERANCE)
        around = ndimage.maximum_filter(alike, 3) & (np.abs(peaks - peak) <= 1.5 * _TOLERANCE)
        inside, outside = around & (grey > 0.7 * peak), around & (grey < 0.3 * peak)
        if inside.sum() >= 8 and inside.sum() + outside.sum() > 0.9 * around.sum():
            found.append(np.median(grey[inside], keepdims=True).astype(np.int16))
        ridge &= ~alike
    return found


def match_levels(picture: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The levels as the picture has them, and the grey or colour that each stands for.

    A thin or small structure has no flat area. It gets the `known` level that its ridge reaches,
    or else white or a pure colour.
    """
    tolerance, bright = _tolerance(picture), picture.max(axis=0)
    ridges = picture[:, (bright > tolerance) & (bright == ndimage.maximum_filter(bright, 5))]
    levels = [_snapped(level, known) for level in flat_levels(picture)]
    for level in known:
        new = _distance(np.transpose(levels), level).min() > tolerance
        if new and (_distance(ridges.astype(np.int16), level) <= tolerance).any():
            levels.append(_snapped(level, known))
    levels = list(np.unique(levels, axis=0))
    meant = levels.copy()
    while len(levels) <= _MOST_LEVELS and ridges.size:
        excess = (ridges - np.max(meant, axis=0)[:, None] * 1.15).max(axis=0)
        if len(picture) > 1 and len(levels) > 1:  # JPEG puts some grey into a thin colour.
            excess = np.maximum(excess - ridges.min(axis=0), excess - 100)
        if excess.max() < 1.5 * tolerance:
            break
        peak = np.median(ridges[:, excess >= 0.8 * excess.max()], axis=1)
        along = known[(known @ peak > 0.95 * np.linalg.norm(known, axis=1) * np.linalg.norm(peak))]
        along = along[along.max(axis=1) > max(peak.max() / 1.3, tolerance)]
        strong = peak >= min(max(0.6 * peak.max(), 128), peak.max())
        pure = _snapped(along[0], known) if len(along) else strong * 255
        if _distance(np.transpose(meant), pure).min() > 0:
            meant.append(pure)
            levels.append(pure * (1 if peak.max() > 0.75 * pure.max() else peak.max() / pure.max()))
        ridges = ridges[:, excess < 0.8 * excess.max()]
    return np.array(levels).astype(np.int16), np.array(meant, np.uint8)


def _snapped(level: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The first `known` level that is close, with the usual greys made exact."""
    level = next(iter(known[_distance(known.T, level) <= _tolerance(level)]), level)
    usual = _USUAL[np.abs(level[:, None] - _USUAL).argmin(axis=1)]
    reach = np.where(usual % 255 == 0, _tolerance(level), 3)
    return np.where(np.abs(usual - level) <= reach, usual, level)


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
    bright = pixels.max(axis=0)
    highest = ndimage.maximum_filter(bright, 3) - bright <= _TOLERANCE
    ridges = highest & (ndimage.minimum_filter(bright, 3) < bright // 3)
    areas = (clear & (nearest == number) for number in range(len(levels)))
    cores = [ndimage.grey_opening(area, 3) | (area & ridges) for area in areas]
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
