"""How good predicted masks are, per case and structure, in the scan's own millimetres."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from scanfit.stats.bootstrap import mean_of_defined, ratio

METRICS = ("dice", "hd95", "surface_dice", "false_positive_rate")
#: Surfaces this close count as the same, in millimetres (pixels where there is no spacing).
TOLERANCE = 1.0


@dataclass(frozen=True)
class MaskOutcomes:
    """`scores` is cases × structures × `METRICS`, NaN where one is undefined."""

    headline: ClassVar[str] = "dice"

    classes: tuple[str, ...]
    scores: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "MaskOutcomes":
        return replace(self, scores=self.scores[rows])

    def joined(self, others: list["MaskOutcomes"]) -> "MaskOutcomes":
        return replace(self, scores=np.concatenate([part.scores for part in (self, *others)]))

    def measure(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """The mean over cases for each structure, as `metric/structure`, and the mean of those."""
        found = {}
        for metric, scores in zip(METRICS, np.moveaxis(self.scores, -1, 0), strict=True):
            each = ratio(weights @ np.nan_to_num(scores), weights @ np.isfinite(scores))
            found[metric] = mean_of_defined(each)
            found |= {f"{metric}/{name}": each[:, at] for at, name in enumerate(self.classes)}
        return found

    def measure_headline(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        return {"dice": self.measure(weights)["dice"]}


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
