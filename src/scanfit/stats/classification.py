"""How good predicted classes are. AUC and accuracy equal MedMNIST's official scoring."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from scanfit.stats.bootstrap import mean_of_defined, ratio


@dataclass(frozen=True)
class ClassOutcomes:
    """`truth`, `probabilities` and `decisions` are all cases × classes."""

    headline: ClassVar[str] = "auc"

    kind: str
    classes: tuple[str, ...]
    positive: int
    truth: np.ndarray
    probabilities: np.ndarray
    decisions: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "ClassOutcomes":
        return replace(
            self,
            truth=self.truth[rows],
            probabilities=self.probabilities[rows],
            decisions=self.decisions[rows],
        )

    def joined(self, others: list["ClassOutcomes"]) -> "ClassOutcomes":
        names = ("truth", "probabilities", "decisions")
        parts = {
            name: np.concatenate([getattr(o, name) for o in (self, *others)]) for name in names
        }
        return replace(self, **parts)  # type: ignore[arg-type]

    @property
    def scored(self) -> list[int]:
        """The columns that figures are averaged over."""
        return [self.positive] if self.kind == "binary" else list(range(len(self.classes)))

    def measure(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Means over the classes for which a metric is defined, and `metric/class` for each.

        `accuracy` is at 0.5 or the arg max; the other counts are at the stored thresholds.
        """
        truth, said = self.truth[:, self.scored], self.decisions[:, self.scored]
        total = weights.sum(axis=1)
        hit, has, called = (weights @ cells for cells in (truth & said, truth, said))
        lacks = total[:, None] - has
        auc, precision = self._rankings(weights)
        each = {
            "auc": auc,
            "average_precision": precision,
            "sensitivity": ratio(hit, has),
            "specificity": ratio(lacks - called + hit, lacks),
            "f1": ratio(2 * hit, has + called),
        }
        found = {name: mean_of_defined(columns) for name, columns in each.items()}
        if self.kind == "multilabel":
            right = ((self.probabilities > 0.5) == self.truth).mean(axis=1)
        else:
            right = self.probabilities.argmax(axis=1) == self.truth.argmax(axis=1)
        found["accuracy"] = weights @ right / total
        found["balanced_accuracy"] = found["sensitivity"]
        if self.kind in ("binary", "multilabel"):
            balanced = (each["sensitivity"] + each["specificity"]) / 2
            found["balanced_accuracy"] = mean_of_defined(balanced)
            found["accuracy_at_threshold"] = weights @ (truth == said).mean(axis=1) / total
        if self.kind == "ordinal":
            gaps = np.subtract.outer(self.scored, self.scored) ** 2
            observed = weights @ gaps[truth.argmax(axis=1), said.argmax(axis=1)]
            found["kappa"] = 1 - ratio(observed * total, ((has @ gaps) * called).sum(axis=1))
        squares = (self.probabilities[:, self.scored] - truth) ** 2
        found["brier"] = weights @ squares.mean(axis=1) / total
        for column, name in enumerate(self.classes if self.kind != "binary" else ()):
            found |= {f"{metric}/{name}": columns[:, column] for metric, columns in each.items()}
        return found

    def measure_headline(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        return {"auc": mean_of_defined(self._rankings(weights)[0])}

    def _rankings(self, weights: np.ndarray) -> np.ndarray:
        """(AUC, average precision) × draws × scored classes."""
        each = [_ranking(self.truth[:, c], self.probabilities[:, c], weights) for c in self.scored]
        return np.stack(each, axis=-1)


def curve(
    truth: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct score, falling, with the true and false positives at or above it."""
    order = np.argsort(-scores, kind="stable")
    last = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    weights = weights[:, order]
    hits = np.cumsum(weights * truth[order], axis=1)[:, last]
    return scores[order][last], hits, np.cumsum(weights, axis=1)[:, last] - hits


def _ranking(
    truth: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """AUC and average precision."""
    _, hits, alarms = curve(truth, scores, weights)
    new_hits, new_alarms = (np.diff(counts, axis=1, prepend=0) for counts in (hits, alarms))
    area = (new_alarms * (hits - new_hits / 2)).sum(axis=1)
    precision = (new_hits * hits / np.maximum(hits + alarms, 1)).sum(axis=1)
    return ratio(area, hits[:, -1] * alarms[:, -1]), ratio(precision, hits[:, -1])
