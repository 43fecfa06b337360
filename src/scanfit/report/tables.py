"""The report's tables, by section."""

import csv
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from scanfit.report.content import Content
from scanfit.stats.bootstrap import interval_text
from scanfit.stats.tables import Table, file_name

_SETS = {
    "test": "Test",
    "test_all": "Test with leaking cases",
    "out_of_fold": "Out of fold",
    "val": "Validation, used for selection",
}


def sections(content: Content) -> dict[str, list[Table]]:
    facts = [{"Property": name, "Of all images": x} for name, x in content.audit.facts.items()]
    counts = content.cohort or [{"Count": n} | row for n, row in content.audit.counts.items()]
    lead = content.metrics.get(content.lead)
    found = {
        "results": _results(content),
        "details": _details(content) if lead else [],
        "levels": _levels(content),
        "sites": _left_out_sites(content),
        "review": [Table("review", [{"Rank": n} | r for n, r in enumerate(content.review, 1)])],
        "tried": [_leaderboard(content)],
        "data": [Table("cohort", counts), Table("images", facts)],
        "left_out": [Table("left-out", content.left_out)],
        "checklist": [_checklist()] if lead else [],
    }
    return {name: [table for table in tables if table.rows] for name, tables in found.items()}


def _results(content: Content) -> Iterator[Table]:
    metrics, first = content.metrics, "With 95% intervals"
    sets = {title: metrics[key] for key, title in _SETS.items() if key in metrics}
    if not metrics.get("leaking_cases"):
        sets.pop(_SETS["test_all"], None)
    if not sets:
        return
    names = {"cases": "Images"} | content.task.shown(next(iter(sets.values())))
    notes = [content.task.note(metrics, content.outcomes)] + [
        f"{title}: the means leave out {', '.join(found['left_out'])}, with too few patients."
        for title, found in sets.items()
        if "left_out" in found
    ]
    rows = [{first: n} | {t: found.get(m) for t, found in sets.items()} for m, n in names.items()]
    yield Table("results", rows, " ".join(notes))


def _details(content: Content) -> Iterator[Table]:
    figures = content.metrics[content.lead]
    yield from content.task.by_class(content.metrics, figures, content.outcomes)
    for heading, (titles, *cells), note in content.task.tables(figures):
        rows = [dict(zip(titles, row, strict=True)) for row in cells]
        yield Table(file_name(heading), rows, note, heading=heading)


def _levels(content: Content) -> Iterator[Table]:
    """A short table for each column, and one file with every figure of every level and class."""
    task, everything = content.task, []
    columns = {"Site": content.metrics.get("sites", {})} | content.metrics.get("subgroups", {})
    for number, (column, levels) in enumerate(columns.items()):
        rows, headline = [], task.by_site[0] if levels else ""
        for level, found in levels.items():
            gaps = found.get("differences", {})
            is_reference = any(other.get("reference") == level for other in levels.values())
            gap = gaps.get(headline, "reference" if is_reference else "not compared")
            row = {f"By {column}": level, "Images": found["cases"], "Patients": found["patients"]}
            row |= {task.label(m, found): found[m] for m in task.by_site if m in found}
            rows.append(row | {f"Difference in {task.names[headline]}": gap})
            for name, own in {"": found, **found.get("classes", {})}.items():
                own_gaps = gaps.get("classes", {}).get(name, {}) if name else gaps
                row = {"column": column, "level": level, "reference": found.get("reference")}
                row |= {"class": name} | own.get("counts", {}) | _numbers(own)
                everything.append(
                    row | {f"{m} difference": x for m, x in _numbers(own_gaps).items()}
                )
        yield Table(f"subgroups-{number}" if number else "sites", rows, _left_out(levels))
    yield Table("subgroups", everything, shown=False)


def _numbers(figures: dict[str, Any]) -> dict[str, Any]:
    others = ("classes", "counts", "differences", "left_out", "reference")
    return {name: figure for name, figure in figures.items() if name not in others}


def _left_out(levels: dict[str, Any]) -> str:
    lists: dict[str, list[str]] = {}
    for level, found in levels.items():
        lists.setdefault(", ".join(found.get("left_out", ())), []).append(level)
    return " ".join(
        f"{'All means' if len(lists) == 1 else 'The means of ' + ', '.join(own)} leave out {names}."
        for names, own in lists.items()
        if names
    )


def _left_out_sites(content: Content) -> Iterator[Table]:
    if not (trained := content.metrics.get("leave_site_out")):
        return
    metric, name = next(iter(content.task.names.items()))
    sites = sorted({site for row in trained.values() for site in row})
    rows = [
        {"Trained on": on} | {f"{name} at {site}": row.get(site, {}).get(metric) for site in sites}
        for on, row in trained.items()
    ]
    note = "A site that was left out is scored on all its images, the others on their test images."
    if "classes" in content.metrics[content.lead]:
        note += " A row's means leave out the classes that have too few patients at its sites."
    yield Table("leave-site-out", rows, note)


def _leaderboard(content: Content) -> Table:
    def score(row: dict[str, Any]) -> str:
        value = interval_text({"value": row["score"], "low": None, "high": None})
        name = content.task.names.get(row["metric"], row["metric"])
        return "none" if row["score"] is None else f"{name} {value}"

    rows = [
        {"Candidate": row["candidate"], "Held-out score": score(row), "Cases": row["cases"]}
        | {"Seconds": f"{row['seconds']:.1f}", "Weight": f"{row['weight']:.2f}"}
        for row in content.metrics.get("leaderboard", ())
    ]
    note = (
        "The scores are from held-out cases outside the test split. The model averages the "
        "candidates by their weights, and one with a weight of 0 is not in it."
    )
    return Table("leaderboard", rows, note)


def _checklist() -> Table:
    lines = files("scanfit.report").joinpath("templates/checklist.csv").read_text("utf-8")
    rows = csv.DictReader(lines.splitlines())
    return Table("checklist", [row | {"Where": row["Where"] or "The author"} for row in rows])
