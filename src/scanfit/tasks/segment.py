"""A label per voxel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from scanfit.dataset.mask_labels import IGNORED
from scanfit.io.annotations import read_annotations
from scanfit.io.annotations.labelmap import relabelled
from scanfit.io.readers import read_image
from scanfit.progress import bar
from scanfit.stats.segmentation import METRICS, MaskOutcomes, score_mask
from scanfit.tasks.mirror import safe_for_masks
from scanfit.tasks.task import Objective, Task

if TYPE_CHECKING:
    from scanfit.dataset.study import Study
    from scanfit.dataset.target import Target
    from scanfit.model.model import Model
    from scanfit.nets.spec import NetSpec
    from scanfit.pipeline.feed import Feed
    from scanfit.recipe.recipe import Recipe
    from scanfit.store import Store


@dataclass(frozen=True)
class Segment(Task):
    name = role = "segment"
    kinds = ("mask",)
    uses = ("upsample",)

    target: Target

    def mirror_axes(self, study: Study) -> tuple[int, ...]:
        return safe_for_masks(study)

    def objective(
        self,
        study: Study,
        feed: Feed,
        spec: NetSpec,
        recipe: Recipe,
        mirror: tuple[int, ...],
        features: np.ndarray | None = None,
    ) -> Objective:
        from scanfit.tasks.patches import MaskPatches

        return MaskPatches(feed, self.target, spec.shape, recipe.augment, mirror)

    def assess(
        self,
        model: Model,
        study: Study,
        store: Store,
        rows: np.ndarray,
        outputs: np.ndarray | None = None,
    ) -> MaskOutcomes:
        """On each scan's own grid, without ignored pixels and unknown structures."""
        from scanfit import ranks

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
