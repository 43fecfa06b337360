"""Further figures for one answer per image: per study, of the table alone, and of one member."""

from pathlib import Path
from typing import Any

import numpy as np

from scanfit import ranks
from scanfit.auto.fitting import Fit, Fitter
from scanfit.auto.single import best_single
from scanfit.auto.table_only import table_only
from scanfit.dataset.study import Study
from scanfit.files import write_csv
from scanfit.model.model import Model
from scanfit.stats.summary import summarise
from scanfit.tasks.per_study import Scored, fit_per_study
from scanfit.tasks.task import PerImage

Figures = dict[str, Any]


def after_training(fitter: Fitter, fit: Fit, study: Study, folder: Path) -> Figures:
    """Gives the model its decisions per study and for one member. All rest on held-out cases.

    The figures are those of the test cases that don't leak, or without any of the held-out ones.
    """
    model, task, request = fit.model, fit.model.task, fitter.request
    if not isinstance(task, PerImage) or fit.outputs is None or not len(fit.rows):
        return {}
    test, held_out = study.splits.rows("test"), (fit.rows, fit.outputs)
    model.per_study = fit_per_study(task, study, held_out, request.threshold, request.options)
    name, scored = _leading(study, (test, np.asarray(fitter.outputs(model, test))), held_out)
    found = per_study(model, study, name, scored, folder)
    if name == "test":
        outcomes = task.outcomes(model.decision, scored[1], study, scored[0])
        if table := table_only(task, study, scored[0], outcomes):
            found["table_only"] = table
    if len(model.members) > 1:
        model.single, best, figures = best_single(fitter, fit, study)
        on_test = test, fitter.outputs_of(best.member, test)
        name, (rows, outputs) = _leading(study, on_test, (best.rows, np.asarray(best.outputs)))
        outcomes = task.outcomes(model.single.decision, outputs, study, rows)
        figures[name] = summarise(outcomes, study.groups[rows])
        if trivial := task.report.trivial(figures[name], outcomes):
            figures["trivial"] = trivial
        found["single"] = figures | task.stated(model.single.decision)
    return found


def per_study(model: Model, study: Study, name: str, scored: Scored, folder: Path) -> Figures:
    """Also writes per_study.csv."""
    task = model.task
    assert isinstance(task, PerImage)
    if not (found := model.per_study and model.per_study.scored(task, study, name, scored)):
        return {}
    if ranks.rank() == 0:
        write_csv(folder / "per_study.csv", found[1])
    return {"per_study": found[0]}


def without_leaks(study: Study, rows: np.ndarray, outputs: np.ndarray) -> Scored:
    clean = ~study.leaking[rows]
    return rows[clean], outputs[clean]


def _leading(study: Study, test: Scored, held_out: Scored) -> tuple[str, Scored]:
    clean = without_leaks(study, *test)
    return ("test", clean) if len(clean[0]) else ("val", held_out)
