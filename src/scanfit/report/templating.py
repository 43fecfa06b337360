"""The Jinja environment of the report and the model card. HTML is escaped."""

from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from scanfit.stats.bootstrap import interval_text

if TYPE_CHECKING:
    from scanfit.tasks.reporting import Reporting


def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("scanfit.report"),
        autoescape=lambda name: str(name).endswith(".html"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["interval"] = interval_text
    return environment


def model_card(
    task: "Reporting", run: dict[str, Any], metrics: dict[str, Any], shape: tuple[int | None, ...]
) -> str:
    """`run` is run.json, and `shape` the graph's input. The card names no file, site or patient."""
    card = templates().get_template("card.md")
    return card.render(task=task, run=run, metrics=metrics, shape=shape) + "\n"
