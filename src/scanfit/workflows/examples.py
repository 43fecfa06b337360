"""The cases that a report shows as pictures."""

import numpy as np

from scanfit.dataset.target import IGNORED_CHANNEL
from scanfit.model.model import Model
from scanfit.model.saliency import saliency
from scanfit.report.content import Example
from scanfit.stats.bootstrap import mean_of_defined
from scanfit.stats.classification import ClassOutcomes
from scanfit.stats.segmentation import MaskOutcomes
from scanfit.stats.summary import Outcomes
from scanfit.store import Store

_ERRORS = 4


def examples(model: Model, store: Store, rows: np.ndarray, outcomes: Outcomes) -> list[Example]:
    if isinstance(outcomes, MaskOutcomes):
        return _best_median_worst(model, store, rows, outcomes)
    return _confident_errors(model, store, rows, outcomes)


def _confident_errors(
    model: Model, store: Store, rows: np.ndarray, outcomes: ClassOutcomes
) -> list[Example]:
    """Fewer of them, and rougher maps, where gradients are dear."""
    chances, several = outcomes.probabilities, outcomes.kind == "multilabel"
    wrong = (outcomes.decisions != outcomes.truth) & (several | outcomes.decisions)
    wrong &= outcomes.known & outcomes.decided
    sureness = np.where(wrong, np.abs(chances - outcomes.truth), -1)
    pixels = sum(np.prod(member.spec.shape) for member in model.members)
    steps = int(np.clip(100_000 // pixels, 1, 4))
    found = []
    for at in np.argsort(-sureness.max(axis=1))[: _ERRORS if pixels < 100_000 else 2]:
        if sureness[at, column := sureness[at].argmax()] >= 0:
            image, (label,) = store.arrays[rows[at]][0], model.named(outcomes.truth[[at]])
            caption = f"Label: {label}. p({outcomes.classes[column]}) = {chances[at, column]:.2f}"
            found.append(Example(caption, image, heat=saliency(model, image, int(column), steps)))
    return found


def _best_median_worst(
    model: Model, store: Store, rows: np.ndarray, outcomes: MaskOutcomes
) -> list[Example]:
    dice = mean_of_defined(outcomes.scores[..., 0])
    ranked = np.argsort(-dice)[: np.isfinite(dice).sum()]
    picks = {
        ranked[at]: name
        for name, at in (("Median", len(ranked) // 2), ("Best", 0), ("Worst", -1))
        if len(ranked)
    }
    found = []
    for at in sorted(picks, key=lambda at: -dice[at]):
        image, truth, _ = store.arrays[rows[at]]
        truth = np.where(truth == IGNORED_CHANNEL, 0, truth)
        mask = model.target.mask_lookup()[model.mask(image, image.shape[1:])]
        caption = f"{picks[at]} case: Dice {dice[at]:.3f}"
        found.append(
            Example(caption, image, truth=truth, mask=mask, spacing=model.preprocessing.spacing)
        )
    return found
