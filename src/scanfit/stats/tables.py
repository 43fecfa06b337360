"""A table of results, which the report shows and the run folder has as CSV."""

import re
from dataclasses import dataclass
from typing import Any

from scanfit.stats.bootstrap import interval_text


@dataclass(frozen=True)
class Table:
    """`name` is its file's. A row has a cell by column title: text, a number, or an `Estimate`.

    One that is not `shown` is only a file.
    """

    name: str
    rows: list[dict[str, Any]]
    note: str = ""
    shown: bool = True
    heading: str = ""

    @property
    def titles(self) -> list[str]:
        return list(dict.fromkeys(title for row in self.rows for title in row))

    @property
    def wide(self) -> bool:
        return len(self.titles) > 5

    @property
    def words(self) -> list[str]:
        """The columns that hold only text."""
        return [t for t in self.titles if all(isinstance(row.get(t), str) for row in self.rows)]

    def text(self, cell: Any) -> str:
        if isinstance(cell, dict):
            return interval_text(cell, 2 if self.wide else 3)  # type: ignore[arg-type]
        if isinstance(cell, float):
            return interval_text({"value": cell, "low": None, "high": None}) if cell == cell else ""
        return "" if cell is None else str(cell)

    def records(self) -> list[dict[str, Any]]:
        """The rows with three columns for each estimate, and nothing rounded."""
        rows = [
            {
                title if key == "value" else f"{title} {key}": value
                for title, cell in row.items()
                for key, value in (cell if isinstance(cell, dict) else {"value": cell}).items()
            }
            for row in self.rows
        ]
        empty = dict.fromkeys(title for row in rows for title in row)
        return [empty | row for row in rows]


def file_name(title: str) -> str:
    """From the first clause of a heading or a caption."""
    return "-".join(re.findall("[a-z0-9]+", re.split("[.,]", title.lower())[0]))[:60]
