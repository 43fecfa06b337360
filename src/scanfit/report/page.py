"""report.html: one file that loads nothing from the network."""

import base64
import io
from collections.abc import Iterable

from PIL.Image import Image

from scanfit.report import figures, words
from scanfit.report.content import Content
from scanfit.report.further import further_sentences
from scanfit.report.overlays import overlay
from scanfit.report.templating import templates


def render(content: Content) -> str:
    return (
        templates()
        .get_template("report.html")
        .render(
            content=content,
            task=content.task,
            metrics=content.metrics,
            verdict=words.verdict(content),
            further=further_sentences(content.task, content.metrics),
            methods=words.methods(content),
            outcome_charts=_embedded(figures.outcome_charts(content)),
            training_charts=_embedded(figures.training_charts(content)),
            examples=[
                (example.caption, _picture(overlay(example))) for example in content.examples
            ],
        )
    )


def _embedded(charts: Iterable[figures.Chart]) -> list[tuple[str, str]]:
    return [(caption, _address("svg+xml", svg.encode())) for caption, svg in charts]


def _picture(picture: Image) -> str:
    encoded = io.BytesIO()
    picture.save(encoded, "PNG", compress_level=3)
    return _address("png", encoded.getvalue())


def _address(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
