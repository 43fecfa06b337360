"""Choosing the preprocessing, from the training split alone."""

import math
import re
from collections import Counter

import numpy as np

from scanfit.auto.request import Request
from scanfit.dataset.study import Study
from scanfit.dataset.survey import DEFAULT_LIMIT
from scanfit.pipeline.preprocessing import Intensity, Preprocessing

_SAMPLED_CASES, _SAMPLED_VOXELS = 24, 50_000
#: Of the usual modalities, only CT goes this far below zero. Air is at -1000.
_CT_BELOW, _AIR, _BONE = -100, -1024, 4000
_NOT_CT = re.compile(
    r"(?<![a-z])(mr|t1|t2|flair|adc|dwi|swi|qsm|pet|pt|suv|spect|zscore|nonorm|rescale|rgb)"
)


def reading_limit(request: Request) -> int:
    """A recipe that crops keeps a quarter more, for the borders that it removes."""
    crops = request.changes.get("crop", request.named and request.named.crop)
    return round((request.size or DEFAULT_LIMIT) * (1.25 if crops else 1))


def plan_preprocessing(study: Study, request: Request, voxels: int, whole: bool) -> Preprocessing:
    """A median volume is coarsened to at most `voxels`. `whole` gives every image one shape."""
    survey, rows = study.survey, study.splits.rows("train")
    facts = [survey.store.facts[row] for row in rows]
    channels = int(np.quantile([f["channels"] for f in facts], 0.9, method="lower"))
    windows = _windows(study, request, channels)
    ready_made = all(survey.cases[row].image.array is not None for row in rows)
    intensity: Intensity = "stretch" if survey.dims == 2 and channels in (1, 3) else "standard"
    if any(windows):
        intensity = "standard"
    elif (channels == 3 and survey.dims == 2 and not ready_made) or (
        ready_made and all(f["bits"] == "8" for f in facts)
    ):
        intensity = "fixed"

    recipe = request.recipe("classify")
    shapes, spacing = np.array([f["shape"] for f in facts], dtype=float), None
    if survey.dims == 2:
        median, longest = np.median(shapes, axis=0), request.size or DEFAULT_LIMIT
        sides = np.full(2, median.max()) if whole else median
        shape = sides * min(1, longest / sides.max())
    else:
        spacings = np.array([f["spacing"] or (1, 1, 1) for f in facts])
        extent = np.median(shapes * spacings, axis=0)
        spacing = _coarsened(np.median(spacings, axis=0), extent, voxels)
        shape = np.full(3, request.size) if request.size and whole else extent / spacing
        whole = whole or (not facts[0]["spacing"] and math.prod(shapes.max(axis=0)) > voxels)
    fixed = whole or spacing is None
    return Preprocessing(
        survey.dims,
        channels,
        reading_limit(request),
        intensity,
        windows if intensity == "standard" else (),
        shape=tuple(max(1, round(side)) for side in shape) if fixed else None,
        spacing=None if fixed or spacing is None else tuple(spacing.round(5).tolist()),
        crop=recipe.crop and whole and survey.dims == 2,
        channel_names=survey.manifest.channels,
    )


def prepared_spacing(study: Study, steps: Preprocessing) -> tuple[float, ...] | None:
    """The median size of a voxel after resampling, which may change each axis differently."""
    if steps.spacing or steps.crop:
        return steps.spacing
    facts = [study.survey.store.facts[row] for row in study.splits.rows("train")]
    extents = [np.multiply(fact["shape"], fact["spacing"] or 1) for fact in facts]
    return tuple((np.median(extents, axis=0) / steps.shape).tolist())


def _coarsened(spacing: np.ndarray, extent: np.ndarray, voxels: int) -> np.ndarray:
    """The finest axes give way first, so thick slices stay as they are."""
    while math.prod(extent / spacing) > voxels:
        spacing = np.maximum(spacing, spacing.min() * 1.02)
    return spacing


def _modality(name: str) -> str:
    """What a channel's name says, such as `CT_image` or `T1c`. `arterial` says nothing."""
    if re.search(r"(?<![a-z])(ce|nc|ld)?cta?(?![a-z])", name.lower()):
        return "ct"
    return "other" if _NOT_CT.search(name.lower()) else ""


def _like_ct(image: np.ndarray) -> bool:
    """For a file that names no modality. A reconstructed PET also dips below zero, but its values
    reach far higher than bone's, and a phase image reaches equally far to both sides."""
    low, high = float(image.min()), float(image.max())
    if low > _CT_BELOW or (low < 2 * _AIR and abs(low + high) < 0.002 * high):
        return False
    return bool(np.count_nonzero(image > _BONE) < 0.01 * image.size)


def _windows(
    study: Study, request: Request, channels: int
) -> tuple[tuple[float, float] | None, ...]:
    """For each CT channel, the range of the labelled structures with a margin, or of everything.

    An 8-bit picture of a CT slice has been windowed already, and holds no Hounsfield units.
    """
    survey, rng = study.survey, np.random.default_rng(0)
    rows = [
        row for row in study.splits.rows("train") if survey.store.facts[row]["channels"] == channels
    ]
    rows = rows[:: math.ceil(len(rows) / _SAMPLED_CASES)]
    headers = Counter(survey.store.facts[row]["modality"] for row in rows)
    header = max(headers, key=lambda modality: (bool(modality), headers[modality]))
    # The header is the first channel's. In a PET/CT, it says nothing about the others.
    stated = [header, *["" if header in ("ct", "pt") else header] * (channels - 1)]
    named = [_modality(name) for name in survey.manifest.modalities] + [""] * channels
    windows: list[tuple[float, float] | None] = []
    for channel in range(channels):
        images = [survey.scan(row).pixels[channel] for row in rows]
        modality = request.options.modality or named[channel] or stated[channel]
        is_ct = modality == "ct" if modality else np.mean(list(map(_like_ct, images))) >= 0.5
        if not is_ct or (survey.dims == 2 and survey.store.facts[rows[0]]["bits"] == "8"):
            windows.append(None)
            continue
        inside = [
            i[survey.mask(row) > 0]
            for i, row in zip(images, rows, strict=True)
            if survey.manifest.has_masks
        ]
        inside = [values for values in inside if values.size]
        drawn = [rng.choice(values.ravel(), _SAMPLED_VOXELS) for values in inside or images]
        low, high = np.percentile(drawn, [0.5, 99.5] if inside else [0.1, 99.99]).tolist()
        margin = max(100, (high - low) / 4)
        windows.append((float(round(max(low - margin, _AIR))), float(round(high + margin))))
    return tuple(windows)
