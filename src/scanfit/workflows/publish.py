"""From outcomes to metrics.json, the tables and the report."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scanfit.dataset.audit import Audit
from scanfit.dataset.pool import with_labelled
from scanfit.dataset.study import Study
from scanfit.dataset.subgroups import subgroups
from scanfit.files import write_csv, write_json, write_text
from scanfit.model.folder import save_run
from scanfit.model.member import Member
from scanfit.model.model import Model
from scanfit.pipeline.preprocessing import Preprocessing
from scanfit.progress import warn
from scanfit.report.content import Content
from scanfit.report.page import render
from scanfit.stats.summary import Outcomes, by_level, summarise
from scanfit.store import Store
from scanfit.workflows.session import Session

_FEW_FOR_A_THRESHOLD = 50
_NOTES = {
    "val": "Used for selection, calibration and thresholds, so these figures are optimistic.",
    "out_of_fold": "Each case was predicted by a model that neither trained nor chose on it.",
}


@dataclass
class Publication:
    """`scored` has rows and outcomes for `test`, `val` or `out_of_fold`; the first leads."""

    study: Study
    audit: Audit
    model: Model
    store: Store
    scored: dict[str, tuple[np.ndarray, Outcomes]]
    provenance: dict[str, Any]
    history: list[dict[str, Any]] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)

    def write(self, folder: Path, images: bool, folds: np.ndarray | None = None) -> None:
        study, model, patients = self.study, self.model, self.study.groups
        task, fields = model.task, ("kind", "classes", "positive")
        metrics: dict[str, Any] = {"task": {name: getattr(model.target, name) for name in fields}}
        content = Content(task.report, metrics, self.audit, self.provenance, self.history)
        for name, (rows, outcomes) in self.scored.items():
            arrays = [self.store.arrays[row] for row in rows]
            cases = splits_table(study).iloc[rows].reset_index(drop=True)
            own = {"image": cases.pop("image")} | task.table(model.decision, outcomes)
            table = pd.concat([pd.DataFrame(own), cases], axis=1)
            if name == "test":
                table["unusual"] = model.novelty.unusual([case[0] for case in arrays])
            elif folds is not None:
                table["fold"] = folds
            leads = name == next(iter(self.scored))
            write_csv(folder / ("predictions.csv" if leads else "validation.csv"), table)
            if name == "test":
                name, rows, outcomes = self._test_figures(metrics, rows, outcomes, folder)
            else:
                metrics[name] = summarise(outcomes, patients[rows]) | {"note": _NOTES[name]}
            if leads:
                content.lead, content.outcomes = name, outcomes
                metrics |= self._breakdown(rows, outcomes)
                if trivial := task.report.trivial(metrics[name], outcomes):
                    metrics["trivial"] = trivial
                if images:
                    arrays = [self.store.arrays[row] for row in rows]
                    content.examples = task.report.examples(model, arrays, outcomes)
        metrics |= task.stated(model.decision) | self.extra
        write_json(folder / "metrics.json", metrics)
        write_text(folder / "report.html", render(content))

    def _test_figures(
        self, metrics: dict[str, Any], rows: np.ndarray, outcomes: Outcomes, folder: Path
    ) -> tuple[str, np.ndarray, Outcomes]:
        """Adds the figures with and without leaking cases. Returns the cases that lead."""
        patients, clean = self.study.groups[rows], ~self.study.leaking[rows]
        metrics |= {"test_all": summarise(outcomes, patients), "leaking_cases": int((~clean).sum())}
        self.model.task.write_official(folder, self.study, outcomes, metrics["test_all"])
        if not clean.any():
            warn("The model has seen every one of these cases, so there is no test figure.")
            return "test_all", rows, outcomes
        metrics["test"] = (
            metrics["test_all"] if clean.all() else summarise(outcomes[clean], patients[clean])
        )
        return "test", rows[clean], outcomes[clean]

    def _breakdown(self, rows: np.ndarray, outcomes: Outcomes) -> dict[str, Any]:
        patients, levels = self.study.groups[rows], subgroups(self.study.survey.labelled)
        sites = levels.pop("site", None)
        found = {
            "subgroups": {
                name: by_level(outcomes, patients, each[rows]) for name, each in levels.items()
            }
        }
        if sites is not None:
            found["sites"] = by_level(outcomes, patients, sites[rows], brief=False)
        return found


def splits_table(study: Study) -> pd.DataFrame:
    """Patients appear as numbers. A `group` is a patient with all relatives of their images.

    `digest` identifies a file's content.
    """
    columns = {
        "image": [case.image.name for case in study.survey.cases],
        "split": study.splits.names,
        "patient": study.survey.patients + 1,
        "site": study.dealer.sites,
        "leak": study.leaking & (study.splits.names == "test"),
        "group": study.groups + 1,
        "digest": study.survey.fact("digest"),
    }
    return pd.DataFrame(columns)


def write_history_and_splits(folder: Path, study: Study, history: list[dict[str, Any]]) -> None:
    write_csv(folder / "splits.csv", splits_table(study))
    write_csv(folder / "history.csv", pd.DataFrame(history or {"epoch": [], "train_loss": []}))


def publish_run(
    session: Session,
    model: Model,
    store: Store,
    held_out: tuple[np.ndarray, Outcomes | None],
    provenance: dict[str, Any],
    history: list[dict[str, Any]],
    *,
    test: Outcomes | None = None,
    folds: np.ndarray | None = None,
    extra: dict[str, Any] | None = None,
) -> None:
    """`held_out` are the rows that made the choices, or those of all `folds`, with outcomes."""
    study, folder, (rows, outcomes) = session.study, session.workspace.folder, held_out
    scored = {"test": (study.splits.rows("test"), test)} if test else {}
    if outcomes:
        seen = np.isin(study.groups[rows], study.groups[study.seen_before]).any()
        unseen = folds is not None and not seen
        scored["out_of_fold" if unseen else "val"] = rows, outcomes
        if folds is not None and seen:
            warn("The starting weights saw these cases, so the folds' figures count as validation.")
    decision = model.decision
    if any(decision.thresholds) and decision.cases < _FEW_FOR_A_THRESHOLD and folds is None:
        warn(
            f"The threshold rests on {decision.cases} cases. With --folds 5 it would use them all."
        )
    if decision.thresholds:
        provenance["recipe"]["threshold"] = decision.rule
    write_history_and_splits(folder, study, history)
    publication = Publication(
        study, session.audit, model, store, scored, provenance, history, extra or {}
    )
    publication.write(folder, session.options.report_images, folds)
    save_run(folder, model, with_labelled(study), provenance)


def publish_pretraining(
    session: Session,
    objective: Any,
    steps: Preprocessing,
    member: Member,
    history: list[dict[str, Any]],
    provenance: dict[str, Any],
) -> None:
    study, folder = session.study, session.workspace.folder
    held_out = {name[4:]: value for name, value in history[-1].items() if name[:4] == "val_"}
    metrics = {"task": {"kind": session.task.name}, "pretext": held_out}
    content = Content(session.task.report, metrics, session.audit, provenance, history)
    if session.options.report_images:
        content.examples = objective.examples(study.splits.rows("train")[0])
    write_history_and_splits(folder, study, history)
    write_json(folder / "metrics.json", metrics)
    write_text(folder / "report.html", render(content))
    save_run(folder, (steps, member), study.memory(), provenance)
