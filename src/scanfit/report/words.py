"""The report's sentences, made from the run's real figures and settings."""

from typing import Any

from scanfit.errors import some
from scanfit.report.content import Content
from scanfit.stats.bootstrap import FEWEST_PATIENTS, draws_for, interval_text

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


def methods(content: Content) -> str:
    run, metrics, audit = content.provenance, content.metrics, content.audit
    counts = ", ".join(f"{count:,} {split}" for split, count in audit.counts["images"].items())
    splits = f" ({audit.facts['Splits']})" if "Splits" in audit.facts else ""
    preparation, *members = run["plan"]
    sentences = [
        f"The data had {counts} images{splits}. Duplicates were sought by content.",
        f"The model took {preparation}.",
        f"It {'averages these members' if members[1:] else 'has one member'}: "
        f"{'; '.join(members)}.",
    ]
    if content.lead:
        draws = draws_for(metrics[content.lead]["cases"])
        sentences += [
            *content.task.methods(metrics, content.outcomes),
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
    versions = ", ".join(f"{name} {number}" for name, number in run["versions"].items())
    sentences.append(
        f"Training took {run['seconds']:.0f} s ({run['device']}) with seed {run['seed']}, "
        f"using {versions}."
    )
    return " ".join(filter(None, sentences))
