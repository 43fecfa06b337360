"""What a finished command hands back."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scanfit.files import read_csv, read_json
from scanfit.report.words import left_out_sentence, undecided_sentence
from scanfit.stats.bootstrap import interval_text

if TYPE_CHECKING:
    import pandas as pd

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
    def predictions(self) -> "pd.DataFrame":
        return read_csv(self.folder / "predictions.csv")

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def __repr__(self) -> str:
        if os.environ.get("RANK", "0") != "0":
            return ""
        metrics, lines = self.metrics, []
        for key, title in _HEADLINES.items():
            if key in metrics and (key != "test_all" or metrics["leaking_cases"]):
                names = [
                    name for name in ("auc", "accuracy", "kappa", "dice") if name in metrics[key]
                ]
                figures = ", ".join(f"{name} {interval_text(metrics[key][name])}" for name in names)
                lines.append(f"{title}, {metrics[key]['cases']} cases: {figures}")
                if left_out := left_out_sentence(metrics[key]):
                    lines.append(f"  {left_out}")
        if undecided := undecided_sentence(metrics):
            lines.append(undecided)
        for trained, sites in metrics.get("leave_site_out", {}).items():
            cells = (
                f"{site} {interval_text(f.get('auc') or f['dice'])}" for site, f in sites.items()
            )
            lines.append(f"Trained on {trained}: {', '.join(cells)}")
        lines += [
            f"Held-out {name}: {value:.3f}" for name, value in metrics.get("pretext", {}).items()
        ]
        if "search" in metrics:
            lines.append(read_csv(self.folder / "search.csv").to_string(index=False))
        return "\n".join([*lines, f"Report: {self.report}"])
