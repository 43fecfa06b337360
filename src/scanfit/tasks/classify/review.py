"""How strongly predicted probabilities speak against the labels."""

from typing import Any

import numpy as np
import scipy

from scanfit.tasks.classify.outcomes import ClassOutcomes


def doubts(outcomes: ClassOutcomes) -> dict[str, Any]:
    """The score is the chance of the strongest rival of the label, when the two are set against
    each other. A rival gains nothing by being commoner, or every rare label would be doubted."""
    truth, cases = outcomes.truth, np.arange(len(outcomes))
    chances, names = outcomes.probabilities.clip(1e-12, 1 - 1e-12), np.array(outcomes.classes)
    shares = (truth.sum(axis=0) + 1) / (outcomes.known.sum(axis=0) + 2)
    if several := outcomes.kind == "multilabel":
        odds, usual = (np.where(truth, -1, 1) * scipy.special.logit(p) for p in (chances, shares))
    else:
        own = truth.argmax(axis=1)
        odds, usual = (
            np.log(chances / chances[cases, own, None]),
            np.log(shares / shares[own, None]),
        )
    rivals = outcomes.known & (several | ~truth)
    against = np.where(rivals, odds - usual.clip(min=0), -np.inf)
    rival = against.argmax(axis=1)
    if several:
        chance = chances[cases, rival]
        said = np.char.add(np.where(chance < 0.5, "no ", ""), names[rival])
        chance = np.maximum(chance, 1 - chance)
        ending = np.where(truth[cases, rival], " may be absent", " may have been missed")
        reason = np.char.add(names[rival], ending)
    else:
        said, chance = names[chances.argmax(axis=1)], chances.max(axis=1)
        reason = np.char.add("looks like ", names[rival])
    return {
        "label": outcomes.named(truth),
        "prediction": said,
        "probability": chance,
        "score": scipy.special.expit(against[cases, rival]),
        "reason": reason,
    }
