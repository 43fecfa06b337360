"""report.html, one file that loads nothing from the network, and its tables and figures."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from scanfit.files import write_csv, write_text
from scanfit.report import figures, methods, tables, words
from scanfit.report.content import Content
from scanfit.report.further import further_sentences
from scanfit.report.overlays import overlay
from scanfit.report.templating import templates
from scanfit.stats.tables import Table, file_name

if TYPE_CHECKING:
    from scanfit.tasks.reporting import Example


@dataclass(frozen=True)
class Parts:
    """What is made once, for the page and for the files."""

    tables: dict[str, list[Table]]
    results: list[figures.Chart]
    training: list[figures.Chart]

    @classmethod
    def of(cls, content: Content) -> "Parts":
        charts = figures.outcome_charts(content), figures.training_charts(content)
        return cls(tables.sections(content), *map(list, charts))


def write_report(folder: Path, content: Content) -> None:
    parts, names = Parts.of(content), set[str]()
    for table in (table for section in parts.tables.values() for table in section):
        write_csv(folder / f"tables/{table.name}.csv", pd.DataFrame(table.records(), dtype=object))
    for caption, svg in (*parts.results, *parts.training):
        name = file_name(caption)
        names.add(name := f"{name}-{len(names)}" if name in names else name)
        write_text(folder / f"figures/{name}.svg", svg)
    write_text(folder / "report.html", render(content, parts))


def render(content: Content, parts: Parts | None = None) -> str:
    parts = parts or Parts.of(content)
    return (
        templates()
        .get_template("report.html")
        .render(
            content=content,
            task=content.task,
            metrics=content.metrics,
            tables=parts.tables,
            verdict=words.verdict(content),
            doubts=words.doubts_sentence(content.metrics),
            further=further_sentences(content.task, content.metrics),
            review=words.review(content),
            methods=methods.methods(content),
            references=methods.references(content),
            outcome_charts=_embedded(parts.results),
            training_charts=_embedded(parts.training),
            examples=list(map(_picture, content.examples)),
            doubtful=list(map(_picture, content.doubtful)),
        )
    )


def _embedded(charts: list[figures.Chart]) -> list[tuple[str, str]]:
    return [(caption, address("svg+xml", svg.encode())) for caption, svg in charts]


def _picture(example: "Example") -> tuple[str, str]:
    encoded = io.BytesIO()
    overlay(example).save(encoded, "PNG", compress_level=3)
    return example.caption, address("png", encoded.getvalue())


def address(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
