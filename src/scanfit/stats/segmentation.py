"""How good predicted masks are, per case and structure, in the scan's own millimetres."""

import math
from dataclasses import dataclass, replace

import numpy as np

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
from scanfit.stats.summary import Outcomes

METRICS = ("dice", "hd95", "surface_dice", "false_positive_rate")
#: Surfaces this close count as the same, in millimetres (pixels where there is no spacing).
TOLERANCE = 1.0


@dataclass(frozen=True)
class MaskOutcomes(Outcomes):
    """`scores` is cases × structures × `METRICS`, NaN where one is undefined.

    The structures `left_out` don't enter the means of Dice and of the distances.
    """

    headline = "dice"
    cells = ("scores",)

    classes: tuple[str, ...]
    scores: np.ndarray
    left_out: tuple[str, ...] = ()

    def without_rare(self, patients: np.ndarray) -> "MaskOutcomes":
        """Leaves the structures that too few patients have out of the means."""
        rare = too_few(count_patients(np.isfinite(self.scores[..., 0]), patients))
        return replace(self, left_out=tuple(np.array(self.classes)[rare].tolist()))

    def measure(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """The mean over cases for each structure, as `metric/structure`, and the mean of those."""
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
        return found

    def _kept(self, metric: str) -> list[bool]:
        return [metric == "false_positive_rate" or n not in self.left_out for n in self.classes]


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
