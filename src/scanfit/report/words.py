"""The report's sentences, made from the run's real figures and settings."""

from typing import Any

from scanfit.report.content import Content
from scanfit.stats.bootstrap import Estimate, draws_for

CASES = {
    "test": "test images that it never saw",
    "test_all": "images that it has already seen, which is no test",
    "val": "validation images, which also guided its training and so flatter it",
    "out_of_fold": "images, each predicted by a fold that never saw it",
}
NAMES = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "accuracy_at_threshold": "Accuracy at the threshold",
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
    "eer": "equal error rates",
    "sens": "a sensitivity of {}",
    "spec": "a specificity of {}",
}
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
    if main["low"] is None or figures["patients"] < 30 or main["low"] == main["high"]:
        lines.append("There are too few cases or errors to say how sure that is.")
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
    if "leave_site_out" not in metrics and "evaluation" not in content.provenance:
        lines.append("How it does at another hospital has not been measured here.")
    return lines


def _percent(figure: Estimate) -> str:
    return f"{figure['value'] or 0:.0%}"


def threshold_sentence(metrics: dict[str, Any]) -> str:
    if not (found := metrics.get("threshold")):
        return ""
    if not found["cases"]:
        return "There were no validation cases, so the threshold is 0.5."
    name, _, goal = found["rule"].partition("@")
    rule = _RULES[name].format(goal)
    if len(found["thresholds"]) > 1:
        return (
            f"Each finding's threshold was chosen by {rule} on {found['cases']:,} held-out "
            "images, none from the test split."
        )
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
            f"Intervals are 95% percentile intervals from {draws:,} bootstrap draws of patients "
            "(of images, where no patient is known).",
        ]
    versions = ", ".join(f"{name} {number}" for name, number in run["versions"].items())
    sentences.append(
        f"Training took {run['seconds']:.0f} s ({run['device']}) with seed {run['seed']}, "
        f"using {versions}."
    )
    return " ".join(filter(None, sentences))
