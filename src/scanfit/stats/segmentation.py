"""How good predicted masks are, per case and structure, in the scan's own millimetres."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from scanfit.stats.agreement import TITLES, agreement
from scanfit.stats.bootstrap import (
    SMOOTH,
    Support,
    count_patients,
    effective_patients,
    mean_of_defined,
    ratio,
    support_of_mean,
    too_few,
)
from scanfit.stats.shapes import Objects, units
from scanfit.stats.summary import Outcomes

METRICS = ("dice", "hd95", "surface_dice", "false_positive_rate")
DISTANCES = ("hd95", "surface_dice")
MEASURES = ("size", "diameter", "circumference")
SIZES = tuple(f"{side}_{measure}" for measure in MEASURES for side in ("true", "predicted"))
LESIONS = ("true_lesions", "found_lesions", "false_lesions")
#: A lesion is found, and a predicted object is not false, if this share lies in the other mask.
LEAST_OVERLAP = 0.1
#: An object of fewer voxels is a slip of the brush, and no lesion.
LEAST_VOXELS = 4
#: Surfaces this close count as the same, in millimetres (pixels where there is no spacing).
TOLERANCE = 1.0


@dataclass(frozen=True)
class MaskOutcomes(Outcomes):
    """`scores` is cases × structures × `METRICS`, NaN where one is undefined.

    `sizes` and `lesions` have `SIZES` and `LESIONS` in the same way. Lengths are in `unit`.
    The structures `left_out` don't enter the means of Dice and of the distances.
    """

    headline = "dice"
    cells = ("scores", "sizes", "lesions")

    classes: tuple[str, ...]
    scores: np.ndarray
    left_out: tuple[str, ...] = ()
    sizes: np.ndarray = field(default_factory=lambda: np.empty(0))
    lesions: np.ndarray = field(default_factory=lambda: np.empty(0))
    unit: str = ""
    dims: int = 0

    def __post_init__(self) -> None:
        for name in ("sizes", "lesions"):
            if getattr(self, name).ndim == 1:
                object.__setattr__(self, name, self.scores[..., :0])

    @property
    def units(self) -> dict[str, str]:
        """Those of the `MEASURES` that these cases have."""
        return units(self.unit, self.dims) if self.sizes.shape[-1] else {}

    def pairs(self, measure: str) -> tuple[np.ndarray, np.ndarray]:
        """The true and the predicted values, as cases × structures."""
        at = SIZES.index(f"true_{measure}")
        return self.sizes[..., at], self.sizes[..., at + 1]

    def without_rare(self, patients: np.ndarray) -> "MaskOutcomes":
        """Leaves the structures that too few patients have out of the means."""
        rare = too_few(count_patients(np.isfinite(self.scores[..., 0]), patients))
        return replace(self, left_out=tuple(np.array(self.classes)[rare].tolist()))

    def measure(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """A structure's own figure is `metric/structure`. Sizes have no mean over structures."""
        found = self._means(weights)
        for measure in self.units:
            true, predicted = self.pairs(measure)
            for figure, each in agreement(predicted - true, weights).items():
                found |= {f"{measure}_{figure}/{n}": each[:, a] for a, n in enumerate(self.classes)}
        for part, (counts, known) in self._lesion_counts().items():
            true, hit, false = (weights @ counts).T
            found[f"lesion_sensitivity{part}"] = ratio(hit, true)
            found[f"false_lesions{part}"] = ratio(false, weights @ known)
        return found

    def measure_headline(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        return {self.headline: self._means(weights)[self.headline]}

    def _lesion_counts(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Cases × `LESIONS`, and where they are known: of all structures together, and of each."""
        if not self.lesions.shape[-1]:
            return {}
        counts, known = np.nan_to_num(self.lesions), np.isfinite(self.lesions[..., 0])
        each = {f"/{name}": (counts[:, at], known[:, at]) for at, name in enumerate(self.classes)}
        return {"": (counts.sum(axis=1), known.any(axis=1))} | each

    def _means(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """The mean over cases for each structure, and the mean of those."""
        found = {}
        for metric, scores in zip(METRICS, np.moveaxis(self.scores, -1, 0), strict=True):
            each = ratio(weights @ np.nan_to_num(scores), weights @ np.isfinite(scores))
            found[metric] = mean_of_defined(each[:, self._kept(metric)])
            found |= {f"{metric}/{name}": each[:, at] for at, name in enumerate(self.classes)}
        return found

    def supports(self, patients: np.ndarray) -> dict[str, Support]:
        found: dict[str, Support] = {}
        for metric, scores in zip(METRICS, np.moveaxis(self.scores, -1, 0), strict=True):
            defined, kept = np.isfinite(scores), self._kept(metric)
            counts = effective_patients(defined, patients)
            (everyone,) = effective_patients(defined[:, kept].any(axis=1, keepdims=True), patients)
            own = {f"{metric}/{n}": Support(c) for n, c in zip(self.classes, counts, strict=True)}
            own[metric] = support_of_mean(counts[kept], everyone)
            limits = 0.0, math.inf if metric == "hd95" else 1.0
            reach = 1.0 if metric == "false_positive_rate" else SMOOTH
            found |= {name: replace(s, limits=limits, reach=reach) for name, s in own.items()}
        for measure in self.units:
            counts = effective_patients(np.isfinite(self.pairs(measure)[0]), patients)
            for name, count in zip(self.classes, counts, strict=True):
                signed = Support(count, (-math.inf, math.inf))
                found |= {f"{measure}_{figure}/{name}": signed for figure in TITLES}
                found[f"{measure}_mae/{name}"] = Support(count, (0.0, math.inf), SMOOTH)
        for part, (counts, known) in self._lesion_counts().items():
            ill, everyone = effective_patients(np.column_stack([counts[:, 0], known]), patients)
            reach = max(SMOOTH, ill / max(counts[:, 0].sum(), 1))  # 1 with one lesion per patient
            found[f"lesion_sensitivity{part}"] = Support(ill, reach=reach)
            found[f"false_lesions{part}"] = Support(everyone, (0.0, math.inf))
        return found

    def about(self, name: str) -> dict[str, Any]:
        metric, slash, structure = name.partition("/")
        if metric in ("lesion_sensitivity", "false_lesions"):
            own = self.lesions[:, [self.classes.index(structure)]] if slash else self.lesions
            true, hit, false = map(int, np.nansum(own, axis=(0, 1)))
            if metric == "false_lesions":
                return {"count": false}
            several = int((own[..., 0] > 1).any(axis=1).sum())
            return {"found": hit, "missed": true - hit, "cases_with_several": several}
        if metric == "surface_dice" and self.unit:
            return {"tolerance": TOLERANCE, "tolerance_unit": self.unit}
        unit = self.unit if metric == "hd95" else self.units.get(metric.partition("_")[0])
        return {"unit": unit} if unit else {}

    def _kept(self, metric: str) -> list[bool]:
        return [metric == "false_positive_rate" or n not in self.left_out for n in self.classes]


def compare_objects(truth: np.ndarray, found: np.ndarray, steps: np.ndarray | None) -> list[float]:
    """`SIZES` and `LESIONS` for one structure. A case without the structure has no sizes."""
    true, predicted = Objects(truth), Objects(found)
    both = [one.measured(steps) if len(true.sizes) else {} for one in (true, predicted)]
    lesions = true.sizes >= LEAST_VOXELS
    hit = lesions & (true.covered(found) >= LEAST_OVERLAP)
    false = (predicted.sizes >= LEAST_VOXELS) & (predicted.covered(truth) < LEAST_OVERLAP)
    sizes = [side.get(measure, np.nan) for measure in MEASURES for side in both]
    return [*sizes, lesions.sum(), hit.sum(), false.sum()]


def score_mask(truth: np.ndarray, found: np.ndarray, spacing: tuple[float, ...]) -> list[float]:
    """`METRICS` for one structure.

    Without the structure, only whether anything was found counts. A structure that was missed
    altogether is as far away as the scan's diagonal, so that missing it can't improve the mean.
    """
    if not truth.any():
        return [np.nan, np.nan, np.nan, float(found.any())]
    if not found.any():
        return [0.0, float(np.linalg.norm(np.multiply(truth.shape, spacing))), 0.0, np.nan]
    from scipy.ndimage import binary_erosion, find_objects
    from scipy.spatial import KDTree

    (box,) = find_objects((truth | found).view(np.uint8))
    truth, found = truth[box], found[box]
    one, other = (np.argwhere(mask & ~binary_erosion(mask)) * spacing for mask in (truth, found))
    there, back = (
        KDTree(a, leafsize=64, compact_nodes=True).query(b, workers=-1)[0]
        for a, b in ((one, other), (other, one))
    )
    return [
        float(2 * np.count_nonzero(truth & found) / (truth.sum() + found.sum())),
        float(max(np.percentile(there, 95), np.percentile(back, 95))),
        float((np.concatenate([there, back]) <= TOLERANCE + 1e-6).mean()),
        np.nan,
    ]
