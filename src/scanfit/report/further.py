"""Sentences on the figures per study, of the table alone, and of the best single member."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from scanfit.stats.bootstrap import interval_text

if TYPE_CHECKING:
    from scanfit.tasks.reporting import Reporting


def further_sentences(task: "Reporting", metrics: dict[str, Any]) -> Iterator[str]:
    """For the report and the terminal."""
    metric, name = next(iter(task.names.items()), ("", ""))
    if found := metrics.get("per_study"):
        key, kind = ("test", "test") if "test" in found else ("val", "held-out (optimistic)")
        yield (
            f"With one answer per {found['unit']}, the {kind} {name} is "
            f"{interval_text(found[key][metric])}, on {found[key]['cases']:,} answers."
        )
    if found := metrics.get("table_only"):
        each = ", ".join(f"{title} {_number(value)}" for title, value in found["columns"].items())
        yield (
            f"Without the images, a linear model on the other columns has a test {name} of "
            f"{interval_text(found['test'][metric])}; alone, {each}. The images' model differs "
            f"from it by {interval_text(found['model_less_table'][metric])}."
        )
    if found := metrics.get("single"):
        score, seconds, size = (found[key] for key in ("score", "seconds", "megabytes"))
        yield (
            f"The best single member, {found['member']}, has a held-out {name} of "
            f"{_number(score['single'])} against the whole model's {_number(score['ensemble'])}. "
            f"It takes {seconds['single']:.2g} s for an image against {seconds['ensemble']:.2g} s, "
            f"and {size['single']:.3g} MB against {size['ensemble']:.3g} MB. "
            "scanfit export --single writes it alone."
        )


def _number(value: float | None) -> str:
    return interval_text({"value": value, "low": None, "high": None})
