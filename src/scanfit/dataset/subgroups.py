"""The columns of a user's table that results are broken down by, without identifying anyone."""

import re
from collections import Counter

import numpy as np

from scanfit.dataset.survey import Survey

_IDENTIFYING = re.compile(
    r"name|birth|born|geburt|naissance|date|address|street|phone|mail|accession|postcode|zip|record"
    r"|insurance|initials|path|file|comment|note|\b(dob|id|uid|mrn|ssn|nhs|no|nr|number|patient$)\b"
)
_DATE = re.compile(r"\d{1,4}[./-]\d{1,2}[./-]\d{1,4}|^\d{6,}$|[/\\].*[/\\.]")
_MOST_LEVELS, _FEWEST_PATIENTS = 12, 5
OTHER = "(other)"


def subgroups(survey: Survey) -> dict[str, np.ndarray]:
    """A level per case for the site and for each column that has few levels or is a number.

    A level that fewer than five patients share could name one of them, and is not shown.
    """
    found = {"site": np.array([case.site for case in survey.cases])}
    titles = dict.fromkeys(title for case in survey.cases for title in case.columns)
    columns = {title: [case.columns.get(title, "") for case in survey.cases] for title in titles}
    if "view" not in map(str.casefold, titles):
        columns["view"] = survey.fact("view")
    for title, cells in columns.items():
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", title).casefold().strip()
        if not _IDENTIFYING.search(words) and not any(map(_DATE.search, set(cells))):
            found[title] = _levels(cells, survey.patients)
    return {title: levels for title, levels in found.items() if len(set(levels) - {OTHER}) > 1}


def _levels(cells: list[str], patients: np.ndarray) -> np.ndarray:
    filled = set(cells) - {""}
    numeric = {cell for cell in filled if re.fullmatch(r"-?\d{1,3}([.,]\d+)?", cell)}
    if len(numeric) > max(_MOST_LEVELS / 2, 0.8 * len(filled)):
        cells = binned([float(c.replace(",", ".")) if c in numeric else np.nan for c in cells])
    sharing = Counter(cell for cell, _ in set(zip(cells, patients.tolist(), strict=True)) if cell)
    ranked = sorted(sharing, key=lambda cell: (-sharing[cell], cell))[:_MOST_LEVELS]
    shown = {cell for cell in ranked if sharing[cell] >= _FEWEST_PATIENTS}
    return np.array([cell if cell in shown else OTHER for cell in cells])


def binned(numbers: list[float]) -> list[str]:
    """Quartiles, with edges rounded to two digits."""
    edges = sorted({float(f"{q:.2g}") for q in np.nanquantile(numbers, [0.25, 0.5, 0.75])})
    middle = [f"{low:g} to <{high:g}" for low, high in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    names = [f"<{edges[0]:g}", *middle, f"{edges[-1]:g} or more"]
    bins = np.searchsorted(edges, numbers, side="right")
    return ["" if np.isnan(x) else names[index] for x, index in zip(numbers, bins, strict=True)]
