"""A model's outcomes on rows of a study."""

import numpy as np
import torch

from scanfit import ranks
from scanfit.auto.trainer import Trainer
from scanfit.clock import Clock
from scanfit.dataset.mask_labels import IGNORED
from scanfit.dataset.study import Study
from scanfit.io.annotations import read_annotations
from scanfit.io.annotations.labelmap import relabelled
from scanfit.io.readers import read_image
from scanfit.model.member import Member, batch_size, infer
from scanfit.model.model import Model
from scanfit.nets.classifier import two_columns
from scanfit.progress import bar
from scanfit.stats.segmentation import METRICS, MaskOutcomes, score_mask
from scanfit.stats.summary import Outcomes
from scanfit.store import Store


def logits_of(trainer: Trainer, member: Member, rows: np.ndarray) -> np.ndarray:
    """A frozen trunk's features are taken from, and added to, those that the trainer keeps."""
    device = trainer.feed.device
    if member.spec not in trainer.frozen:
        images = [trainer.feed.store.arrays[row][0] for row in rows]
        return infer(member, images, batch_size(member.spec, device), device)
    features = device.tensor(trainer.features(member.spec).of(rows, Clock()))
    with torch.no_grad():
        return two_columns(member.network.get_submodule("head")(features), 2).cpu().numpy()


def model_logits(trainer: Trainer, model: Model, rows: np.ndarray) -> np.ndarray:
    return np.sum([m.weight * logits_of(trainer, m, rows) for m in model.members], axis=0)


def assess(
    model: Model, study: Study, store: Store, rows: np.ndarray, trainer: Trainer | None = None
) -> Outcomes:
    """Masks are scored on each scan's own grid, without ignored pixels and unknown structures."""
    if model.target.kind != "mask":
        if trainer:
            logits = model_logits(trainer, model, rows)
        else:
            logits = model.logits([store.arrays[row][0] for row in rows])
        return model.outcomes(logits, study.truth[rows], study.known[rows])
    own, scores = ranks.own_share(rows.tolist()), []
    with bar("scoring masks") as show:
        for row in own:
            labels, lookup = _full_label_map(study, row), study.survey.structures.lookups[row]
            truth = relabelled(labels, {old: max(new, 0) for old, new in lookup.items()})
            found = model.mask(store.arrays[row][0], truth.shape)
            for value in (old for old, new in lookup.items() if new == IGNORED):
                found[labels == value] = 0
            spacing = study.survey.scan(row).spacing or (1.0,) * truth.ndim
            scores.append(
                [
                    [np.nan] * len(METRICS)
                    if name in study.survey.structures.unknown[row]
                    else score_mask(_any_of(truth, values), _any_of(found, values), spacing)
                    for name, values in model.target.structures.items()
                ]
            )
            show(len(scores) / len(own))
    return MaskOutcomes(model.target.classes, np.array(ranks.all_shares(scores)))


def _any_of(mask: np.ndarray, values: tuple[int, ...]) -> np.ndarray:
    """As `np.isin`, without its 8 bytes per voxel."""
    return np.logical_or.reduce([mask == value for value in values])


def _full_label_map(study: Study, row: int) -> np.ndarray:
    """The cache holds large 2D masks shrunk."""
    survey, case = study.survey, study.survey.cases[row]
    if list(survey.label_map(row).shape) == survey.store.facts[row]["shape"]:
        return survey.label_map(row)
    return read_annotations(case.annotations, read_image(case.image)).values
