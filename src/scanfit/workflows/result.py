"""What a finished command hands back."""

import html
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from scanfit.errors import ScanfitError
from scanfit.files import read_csv, read_json
from scanfit.report.further import further_sentences
from scanfit.report.page import address
from scanfit.report.words import doubts_sentence, left_out_sentence
from scanfit.stats.bootstrap import interval_text
from scanfit.tasks import task_of_run

_HEADLINES = {
    "test": "Test",
    "test_all": "Test, leaking cases included",
    "val": "Validation (used for selection)",
    "out_of_fold": "Out of fold",
}


@dataclass(frozen=True, repr=False)
class Result(os.PathLike[str]):
    """A run or an evaluation. It can be given wherever its folder can."""

    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def metrics(self) -> dict[str, Any]:
        return read_json(self.folder / "metrics.json")

    @property
    def predictions(self) -> pd.DataFrame:
        return self._cases("predictions.csv")

    @property
    def review(self) -> pd.DataFrame:
        """Every case, with the most doubtful label first."""
        table = self._cases("review.csv")
        return table.assign(reason=table["reason"].astype(object).fillna(""))

    @property
    def history(self) -> pd.DataFrame:
        """A row for each look during training. Frozen heads have none."""
        return self._table("history.csv")

    @property
    def leaderboard(self) -> pd.DataFrame:
        return pd.DataFrame(self.metrics.get("leaderboard", []))

    @property
    def confusion_matrix(self) -> pd.DataFrame:
        """Of the headline cases: labels by predictions, or TP, FP, FN and TN of each finding."""
        task, table = task_of_run(self.metrics), self.predictions
        (outcomes,) = task.outcomes_in([table if table["leak"].all() else table[~table["leak"]]])
        counts = pd.DataFrame(task.report.confusion(outcomes).rows)
        return counts.set_index(counts.columns[0])

    def _cases(self, name: str) -> pd.DataFrame:
        table = self._table(name)
        for column in table.filter(task_of_run(self.metrics).numeric):
            table[column] = pd.to_numeric(table[column]).astype(float)
        return table

    def _table(self, name: str) -> pd.DataFrame:
        if not (self.folder / name).is_file():
            raise ScanfitError(f"{self.folder} has no {name}.")
        return read_csv(self.folder / name)

    def _repr_html_(self) -> str:
        """For notebooks: the printed result and the charts, without any patient's image."""
        charts = (
            f'<img src="{address("svg+xml", file.read_bytes())}" alt="{html.escape(file.stem)}" '
            'style="display: inline-block; background: white">'
            for file in sorted(self.folder.glob("figures/[!.]*.svg"))
        )
        return f"<pre>{html.escape(repr(self))}</pre>{''.join(charts)}"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def __repr__(self) -> str:
        if os.environ.get("RANK", "0") != "0":
            return ""
        metrics = self.metrics
        lines = [f"Held-out {name}: {x:.3f}" for name, x in metrics.get("pretext", {}).items()]
        lines = lines if "pretext" in metrics else list(filter(None, _figures(metrics)))
        if rows := metrics.get("leaderboard"):
            lines += _leaderboard(rows)
        if "search" in metrics:
            lines.append(read_csv(self.folder / "search.csv").to_string(index=False))
        return "\n".join([*lines, f"Report: {self.report}"])


def _figures(metrics: dict[str, Any]) -> Iterator[str]:
    report = task_of_run(metrics).report
    yield metrics.get("trivial", "")
    for key, title in _HEADLINES.items():
        if (found := metrics.get(key)) and (key != "test_all" or metrics["leaking_cases"]):
            figures = (f"{n} {interval_text(found[n])}" for n in report.main if n in found)
            yield f"{title}, {found['cases']} cases: {', '.join(figures)}"
            yield left_out_sentence(found) and f"  {left_out_sentence(found)}"
    yield report.caveat(metrics)
    yield doubts_sentence(metrics)
    yield from further_sentences(report, metrics)
    for trained, sites in metrics.get("leave_site_out", {}).items():
        cells = (f"{site} {interval_text(found[report.main[0]])}" for site, found in sites.items())
        yield f"Trained on {trained}: {', '.join(cells)}"


def _leaderboard(rows: list[dict[str, Any]]) -> Iterator[str]:
    width = max(len("What was tried"), *(len(row["candidate"]) + 2 for row in rows))
    yield f"{'What was tried':<{width}}  held-out score   cases  seconds  weight"
    for row in rows:
        value = interval_text({"value": row["score"], "low": None, "high": None})
        score = "none" if row["score"] is None else f"{row['metric']} {value}"
        numbers = f"{row['cases']:>8}{row['seconds']:>9.1f}{row['weight']:>8.2f}"
        yield f"  {row['candidate']:<{width - 2}}{score:>16}{numbers}"
