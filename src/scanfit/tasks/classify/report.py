"""What is said and shown of predicted classes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from scanfit.errors import some
from scanfit.stats.bootstrap import interval_text
from scanfit.stats.tables import Table
from scanfit.tasks.classify.charts import charts
from scanfit.tasks.classify.outcomes import ClassOutcomes
from scanfit.tasks.reporting import TOO_FEW, Chart, Example, Figures, Reporting, not_above

if TYPE_CHECKING:
    from scanfit.model.model import Model

_RULES = {
    "youden": "Youden's index",
    "f1": "highest F1",
    "prevalence": "matching how often it occurs",
    "eer": "equal error rates",
    "sens": "a sensitivity of {}",
    "spec": "a specificity of {}",
}
_CELLS, _DECIDED = ("tp", "fp", "fn", "tn"), ("sensitivity", "specificity", "ppv", "npv", "f1")


class ClassReporting(Reporting):
    names = {  # noqa: RUF012
        "auc": "AUC",
        "accuracy": "Accuracy",
        "balanced_accuracy": "Balanced accuracy",
        "sensitivity": "Sensitivity",
        "specificity": "Specificity",
        "ppv": "PPV",
        "npv": "NPV",
        "f1": "F1",
        "average_precision": "Average precision",
        "kappa": "Quadratic kappa",
        "brier": "Brier score",
    }
    main, by_site = ("auc", "accuracy", "kappa"), ("auc", "sensitivity", "specificity")
    scale, examples_title = "0.5 is chance, 1 is perfect", "The most confident errors"
    loss = "the cross-entropy"

    @property
    def title(self) -> str:
        kind, classes, positive = self.target.kind, self.target.classes, self.target.positive
        if kind == "binary":
            return f"“{classes[positive]}” against “{classes[1 - positive]}”"
        noun = {"multilabel": "findings", "ordinal": "grades"}.get(kind, "classes")
        return f"Classification of {len(classes)} {noun}"

    @property
    def headline(self) -> str:
        return "an AUC" if self.target.kind == "binary" else "a mean AUC"

    def trivial(self, figures: Figures, outcomes: ClassOutcomes) -> str:
        """A threshold trades accuracy for sensitivity on purpose, so there both must be poor."""
        chance = not_above(figures["auc"], 0.5, "chance")
        if self.target.kind == "multilabel" or (commonest := outcomes.truth.mean(0).max()) == 1:
            return chance
        trades = self.target.kind == "binary" and figures["balanced_accuracy"]["value"] > 0.5
        if trades or figures["accuracy"]["value"] > commonest + 1e-9:
            return chance
        return "This model's answers are no better than always naming the commonest class."

    def verdict(self, figures: Figures, outcomes: ClassOutcomes) -> str:
        def percent(name: str) -> str:
            return f"{figures[name]['value'] or 0:.0%}"

        if self.target.kind == "binary":
            return (
                f"At its threshold it finds {percent('sensitivity')} of the positive images "
                f"and clears {percent('specificity')} of the others."
            )
        if self.target.kind != "multilabel":
            return f"It names the right class for {percent('accuracy')} of them."
        if not (judged := outcomes.known & outcomes.decided).any():
            return ""
        called, present = (
            (c & judged).sum(axis=1).mean() for c in (outcomes.decisions, outcomes.truth)
        )
        return f"It calls {called:.2f} findings per image, where the labels have {present:.2f}."

    def caveat(self, metrics: Figures) -> str:
        if not (names := metrics.get("threshold", {}).get("undecided")):
            return ""
        return (
            f"No decision is made on {some(names)}, and only a probability is given: there were "
            "too few held-out patients to set a threshold. Add cases, or hold out more with "
            "--folds 5."
        )

    def note(self, metrics: Figures, outcomes: ClassOutcomes) -> str:
        text = "AUC, sensitivity, specificity and F1 are means of each class against the rest."
        if "threshold" in metrics:
            text = "Accuracy, sensitivity, specificity and F1 are those of the model's decisions. "
            text += "Each figure is a mean over the findings. " * (self.target.kind == "multilabel")
            text += self._threshold(metrics)
        if outcomes.medmnist and "test_all" in metrics:
            text += (
                " MedMNIST's official accuracy, at 0.5 or the likeliest class and on all test "
                f"images, is {interval_text(metrics['test_all']['medmnist_accuracy'])}."
            )
        return text

    def methods(self, metrics: Figures, outcomes: ClassOutcomes) -> list[str]:
        calibrated = metrics.get("threshold", {}).get("cases") != 0
        return [
            "Probabilities were calibrated by a temperature and a bias on held-out images."
            * calibrated,
            self._threshold(metrics),
            "The calibration slope and intercept are from logistic regressions of the labels on "
            "the logits, with Wald intervals that allow for several images of a patient.",
            "Labels that were uncertain or not recorded were left out of training and of all "
            "figures." * (not outcomes.known.all()),
        ]

    def card(self, metrics: Figures) -> list[str]:
        rule = self._threshold(metrics) or "That is the likeliest one."
        classes = "; ".join(self.target.classes)
        return [
            f"- `probabilities`: calibrated, for the classes {classes}, in that order.",
            f"- `decisions`: true for each predicted class. {rule}",
        ]

    def by_class(self, metrics: Figures, figures: Figures, outcomes: ClassOutcomes) -> list[Table]:
        classes = figures.get("classes") or {self.target.classes[self.target.positive]: figures}
        cuts, scores, decisions = metrics.get("threshold", {}).get("thresholds", ()), [], []
        for at, (name, own) in enumerate(classes.items()):
            first, counts = {self.part: self.marked(name, figures)}, own["counts"]
            row = first | {"Positive": counts["positive"], "Negative": counts["negative"]}
            row |= {self.names[metric]: own[metric] for metric in ("auc", "average_precision")}
            scores.append(
                row | {f"Calibration {n}": own[f"calibration_{n}"] for n in ("slope", "intercept")}
            )
            row = first | ({"Threshold": cuts[at]} if cuts else {})
            judged = any(counts[cell] for cell in _CELLS)
            row |= {cell.upper(): counts[cell] if judged else None for cell in _CELLS}
            decisions.append(row | {self.names[metric]: own[metric] for metric in _DECIDED})
        ideal = (
            "A slope of 1 and an intercept of 0 are ideal. A lower slope means probabilities that "
            "are too sure, and a lower intercept ones that are too high."
        )
        prevalence = "PPV and NPV hold only where the class is as common as here."
        prevalence += " The counts are at each fold's own threshold." * (
            bool(cuts) and figures is metrics.get("out_of_fold")
        )
        return [
            Table("classes", scores, TOO_FEW * ("left_out" in figures) + ideal),
            Table("decisions", decisions, prevalence),
            self.confusion(outcomes),
        ]

    def confusion(self, outcomes: ClassOutcomes) -> Table:
        """Labels by predictions, or for findings the four counts of each."""
        if self.target.kind == "multilabel":
            titles = [cell.upper() for cell in _CELLS]
            counts = [[own[n] for n in _CELLS] for own in map(outcomes.counts, outcomes.scored)]
        else:
            titles = list(outcomes.classes)
            counts = (outcomes.truth.T.astype(int) @ outcomes.decisions).tolist()
        rows = [
            {"True label": name} | dict(zip(titles, row, strict=True))
            for name, row in zip(outcomes.classes, counts, strict=True)
        ]
        return Table("confusion", rows, shown=False)

    def charts(self, outcomes: ClassOutcomes) -> Iterable[Chart]:
        return charts(outcomes)

    def examples(self, model: Model, cases: list[Any], outcomes: ClassOutcomes) -> list[Example]:
        from scanfit.tasks.saliency import affordable, saliency

        chances, several = outcomes.probabilities, outcomes.kind == "multilabel"
        wrong = (outcomes.decisions != outcomes.truth) & (several | outcomes.decisions)
        wrong &= outcomes.known & outcomes.decided
        sureness = np.where(wrong, np.abs(chances - outcomes.truth), -1)
        count, found = affordable(model), []
        for at in np.argsort(-sureness.max(axis=1))[:count]:
            if sureness[at, column := int(sureness[at].argmax())] >= 0:
                image, (label,) = cases[at][0], outcomes.named(outcomes.truth[[at]])
                text = f"Label: {label}. p({outcomes.classes[column]}) = {chances[at, column]:.2f}"
                heat = saliency(model, image, column)
                found.append(Example(text, image, heat=heat))
        return found

    def _threshold(self, metrics: Figures) -> str:
        if not (found := metrics.get("threshold")):
            return ""
        name, _, goal = found["rule"].partition("@")
        rule = _RULES[name].format(goal)
        if self.target.kind == "multilabel" and (found["cases"] or "undecided" in found):
            chosen = (
                f"Each finding's threshold was chosen by {rule} on {found['cases']:,} held-out "
                "images, none from the test split. "
            ) * any(cut is not None for cut in found["thresholds"])
            return (chosen + self.caveat(metrics)).strip()
        if not found["cases"]:
            return "There were no validation cases, so the threshold is 0.5."
        return (
            f"The threshold of {found['thresholds'][0]:.3f} was chosen by {rule} on "
            f"{found['cases']:,} held-out images ({found['positives'][0]:,} positive), none from "
            "the test split."
        )
