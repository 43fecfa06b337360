"""`scanfit pretrain`."""

import os
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from scanfit import ranks
from scanfit.auto.trainer import Trainer
from scanfit.dataset.study import Study
from scanfit.files import write_json, write_text
from scanfit.io.layouts import Data, gather
from scanfit.model.folder import save_run
from scanfit.recipe.options import PretrainOptions, parse_options
from scanfit.report.content import Content, Example
from scanfit.report.page import render
from scanfit.workflows.provenance import provenance_of
from scanfit.workflows.publish import write_history_and_splits
from scanfit.workflows.result import Result
from scanfit.workflows.session import open_session


def pretrain(
    data: "Data | list[Data]",
    *more: Data,
    out: str | os.PathLike[str],
    **options: Unpack[PretrainOptions],
) -> Result:
    """Learns from images without labels, for `train(..., init=out)`.

    It sets a test split aside as `train` would, and `train` inherits it.
    """
    checked = parse_options(options, PretrainOptions)
    with open_session("pretrain", out, options, checked) as session:
        session.read(session.find(gather(data, *more), labelled=False), labelled=False)
        study, folder = session.study, session.workspace.folder
        method = checked.method or _better_method(study)
        trainer = session.plan("rubik" if method == "rubik" else "masked")
        plan, clock = trainer.plan, session.clock.less(2)
        member = trainer.member(plan.recipe)
        history = trainer.train(member, study, "pretraining", plan.recipe, clock).history
        if ranks.rank() == 0:
            held_out = {
                name[4:]: value for name, value in history[-1].items() if name[:4] == "val_"
            }
            metrics: dict[str, Any] = {"task": {"kind": method}, "pretext": held_out}
            provenance = provenance_of(session, plan)
            content = Content(metrics, session.audit, provenance, history)
            content.examples = _puzzle(trainer, study) if checked.report_images else []
            write_history_and_splits(folder, study, history)
            write_json(folder / "metrics.json", metrics)
            write_text(folder / "report.html", render(content))
            save_run(folder, (plan.preprocessing, member), study.memory(), provenance)
    return Result(Path(out))


def _better_method(study: Study) -> str:
    """Rubik's Cube+ gained more in the benchmarks, but needs volumes thick enough to cut up."""
    shapes = np.array(study.survey.fact("shape"))[study.splits.rows("train")]
    return "rubik" if study.survey.dims == 3 and np.median(shapes, axis=0).min() >= 16 else "masked"


def _puzzle(trainer: Trainer, study: Study) -> list[Example]:
    """A training image, and what the network is shown of it."""
    spec, recipe, row = trainer.plan.network, trainer.plan.recipe, study.splits.rows("train")[:1]
    assert spec is not None
    inputs, targets = trainer.task(study, spec, recipe).batch(row, np.random.default_rng(0), False)
    shown, whole = inputs[0].cpu().numpy(), trainer.feed.store.arrays[row[0]][0]
    if spec.role == "masked":
        return [
            Example("A patch", targets[0, :-1].cpu().numpy()),
            Example("With blocks hidden", shown),
        ]
    cubes = np.pad(shown, [(0, 0), (0, 0), (0, 1), (0, 1), (0, 1)])
    cubes = cubes.reshape(*recipe.grid, *cubes.shape[1:]).transpose(3, 0, 4, 1, 5, 2, 6)
    puzzle = cubes.reshape(len(cubes), *np.multiply(recipe.grid, np.add(spec.shape, 1)))
    middle = tuple(side // 2 for side in spec.shape)
    return [
        Example("A volume", whole),
        Example("Its cubes, reordered, turned and masked", puzzle, at=middle),
    ]
