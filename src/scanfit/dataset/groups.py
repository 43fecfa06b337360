"""Which cases must stay on one side of every split."""

from dataclasses import dataclass, replace

import numpy as np

from scanfit.dataset.duplicates import merged
from scanfit.dataset.patients import Patients, numbered
from scanfit.dataset.splits import Splitter


@dataclass(frozen=True)
class Link:
    """One reason to keep cases together: `names` or `content`. `numbers` numbers the cases.

    It is not `kept` if it would leave no test split.
    """

    reason: str
    numbers: np.ndarray
    kept: bool


def with_links(
    splitter: Splitter, patients: Patients, relatives: np.ndarray
) -> tuple[Splitter, list[Link]]:
    """Joins the groups by study, by content and by name, as far as a test split allows."""
    count = len(relatives)
    groups = merged(splitter.groups, numbered(dict(enumerate(patients.studies)), count))
    splitter, links = replace(splitter, groups=groups), []
    by_name = [("names", numbered(hint.keys, count)) for hint in patients.hints]
    for reason, numbers in [("content", relatives), *by_name]:
        joined = merged(splitter.groups, numbers)
        blocked = _too_large(joined, splitter.strata)
        for kept, rows in ((True, ~blocked), (False, blocked)):
            if len(np.unique(joined[rows])) < len(np.unique(splitter.groups[rows])):
                part = np.where(rows, numbers, numbers.max() + 1 + np.arange(count))
                links.append(Link(reason, part, kept))
        groups = np.where(blocked, count + splitter.groups, joined)
        splitter = replace(splitter, groups=merged(groups))
    return splitter, links


def _too_large(groups: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Which cases lie in a group that holds most of the data, or the whole of a common class."""
    large = np.bincount(groups) > max(10, 0.75 * len(groups))
    for has in strata.T:
        if has.sum() > max(10, 0.1 * len(has)) and not np.ptp(groups[has]):
            large[groups[has][0]] = True
    return large[groups]
