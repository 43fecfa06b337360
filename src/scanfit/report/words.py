"""The report's sentences, made from the run's real figures and settings."""

from typing import Any

from scanfit.report.content import Content
from scanfit.stats.bootstrap import FEWEST_PATIENTS, Estimate, draws_for
from scanfit.stats.classification import ClassOutcomes

CASES = {
    "test": "test images that it never saw",
    "test_all": "images that it has already seen, which is no test",
    "val": "validation images, which also guided its training and so flatter it",
    "out_of_fold": "images, each predicted by a fold that never saw it",
}
NAMES = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "f1": "F1",
    "average_precision": "Average precision",
    "kappa": "Quadratic kappa",
    "brier": "Brier score",
    "dice": "Dice",
    "hd95": "HD95 (mm)",
    "surface_dice": "Surface Dice at 1 mm",
    "false_positive_rate": "Found where absent",
}
_RULES = {
    "youden": "Youden's index",
    "f1": "highest F1",
    "prevalence": "matching how often it occurs",
    "eer": "equal error rates",
    "sens": "a sensitivity of {}",
    "spec": "a specificity of {}",
}
_MOST_NAMES = 12
_METHODS = {"rubik": "Rubik's Cube+", "masked": "a masked autoencoder"}


def title(task: dict[str, Any]) -> str:
    if task["kind"] in _METHODS:
        return f"Pretraining by {_METHODS[task['kind']]}"
    classes, kind = task["classes"], task["kind"]
    if kind == "binary":
        return f"“{classes[task['positive']]}” against “{classes[1 - task['positive']]}”"
    if kind == "mask":
        return f"Segmentation of {len(classes)} structure{'s' * (len(classes) > 1)}"
    noun = {"multilabel": "findings", "ordinal": "grades"}.get(kind, "classes")
    return f"Classification of {len(classes)} {noun}"


def verdict(content: Content) -> list[str]:
    """How good the model is, and how sure that is."""
    metrics, task = content.metrics, content.metrics["task"]
    if "pretext" in metrics:
        scores = [
            f"{name.removesuffix('_accuracy')} {value:.1%}"
            for name, value in metrics["pretext"].items()
            if name != "loss"
        ]
        solved = [f"On held-out volumes it is right on: {', '.join(scores)}."] * bool(scores)
        return [
            *solved,
            "These weights predict nothing yet. Whether they help shows only after training from "
            "them, beside a run from scratch.",
        ]
    if not content.lead:
        return ["No image was held out, so nothing is known about how good the model is."]
    figures = metrics[content.lead]
    name = "dice" if task["kind"] == "mask" else "auc"
    main, mean = figures[name], "a mean" if task["kind"] != "binary" else "an"
    cases = f"{figures['cases']:,} {CASES[content.lead]}"
    if main["value"] is None:
        return [f"On {cases}, the {NAMES[name]} is undefined: they lack one of the classes."]
    scale = "0 is no overlap" if name == "dice" else "0.5 is chance"
    lines = [
        f"On {cases}, the model has {mean} {NAMES[name]} of {main['value']:.3f} "
        f"({scale}, 1 is perfect)."
    ]
    if main["low"] is None:
        lines.append("There are too few patients to say how sure that is.")
    else:
        lines.append(
            f"For more patients like these, it likely lies between "
            f"{main['low']:.3f} and {main['high']:.3f}."
        )
        if name == "auc" and main["low"] <= 0.5:
            lines.append("That is not shown to be better than chance.")
    if task["kind"] == "binary":
        lines.append(
            f"At its threshold it finds {_percent(figures['sensitivity'])} of the positive images "
            f"and clears {_percent(figures['specificity'])} of the others."
        )
    elif task["kind"] in ("multiclass", "ordinal"):
        lines.append(f"It names the right class for {_percent(figures['accuracy'])} of them.")
    elif isinstance(content.outcomes, ClassOutcomes):
        lines.append(_findings_per_image(content.outcomes))
    lines += [left_out_sentence(figures), undecided_sentence(metrics)]
    if "leave_site_out" not in metrics and "evaluation" not in content.provenance:
        lines.append("How it does at another hospital has not been measured here.")
    return list(filter(None, lines))


