"""Choosing on held-out cases which networks, mirror images and cleaning make the masks."""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from scanfit import ranks
from scanfit.tasks.decision import Cleaning, Decision
from scanfit.tasks.segment.cleaning import dice_after, harmless
from scanfit.tasks.segment.masks import chances_of, winners_of

if TYPE_CHECKING:
    from scanfit.dataset.study import Study
    from scanfit.model.model import Model
    from scanfit.store import Store

_MOST_MASKS, _MOST_VOXELS = 40, 1e8
#: Fewer held-out cases than this can't tell two choices apart.
_FEWEST = 3
#: A second pass or network doubles the time of every prediction, so it must gain this much Dice.
_WORTH_A_PASS = 0.0005
#: An organ's size varies less than this many times between people, and a lesion's more.
_ORGAN_SPREAD = 10


def harmless_rules(study: Study, store: Store, outputs: int) -> list[list[Cleaning]]:
    """For each channel but the background."""
    masks = labelled_masks(study, store)
    return [harmless(masks, channel) for channel in range(1, outputs)]


def unjudged_rules(study: Study, store: Store, outputs: int) -> tuple[Cleaning, ...]:
    """Without held-out cases, only what looks like an organ is cleaned: a structure that every
    labelled volume has, at a like size. A second lesion must not be lost."""
    masks, rules = labelled_masks(study, store), []
    for channel, allowed in enumerate(harmless_rules(study, store, outputs), 1):
        sizes = [np.count_nonzero(mask == channel) for mask in masks]
        is_organ = masks[0].ndim == 3 and len(masks) > 1 and max(sizes) < _ORGAN_SPREAD * min(sizes)
        rules.append(replace(allowed[-1], least=0) if is_organ else Cleaning())
    return tuple(rules)


def labelled_masks(study: Study, store: Store) -> list[np.ndarray]:
    rows = np.random.default_rng(0).permutation(study.splits.rows("train"))
    count = int(np.clip(_MOST_VOXELS // store.arrays[rows[0]][1].size, 4, _MOST_MASKS))
    return [store.arrays[row][1] for row in rows[:count]]


def select(model: Model, study: Study, store: Store, rows: np.ndarray) -> list[float]:
    """Sets the members' weights and mirror images, and the model's cleaning. Returns the Dice
    that each member has alone."""
    members, outputs = model.members, model.target.outputs
    mixes = [*np.eye(len(members)), *[np.full(len(members), 1 / len(members))] * (len(members) > 1)]
    if len(rows) < _FEWEST:
        for member in members:
            member.weight = 1 / len(members)
        model.decision = Decision(cleaning=unjudged_rules(study, store, outputs))
        return [np.nan] * len(members)
    rules = harmless_rules(study, store, outputs)
    choices = list(product((0, 1) if any(m.views for m in members) else (0,), range(len(mixes))))

    def judge(row: int) -> list[list[list[float]]]:
        image, truth, _ = store.arrays[row]
        plain = [chances_of(member.plain, image, model.device) for member in members]
        sums = [
            plain,
            [
                own
                + sum(
                    chances_of(member.mirrored, image, model.device, view) for view in member.views
                )
                for own, member in zip(plain, members, strict=True)
            ],
        ]
        found = (
            winners_of(
                sum(
                    weight * own
                    for weight, own in zip(mixes[mix], sums[mirrors], strict=True)
                    if weight
                )
            )
            for mirrors, mix in choices
        )
        return [
            [dice_after(own, each, truth, c) for c, own in enumerate(rules, 1)] for each in found
        ]

    cases = ranks.all_shares([judge(row) for row in ranks.own_share(rows.tolist())])
    tables = [
        [np.array([case[choice][at] for case in cases]) for at in range(outputs - 1)]
        for choice in range(len(choices))
    ]
    picks = [[_best_rule(table) for table in own] for own in tables]
    scores = np.array(
        [
            np.mean([t[:, at].mean() for t, at in zip(*own, strict=True)])
            for own in zip(tables, picks, strict=True)
        ]
    )
    passes = np.array([mirrors + (mix >= len(members)) for mirrors, mix in choices])
    mirrors, mix = choices[best := int(np.argmax(scores - _WORTH_A_PASS * passes))]
    for member, weight in zip(members, mixes[mix].tolist(), strict=True):
        member.weight, member.views = weight, member.views if mirrors else ()
    cleaning = tuple(own[at] for own, at in zip(rules, picks[best], strict=True))
    model.decision = Decision(cases=len(rows), cleaning=cleaning)
    return [float(scores[choices.index((mirrors, at))]) for at in range(len(members))]


def _best_rule(dice: np.ndarray) -> int:
    """Of cases × rules. The first does nothing, and another must gain half a standard error."""
    gains = dice - dice[:, :1]
    return int(np.argmax(gains.mean(axis=0) - 0.5 * gains.std(axis=0) / np.sqrt(len(gains))))
