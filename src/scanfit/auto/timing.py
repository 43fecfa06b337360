"""How long predictions will take, so that training can leave time for them."""

import math

import numpy as np

from scanfit import ranks
from scanfit.auto import hardware
from scanfit.auto.trainer import Trainer
from scanfit.dataset.study import Study
from scanfit.model.member import Member, batch_size, needs_windows
from scanfit.model.windows import corners


def _seconds_per_input(trainer: Trainer, member: Member) -> float:
    """For an image or a patch, in all the member's views. Each kind of network is timed once."""
    spec, device = member.spec, trainer.feed.device
    if spec not in trainer.forward_seconds:
        count = max(1, batch_size(spec, device) // 4) if spec.role == "classify" else 1
        seconds = hardware.seconds(member.network, (count, spec.channels, *spec.shape), device)
        trainer.forward_seconds[spec] = ranks.agreed(seconds / count / ranks.count())
    return trainer.forward_seconds[spec] * (1 + len(member.views))


def validation_seconds(trainer: Trainer, study: Study, member: Member, rows: np.ndarray) -> float:
    """An estimate, on the safe side, for one image or patch of each of `rows`."""
    if trainer.plan.recipe.frozen and member.spec.role == "classify":
        rows = np.setdiff1d(rows, study.splits.rows("train", "val"))
    return 1.1 * _seconds_per_input(trainer, member) * len(rows)


def prediction_seconds(trainer: Trainer, study: Study, member: Member, rows: np.ndarray) -> float:
    """The same for predicting and scoring them whole."""
    if (spec := member.spec).role == "classify":
        return validation_seconds(trainer, study, member, rows)
    each = _seconds_per_input(trainer, member)
    total, multiple = 0.0, np.prod(spec.strides, axis=0)
    for row in rows:
        shape = trainer.feed.store.arrays[row][0].shape[1:]
        patches = np.prod(np.ceil(shape / multiple) * multiple / spec.shape)
        if needs_windows(spec, shape):
            patches = 1.1 * len(corners(shape, spec.shape))
        scoring = 0.01 + math.prod(study.survey.store.facts[row]["shape"]) * spec.outputs * 2e-8
        total += 1.2 * each * patches + scoring
    pictures = 3 * total / max(len(rows), 1)  # the report predicts three cases again
    return total + pictures
