"""How good predicted classes are."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from scanfit.stats.bootstrap import (
    Support,
    count_patients,
    effective_patients,
    mean_of_defined,
    ratio,
    support_of_mean,
    too_few,
)
from scanfit.stats.calibration import slope_and_intercept
from scanfit.stats.curves import areas
from scanfit.stats.summary import Outcomes

#: Each positive case counts itself, so average precision and its draws are too high by up to about
#: this over the number of positives. A mean over classes has less spread, but keeps that bias.
_PRECISION_BIAS = 0.5
_CELLS = ("truth", "probabilities", "decisions", "known", "decided")
#: Each class has these figures. The other means rest on all cases, however rare a class is.
_BY_CLASS = ("auc", "average_precision", "sensitivity", "specificity", "f1")


@dataclass(frozen=True)
class ClassOutcomes(Outcomes):
    """The arrays are all cases × classes.

    `known` is false where a finding wasn't recorded, and `decided` where the model makes no
    decision on it. The classes `left_out` don't enter the means. With `medmnist` none is left out,
    as in that benchmark's official scoring.
    """

    headline = "auc"
    cells = _CELLS
    smooth = ("auc", "average_precision", "brier")

    kind: str
    classes: tuple[str, ...]
    positive: int
    truth: np.ndarray
    probabilities: np.ndarray
    decisions: np.ndarray
    known: np.ndarray = field(default_factory=lambda: np.array(True))
    decided: np.ndarray = field(default_factory=lambda: np.array(True))
    left_out: tuple[str, ...] = ()
    medmnist: bool = False

    def __post_init__(self) -> None:
        for name in ("known", "decided"):
            object.__setattr__(self, name, np.broadcast_to(getattr(self, name), self.truth.shape))
        object.__setattr__(self, "truth", self.truth & self.known)
        object.__setattr__(self, "decisions", self.decisions & self.decided)

    def named(self, flags: np.ndarray) -> list[str]:
        return ["|".join(np.array(self.classes)[row]) or "No Finding" for row in flags]

    @property
    def scored(self) -> list[int]:
        """The columns that have figures."""
        return [self.positive] if self.kind == "binary" else list(range(len(self.classes)))

    def without_rare(self, patients: np.ndarray) -> "ClassOutcomes":
        """Leaves the classes with too few positive or negative patients out of the means."""
        if self.kind == "binary" or self.medmnist:
            return self
        rare = too_few(rarer_side(self.truth, self.known, patients))
        return replace(self, left_out=tuple(np.array(self.classes)[rare].tolist()))

    def measure(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Means over the classes for which a metric is defined, and `metric/class` for each.

        All counts are of `decisions`, except that `medmnist_accuracy` is at 0.5 or the arg max.
        """
        truth, chances, said, known, decided = (getattr(self, n)[:, self.scored] for n in _CELLS)
        judged = known & decided
        has, lacks, called = (weights @ (cells & judged) for cells in (truth, ~truth, said))
        hit, cleared = (weights @ (cells & judged) for cells in (truth & said, ~truth & ~said))
        auc, precision = self._rankings(weights)
        each = {
            "auc": auc,
            "average_precision": precision,
            "sensitivity": ratio(hit, has),
            "specificity": ratio(cleared, lacks),
            "f1": ratio(2 * hit, has + called),
        }
        found = {name: self._mean(columns) for name, columns in each.items()}
        # These have no mean, as a class that is never called would drop out of it.
        each |= {"ppv": ratio(hit, called), "npv": ratio(cleared, weights @ (~said & judged))}
        if self.kind == "binary":
            found |= {name: each[name][:, 0] for name in ("ppv", "npv")}
        total, recorded = weights.sum(axis=1), weights @ known
        if self.kind in ("binary", "multilabel"):
            accuracy = mean_of_defined(ratio(hit + cleared, has + lacks))
            balanced = self._mean((each["sensitivity"] + each["specificity"]) / 2)
            found["accuracy_at_threshold"] = accuracy
        else:
            accuracy, balanced = hit.sum(axis=1) / total, found["sensitivity"]
        found |= {"accuracy": accuracy, "balanced_accuracy": balanced}
        if self.kind == "multilabel":
            right = weights @ (((chances > 0.5) == truth) & known)
            found["medmnist_accuracy"] = mean_of_defined(ratio(right, recorded))
        else:
            right = self.probabilities.argmax(axis=1) == self.truth.argmax(axis=1)
            found["medmnist_accuracy"] = weights @ right / total
        if self.kind == "ordinal":
            gaps = np.subtract.outer(self.scored, self.scored) ** 2
            observed = weights @ gaps[truth.argmax(axis=1), said.argmax(axis=1)]
            found["kappa"] = 1 - ratio(observed * total, ((has @ gaps) * called).sum(axis=1))
        found["brier"] = mean_of_defined(
            ratio(weights @ ((chances - truth) ** 2 * known), recorded)
        )
        for column, name in enumerate(self.classes if self.kind != "binary" else ()):
            found |= {f"{metric}/{name}": columns[:, column] for metric, columns in each.items()}
        return found

    def measure_headline(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        return {"auc": self._mean(self._rankings(weights)[0])}

    def supports(self, patients: np.ndarray) -> dict[str, Support]:
        truth, _, said, known, decided = (getattr(self, n)[:, self.scored] for n in _CELLS)
        judged, others = known & decided, known & ~truth
        positives, negatives, recorded, has, lacks, called, seen = (
            effective_patients(cells, patients)
            for cells in (
                truth,
                others,
                known,
                truth & judged,
                others & judged,
                said & judged,
                judged,
            )
        )
        (everyone,) = effective_patients(known.any(axis=1, keepdims=True), patients)
        counts = np.minimum(positives, negatives), positives, has, lacks, (has + called) / 2
        found, kept = {}, self._kept
        for metric, each in zip(_BY_CLASS, counts, strict=True):
            found[metric] = support_of_mean(each[kept], everyone)
            found |= {f"{metric}/{n}": Support(c) for n, c in zip(self.classes, each, strict=False)}
        for metric, each in (
            ("ppv", called),
            ("npv", effective_patients(~said & judged, patients)),
        ):
            found |= {
                self._key(metric, c): Support(n) for c, n in zip(self.scored, each, strict=True)
            }
        if (counted := positives[kept & (positives > 0)]).size > 1:
            bias = _PRECISION_BIAS * (1 / counted).mean()
            found["average_precision"] = replace(found["average_precision"], bias=bias)
        # In a mean over all patients, the added one errs on one class at least, and not on all.
        reach = 1 / len(self.scored)
        found["specificity"] = replace(found["specificity"], reach=1 / kept.sum())
        if self.kind in ("binary", "multilabel"):
            both = np.append(has[kept], lacks[kept])
            found["balanced_accuracy"] = support_of_mean(both, everyone)
            found["accuracy"] = replace(support_of_mean(seen, everyone), reach=reach)
            found["accuracy_at_threshold"] = found["accuracy"]
            found["brier"] = replace(support_of_mean(recorded, everyone), reach=reach)
            found["medmnist_accuracy"] = found["brier"]
        else:
            found["balanced_accuracy"] = found["sensitivity"]
            found["accuracy"] = found["medmnist_accuracy"] = Support(everyone)
            found["brier"] = Support(everyone, (0.0, 2 * reach))
        # Agreement beyond chance shows only in the patients outside the commonest grade.
        return found | {"kappa": Support(lacks.min(), (-1.0, 1.0))}

    def details(self, patients: np.ndarray) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for column in self.scored:
            rows = self.known[:, column]
            truth, chances = self.truth[rows, column], self.probabilities[rows, column]
            slope, intercept = slope_and_intercept(truth, chances, patients[rows])
            own = {"calibration_slope": slope, "calibration_intercept": intercept}
            found |= {self._key(metric, column): figure for metric, figure in own.items()}
            found[self._key("counts", column)] = self.counts(column)
        return found

    def counts(self, column: int) -> dict[str, int]:
        """The positive and negative labels of a class, and how the decisions on them fell."""
        truth, _, said, known, decided = (getattr(self, name)[:, column] for name in _CELLS)
        lacks, cleared = known & ~truth, decided & ~said
        cells = {"positive": truth, "negative": lacks, "tp": truth & said, "fp": lacks & said}
        cells |= {"fn": truth & cleared, "tn": lacks & cleared}
        return {name: int(each.sum()) for name, each in cells.items()}

    def _key(self, metric: str, column: int) -> str:
        return metric if self.kind == "binary" else f"{metric}/{self.classes[column]}"

    @property
    def _kept(self) -> np.ndarray:
        return np.array([self.classes[column] not in self.left_out for column in self.scored])

    def _mean(self, columns: np.ndarray) -> np.ndarray:
        return mean_of_defined(columns[:, self._kept])

    def _rankings(self, weights: np.ndarray) -> np.ndarray:
        """(AUC, average precision) × draws × scored classes."""
        each = [
            areas(self.truth[:, c], self.probabilities[:, c], weights * self.known[:, c])
            for c in self.scored
        ]
        return np.stack(each, axis=-1)


def rarer_side(truth: np.ndarray, known: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """For each class, its positive or its negative patients, whichever are fewer."""
    return np.minimum(*(count_patients(cells & known, patients) for cells in (truth, ~truth)))
