"""Masks that a network gives to unlabelled scans, to learn from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scanfit.dataset.study import Study
from scanfit.model.member import Member
from scanfit.pipeline.feed import Feed
from scanfit.pipeline.preprocessing import landmarks_of
from scanfit.tasks.decision import Cleaning
from scanfit.tasks.segment.cleaning import cleaned
from scanfit.tasks.segment.masks import chances_of, winners_of
from scanfit.tasks.segment.selection import harmless_rules, labelled_masks

#: A draft is implausible if a structure has under this share of its least labelled size.
_LEAST_SHARE = 0.1


@dataclass
class Drafter:
    """A draft is cleaned as strictly as the labelled masks allow, and dropped if it all but lacks
    a structure that each of them has."""

    member: Member
    study: Study
    feed: Feed

    def __call__(self, row: int) -> list[np.ndarray]:
        image = self.feed.store.arrays[row][0]
        mask = winners_of(chances_of(self.member.plain, image, self.feed.device))
        mask = cleaned(mask, self._rules)
        plausible = (self._sizes(mask) >= _LEAST_SHARE * self._least).all()
        return [mask, landmarks_of(mask)] if plausible else []

    @cached_property
    def _rules(self) -> list[Cleaning]:
        allowed = harmless_rules(self.study, self.feed.store, self.member.spec.outputs)
        return [own[-1] for own in allowed]

    @cached_property
    def _least(self) -> np.ndarray:
        return np.min(list(map(self._sizes, labelled_masks(self.study, self.feed.store))), axis=0)

    def _sizes(self, mask: np.ndarray) -> np.ndarray:
        return np.array([np.count_nonzero(mask == at) for at in range(1, self.member.spec.outputs)])
