"""The Jinja environment of the report and the model card. HTML is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from scanfit.report import words
from scanfit.stats.bootstrap import interval_text


def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("scanfit.report"),
        autoescape=lambda name: str(name).endswith(".html"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["interval"] = interval_text
    environment.globals |= {
        "names": words.NAMES,
        "title": words.title,
        "threshold": words.threshold_sentence,
    }
    return environment


def model_card(run: dict[str, Any], metrics: dict[str, Any], shape: tuple[int | None, ...]) -> str:
    """`run` is run.json, and `shape` the graph's input. The card names no file, site or patient."""
    return templates().get_template("card.md").render(run=run, metrics=metrics, shape=shape) + "\n"
