"""Fitting the plan's frozen heads in turn, as far as the clock allows."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from scanfit import ranks
from scanfit.auto.ensemble import greedy_weights
from scanfit.auto.plan import Plan
from scanfit.clock import Clock, TooShort
from scanfit.dataset.study import Study
from scanfit.learners.frozen import FrozenHeads
from scanfit.learners.learner import Fitted
from scanfit.progress import warn

#: However slow the machine is, the first head is fitted on this many cases.
_LEAST_ROWS = 64


def fit_heads(
    plan: Plan, heads: FrozenHeads, study: Study, order: np.ndarray, clock: Clock, later: np.ndarray
) -> list[Fitted]:
    """On the first cases of `order`, and weighted on them. It leaves time to predict `later`.

    If the machine is slower than it seemed, the first head gets fewer cases, and later ones none.
    """
    order = order[: max(plan.rows, 2 * min(plan.judged, plan.rows))]
    reserved, tried = 1 + (plan.network.seconds / 2 if plan.network else 0), list[Fitted]()
    adapts = plan.budget and clock.limit < math.inf
    for candidate in plan.frozen:
        started, own = (
            Clock.now(),
            replace(clock, limit=clock.budget - reserved) if adapts else clock,
        )
        is_new = candidate.spec not in heads.backbones
        if tried and adapts and is_new and ranks.agreed(own.lacks(0.7 * candidate.seconds)):
            break
        features = heads.features(candidate.spec)
        try:
            features.of(order, own, features.missing(later))
        except TooShort:
            if not adapts:
                raise
            if tried:
                break
            affordable = (own.limit - own.elapsed) / features.seconds_each - features.missing(later)
            order = order[: max(_LEAST_ROWS, len(features.known) + int(ranks.agreed(affordable)))]
        tried.append(heads.fit(candidate.spec, study, np.sort(order), started))
        reserved += ranks.agreed(features.seconds_each) * features.missing(later)
    if left_out := [each.spec.name for each in plan.frozen[len(tried) :]]:
        warn(f"Leaving out {', '.join(left_out)}: the machine is slower than it first seemed.")
    if tried:
        losses = partial(heads.task.losses, study, tried[0].rows)
        weights = greedy_weights([each.outputs_for(each.rows) for each in tried], losses)
        for each, weight in zip(tried, weights.tolist(), strict=True):
            each.member.weight = weight
    return tried
