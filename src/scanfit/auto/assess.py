"""A model's outcomes on rows of a study."""

import numpy as np
import torch

from scanfit.auto.trainer import Trainer
from scanfit.clock import Clock
from scanfit.dataset.study import Study
from scanfit.model.member import Member, batch_size, infer
from scanfit.model.model import Model
from scanfit.nets.classifier import two_columns
from scanfit.stats.summary import Outcomes
from scanfit.store import Store
from scanfit.tasks.task import PerImage


def logits_of(trainer: Trainer, member: Member, rows: np.ndarray) -> np.ndarray:
    """A frozen trunk's features are taken from, and added to, those that the trainer keeps."""
    device = trainer.feed.device
    if member.spec not in trainer.frozen:
        images = [trainer.feed.store.arrays[row][0] for row in rows]
        return infer(member, images, batch_size(member.spec, device), device)
    features = device.tensor(trainer.features(member.spec).of(rows, Clock()))
    with torch.no_grad():
        outputs = member.network.get_submodule("head")(features)
    return two_columns(outputs, member.spec.outputs).cpu().numpy()


def model_logits(trainer: Trainer, model: Model, rows: np.ndarray) -> np.ndarray:
    return np.sum([m.weight * logits_of(trainer, m, rows) for m in model.members], axis=0)


def assess(
    model: Model, study: Study, store: Store, rows: np.ndarray, trainer: Trainer | None = None
) -> Outcomes:
    known = trainer and isinstance(model.task, PerImage)
    outputs = model_logits(trainer, model, rows) if trainer and known else None
    return model.task.assess(model, study, store, rows, outputs)
