"""Which cases must stay on one side of every split."""

from dataclasses import dataclass, replace

import numpy as np

from scanfit.dataset.duplicates import merged
from scanfit.dataset.patients import Patients
from scanfit.dataset.splits import Dealer


@dataclass(frozen=True)
class Link:
    """One reason to keep cases together: `names` or `content`. `numbers` numbers the cases.

    It is not `kept` if it would leave no test split.
    """

    reason: str
    numbers: np.ndarray
    kept: bool


def numbered(keys: dict[int, str], count: int) -> np.ndarray:
    """A number for each of `count` rows. A row without a key has one of its own."""
    numbers: dict[object, int] = {}
    return np.array(
        [numbers.setdefault(keys.get(row) or row, len(numbers)) for row in range(count)]
    )


def with_links(
    dealer: Dealer, patients: Patients, relatives: np.ndarray
) -> tuple[Dealer, list[Link]]:
    """Joins the dealer's groups by study, by content and by name, as far as a test split allows."""
    count = len(relatives)
    groups = merged(dealer.groups, numbered(dict(enumerate(patients.studies)), count))
    dealer, links = replace(dealer, groups=groups), []
    by_name = [("names", numbered(hint.keys, count)) for hint in patients.hints]
    for reason, numbers in [("content", relatives), *by_name]:
        joined = replace(dealer, groups=merged(dealer.groups, numbers))
        if joined.groups.max() < dealer.groups.max():
            links.append(Link(reason, numbers, _can_be_split(joined) or not _can_be_split(dealer)))
            dealer = joined if links[-1].kept else dealer
    return dealer, links


def _can_be_split(dealer: Dealer) -> bool:
    """Whether a test split can be cut, and no class but a rare one lies in a single group."""
    groups = dealer.groups
    if np.bincount(groups).max() > 0.75 * len(groups):
        return False
    spread = [len(np.unique(groups[has])) > 1 for has in dealer.truth.T if has.mean() > 0.1]
    return all(spread)
