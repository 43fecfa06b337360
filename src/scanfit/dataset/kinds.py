"""Noticing unlabelled scans of another kind than the labelled ones, such as knees among hearts.

Three labelled scans don't show how much scans of their kind vary, but the unlabelled ones do. So
both are clustered together by layout, tones, texture and colour, and a cluster is of another kind
if it holds no labelled scan and lies far from those that do. Another disease or scanner passes.
"""

from collections import Counter
from typing import Any

import numpy as np

from scanfit.dataset.survey import Survey
from scanfit.io.geometry import resize

_MOST_LABELLED, _MOST_CLUSTERED = 200, 1000
#: With these weights, each part of a description varies about equally within one kind of scan.
_TONES, _TEXTURE, _COLOUR = 1.3, 0.6, 4.0
#: Clusters are apart at this distance, or at this many times that between labelled scans.
#: Grey pictures need less, as they have no stains or lights that vary, and only one plane.
_APART, _APART_IF_GREY, _TIMES_USUAL = 1.4, 1.2, 1.25
#: A variant of the same kind has neighbours within this share of that distance. A few odd scans
#: do little harm, so they may be as far as the whole of it.
_NEAR, _FEW = 0.8, 3
_MASK_VALUES, _FILLED = 8, 0.97
#: A volume this many times as wide, or as narrow, as any labelled one shows something else.
_OTHER_WIDTH = 3
#: A picture whose channels differ by more than this share of its range is in colour.
_IN_COLOUR = 0.03


def other_kinds(labelled: Survey, scans: Survey) -> dict[int, str]:
    """By row of `scans`, why it is not of the labelled cases' kind."""
    known = np.random.default_rng(0).permutation(len(labelled.cases))[:_MOST_LABELLED].tolist()
    found = _by_facts(labelled, scans)
    rows = [row for row in range(len(scans.cases)) if row not in found]
    if not any(_is_mask(labelled, row) for row in known[:20]):
        found |= {row: "they are masks, or blank" for row in rows if _is_mask(scans, row)}
    if rows := [row for row in rows if row not in found]:
        own, others = (
            np.array([describe(each.scan(row).pixels) for row in chosen])
            for each, chosen in ((labelled, known), (scans, rows))
        )
        strange = np.array(rows)[strangers(own, labelled.patients[known], others, labelled.dims)]
        found |= dict.fromkeys(strange.tolist(), "they look like another kind of scan")
    return found


def _by_facts(labelled: Survey, scans: Survey) -> dict[int, str]:
    """Grey and colour pictures can stand in for each other, as they can for `predict`."""
    dims, modalities = labelled.dims, {_modality(facts) for facts in labelled.store.facts}
    channels = Counter(labelled.fact("channels")).most_common(1)[0][0]
    allowed = {1, 3} if dims == 2 and channels in (1, 3) else {channels}
    widths = [_width(facts) for facts in labelled.store.facts]
    low, high = min(widths) / _OTHER_WIDTH, max(widths) * _OTHER_WIDTH

    def cause(facts: dict[str, Any]) -> str:
        if len(facts["shape"]) != dims:
            return f"they are {len(facts['shape'])}D, and the labelled ones {dims}D"
        if facts["channels"] not in allowed:
            return f"they don't have the labelled ones' number of channels, {channels}"
        if "" not in modalities and _modality(facts) not in {"", *modalities}:
            return "their headers name another modality than the labelled ones' do"
        if low and _width(facts) and not low <= _width(facts) <= high:
            return "they cover a far larger or smaller part of the body than the labelled ones"
        return ""

    return {row: why for row, facts in enumerate(scans.store.facts) if (why := cause(facts))}


def _modality(facts: dict[str, Any]) -> str:
    return facts["modality"] if facts["modality"] in ("ct", "mr", "pt", "us") else ""


def _width(facts: dict[str, Any]) -> float:
    """The middle one of a volume's sides in millimetres, or 0 where that is not known."""
    if len(facts["shape"]) < 3 or not facts["spacing"]:
        return 0
    return float(np.median(np.multiply(facts["shape"], facts["spacing"])))


def _is_mask(survey: Survey, row: int) -> bool:
    """A few values fill a mask, except where shrinking has blurred its edges."""
    pixels = survey.scan(row).pixels
    step = 1 + min(pixels.shape[1:3]) // 32
    counts = np.unique(pixels[:, ::step, ::step], return_counts=True)[1]
    return bool(np.sort(counts)[-_MASK_VALUES:].sum() > _FILLED * counts.sum())


def describe(pixels: np.ndarray) -> np.ndarray:
    """A row whose scale doesn't depend on other scans. Its last value says how colourful it is."""
    dims = pixels.ndim - 1
    small = resize(pixels, (32, 32) if dims == 2 else (16, 16, 16))
    small = small - small.min()
    small = (small / (np.sort(small, axis=None)[-small.size // 100] or 1)).clip(0, 1)
    grey = small.mean(axis=0)
    layout = resize(grey[None], (8, 8) if dims == 2 else (4, 4, 4)).ravel()
    layout = layout - layout.mean()
    tones = np.sort(grey, axis=None)[grey.size // 10 :: grey.size // 5][:5]
    changes = [np.abs(np.diff(grey, n, axis)).mean() for axis in range(dims) for n in (1, 2)]
    texture = np.log(np.divide(changes, grey.std() + 1e-6) + 0.01)
    tints = (small - grey).reshape(3, -1) if (dims, len(small)) == (2, 3) else np.zeros((3, 1))
    parts = layout / (np.linalg.norm(layout) + 1e-6), _TONES * tones, _TEXTURE * texture
    return np.concatenate([*parts, _COLOUR * tints.mean(axis=1), [np.abs(tints).mean()]])


def strangers(
    labelled: np.ndarray, patients: np.ndarray, scans: np.ndarray, dims: int
) -> np.ndarray:
    """Which `scans` are of another kind. Of very many, most go with their nearest in a sample."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import cdist, squareform

    count, colours = len(labelled), labelled[:, -1]
    is_grey = colours.max() < _IN_COLOUR / 10
    sample = np.vstack([labelled, np.random.default_rng(0).permutation(scans)[:_MOST_CLUSTERED]])
    distances = cdist(sample, sample)
    usual = distances[:count, :count][patients[:, None] != patients]
    if len(set(patients.tolist())) < 3:
        usual = np.append(usual, np.quantile(distances[:count, count:], 0.3))
    apart = max(
        _APART_IF_GREY if is_grey and dims == 2 else _APART, _TIMES_USUAL * np.median(usual)
    )
    clusters = fcluster(linkage(squareform(distances), "average"), apart, "distance")
    alike = np.isin(clusters, clusters[:count])
    gaps = distances[:, alike].min(axis=1)
    for cluster in np.unique(clusters[~alike]):
        own = clusters == cluster
        alike[own] = np.median(gaps[own]) < apart * (_NEAR if own.sum() > _FEW else 1)
    found = []
    for chunk in np.array_split(scans, len(scans) // 2048 + 1):
        far = cdist(chunk, sample)
        found.append(~alike[far.argmin(axis=1)] | (far.min(axis=1) > apart))
    grey_among_colour = (colours.min() > _IN_COLOUR) & (scans[:, -1] < _IN_COLOUR / 10)
    colour_among_grey = is_grey & (scans[:, -1] > _IN_COLOUR)
    return np.concatenate(found) | grey_among_colour | colour_among_grey
