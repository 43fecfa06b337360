"""The report's sentences, made from the run's real figures and settings."""

from typing import Any

from scanfit.errors import some
from scanfit.report.content import Content
from scanfit.stats.bootstrap import interval_text

CASES = {
    "test": "test images that it never saw",
    "test_all": "images that it has already seen, which is no test",
    "val": "validation images, which also guided its training and so flatter it",
    "out_of_fold": "images, each predicted by a fold that never saw it",
}


def verdict(content: Content) -> list[str]:
    """How good the model is, and how sure that is."""
    metrics, task = content.metrics, content.task
    if not content.lead:
        return task.untested(metrics)
    figures = metrics[content.lead]
    (metric, name), *_ = task.names.items()
    main, cases = figures[metric], f"{figures['cases']:,} {CASES[content.lead]}"
    if main["value"] is None:
        return [f"On {cases}, the {name} is undefined: they lack one of the classes."]
    value, _, ends = interval_text(main).removesuffix(")").partition(" (")
    lines = [
        f"On {cases}, the model has {task.headline} of {value} ({task.scale}).",
        f"For more patients like these, it likely lies between {ends.replace('to', 'and')}."
        if ends
        else "There are too few patients to say how sure that is.",
        task.verdict(figures, content.outcomes),
        left_out_sentence(figures),
        task.caveat(metrics),
    ]
    if "leave_site_out" not in metrics and "evaluation" not in content.provenance:
        lines.append("How it does at another hospital has not been measured here.")
    return list(filter(None, lines))


def left_out_sentence(figures: dict[str, Any]) -> str:
    if "left_out" not in figures:
        return ""
    return f"Left out of the means, with too few patients: {some(figures['left_out'])}."


def doubts_sentence(metrics: dict[str, Any]) -> str:
    if not (count := metrics.get("review", {}).get("doubtful")):
        return ""
    return f"Labels that deserve a second look: {count:,}. They come first in review.csv."


def review(content: Content) -> str:
    """What the list of doubtful labels rests on."""
    if not (found := content.metrics.get("review")):
        return ""
    bases = {
        "held_out": "{:,} were predicted by a model that hadn't learnt from them",
        "seen_in_training": "{:,} were predicted by a model that had learnt from them or their "
        "patient, and so tends to agree with their labels",
        "not_predicted": "{:,} were not predicted, for lack of time (scanfit evaluate on just "
        "those reviews them all)",
    }
    counts = "; ".join(text.format(found[key]) for key, text in bases.items() if found[key])
    return (
        f"review.csv ranks all {found['cases']:,} cases by doubt, and names their files. Of these, "
        f"{counts}. It is advice: no label was changed, and no case dropped on the model's word. "
        "Correcting only the test labels that a model disputes would flatter it."
    )
