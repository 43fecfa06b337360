"""The ROC and precision-recall curves, and their areas, for weighted cases."""

import numpy as np

from scanfit.stats.bootstrap import ratio


def curve(
    truth: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct score, falling, with the true and false positives at or above it."""
    order = np.argsort(-scores, kind="stable")
    last = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    weights = weights[:, order]
    hits = np.cumsum(weights * truth[order], axis=1)[:, last]
    return scores[order][last], hits, np.cumsum(weights, axis=1)[:, last] - hits


def areas(
    truth: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """AUC and average precision."""
    _, hits, alarms = curve(truth, scores, weights)
    new_hits, new_alarms = (np.diff(counts, axis=1, prepend=0) for counts in (hits, alarms))
    area = (new_alarms * (hits - new_hits / 2)).sum(axis=1)
    precision = (new_hits * hits / np.maximum(hits + alarms, 1e-12)).sum(axis=1)
    return ratio(area, hits[:, -1] * alarms[:, -1]), ratio(precision, hits[:, -1])