def _findings_per_image(outcomes: ClassOutcomes) -> str:
    if not (judged := outcomes.known & outcomes.decided).any():
        return ""
    called, present = (
        (c & judged).sum(axis=1).mean() for c in (outcomes.decisions, outcomes.truth)
    )
    return f"It calls {called:.2f} findings per image, where the labels have {present:.2f}."


def left_out_sentence(figures: dict[str, Any]) -> str:
    if "left_out" not in figures:
        return ""
    return f"Left out of the means, with too few patients: {_some(figures['left_out'])}."


def undecided_sentence(metrics: dict[str, Any]) -> str:
    if not (names := metrics.get("threshold", {}).get("undecided")):
        return ""
    return (
        f"No decision is made on {_some(names)}, and only a probability is given: there were too "
        "few held-out patients to set a threshold. Add cases, or hold out more with --folds 5."
    )


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + f" and {more} more" * (more > 0)


def _percent(figure: Estimate) -> str:
    return f"{figure['value'] or 0:.0%}"


def threshold_sentence(metrics: dict[str, Any]) -> str:
    if not (found := metrics.get("threshold")):
        return ""
    name, _, goal = found["rule"].partition("@")
    rule = _RULES[name].format(goal)
    if metrics["task"]["kind"] == "multilabel" and (found["cases"] or "undecided" in found):
        chosen = (
            f"Each finding's threshold was chosen by {rule} on {found['cases']:,} held-out "
            "images, none from the test split. "
        ) * any(cut is not None for cut in found["thresholds"])
        return (chosen + undecided_sentence(metrics)).strip()
    if not found["cases"]:
        return "There were no validation cases, so the threshold is 0.5."
    return (
        f"The threshold of {found['thresholds'][0]:.3f} was chosen by {rule} on {found['cases']:,} "
        f"held-out images ({found['positives'][0]:,} positive), none from the test split."
    )


def methods(content: Content) -> str:
    run, metrics, audit = content.provenance, content.metrics, content.audit
    counts = ", ".join(f"{count:,} {split}" for split, count in audit.counts["images"].items())
    splits = f" ({audit.facts['Splits']})" if "Splits" in audit.facts else ""
    preparation, *members = run["plan"]
    sentences = [
        f"The data had {counts} images{splits}. Duplicates were sought by content.",
        f"The model took {preparation}.",
        f"It was trained as {'; '.join(members)}.",
    ]
    if len(run.get("kept", ())) > 1:
        sentences.append(f"It averages {', '.join(run['kept'])}.")
    if content.lead:
        if metrics["task"]["kind"] != "mask":
            sentences.append(
                "Probabilities were calibrated by a temperature and a bias on held-out images."
            )
        draws = draws_for(metrics[content.lead]["cases"])
        sentences += [
            threshold_sentence(metrics),
            f"Intervals are 95% intervals from {draws:,} Bayesian bootstrap draws of patients (of "
            "images, where no patient is known), with one patient added who has a low outcome for "
            "the lower end and a high one for the upper end. For a proportion, this gives the "
            "Clopper–Pearson interval.",
        ]
        if "left_out" in metrics[content.lead]:
            sentences.append(
                f"Means leave out the classes with fewer than {FEWEST_PATIENTS} positive or "
                "negative patients, unless no class has more than twice as many."
            )
        if isinstance(content.outcomes, ClassOutcomes) and not content.outcomes.known.all():
            sentences.append(
                "Labels that were uncertain or not recorded were left out of training and of all "
                "figures."
            )
    versions = ", ".join(f"{name} {number}" for name, number in run["versions"].items())
    sentences.append(
        f"Training took {run['seconds']:.0f} s ({run['device']}) with seed {run['seed']}, "
        f"using {versions}."
    )
    return " ".join(filter(None, sentences))
