"""Which masks belong to which images, by what their paths share.

A word that only one side has (`images`, `_seg`, `flair`) says what a file is. Words that both sides
have, and numbers, say whose it is. Not every number does (`manual1`, `part_2`), so several sets of
them are tried, and the one that tells the most cases apart wins.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from scanfit.io.layouts.words import is_sequence, tokens, words
from scanfit.io.manifest import split_named

#: The folders and the stem of a file, or what the wildcards of a pattern matched in its path.
Parts = tuple[str, ...]
Numbers = dict[Hashable, str]

#: More images than this with one mask share a number by chance.
_MOST_CHANNELS = 16
#: These are enough to tell any case: site, patient, visit and slice.
_MOST_NUMBERS = 4


@dataclass(frozen=True)
class Group:
    """The positions of images and masks that go together."""

    images: list[int]
    masks: list[int]


def pair(images: Sequence[Parts], masks: Sequence[Parts]) -> list[Group]:
    if not images or not masks:
        return []
    sides = [list(map(_words, side)) for side in (images, masks)]
    shared = frozenset().union(*sides[0]) & frozenset().union(*sides[1])
    telling = shared - frozenset.intersection(*sides[0])
    # A mask that is named after the sequence it was drawn on holds for the others too.
    telling -= set(filter(is_sequence, frozenset.intersection(*sides[1])))
    own = [[each - shared for each in side] for side in sides]
    best: list[Group] = []
    for attempt, numbers in enumerate(_number_keys(images, masks)):
        for used in dict.fromkeys([telling, frozenset[str]()]):
            keys = [
                [(each & used, key) for each, key in zip(side, keys, strict=True)]
                for side, keys in zip(sides, numbers, strict=True)
            ]
            groups = _grouped(keys[0], keys[1], may_be_one_case=not attempt and used == telling)
            best = max(best, _without_strangers(groups, *own), key=_merit)
            if _merit(best) == (min(len(images), len(masks)), len(masks)):
                return best
    return best


def shift_between(images: Sequence[Parts], masks: Sequence[Parts], alone: Sequence[Parts]) -> int:
    """How far the masks' numbers seem to lie from their images', or 0.

    That is so if a mask that is `alone` lies beyond the images' numbers, and a shift by one, or any
    shift between equally many, would give every mask an image.
    """
    sides = [list(map(by_place, side)) for side in (images, masks, alone)]
    ours, theirs, odd = map(_values, sides)
    for one, other in _corresponding(*sides[:2]):
        a, b, lone = (
            {int(n) for n in each if n.isdecimal()}
            for each in (ours[one], theirs[other], odd[other])
        )
        if len(b) > 2 and a and any(not min(a) <= number <= max(a) for number in lone):
            shifts = [min(b) - min(a)] if len(a) == len(b) else [1, -1]
            if fitting := [k for k in shifts if {number - k for number in b} <= a]:
                return fitting[0]
    return 0


def _words(parts: Parts) -> frozenset[str]:
    """With one spelling for each split, as `training_images` may go with `train_masks`."""
    return frozenset(split_named(word) or word for word in words(*parts))


def _merit(groups: list[Group]) -> tuple[int, int]:
    return len(groups), sum(len(group.masks) for group in groups)


def _grouped(
    images: Sequence[Hashable], masks: Sequence[Hashable], may_be_one_case: bool
) -> list[Group]:
    groups: dict[Hashable, Group] = defaultdict(lambda: Group([], []))
    for at, key in enumerate(images):
        groups[key].images.append(at)
    for at, key in enumerate(masks):
        groups[key].masks.append(at)
    if len(groups) > 1 or not may_be_one_case:
        groups.pop((frozenset(), ()), None)  # these share nothing
    return [g for g in groups.values() if g.masks and 0 < len(g.images) <= _MOST_CHANNELS]


def _without_strangers(
    groups: list[Group], images: list[frozenset[str]], masks: list[frozenset[str]]
) -> list[Group]:
    """`smith_1` and `jones_1_mask` share a number, but each has a name that no other case has."""
    if len(groups) < 3:
        return groups
    own = [
        (
            frozenset().union(*(images[at] for at in group.images)),
            frozenset().union(*(masks[at] for at in group.masks)),
        )
        for group in groups
    ]
    counts = Counter(word for sides in own for side in sides for word in side)
    strange = [all(any(counts[word] == 1 for word in side) for side in sides) for sides in own]
    if sum(strange) > len(groups) / 2:  # so they are named, and the numbers are what they share
        return groups
    return [group for group, is_strange in zip(groups, strange, strict=True) if not is_strange]


def _number_keys(
    images: Sequence[Parts], masks: Sequence[Parts]
) -> Iterator[list[list[tuple[str | None, ...]]]]:
    """For both sides: all numbers of each path, then those at the places that agree best."""
    yield [[tuple(_in_order(parts).values()) for parts in side] for side in (images, masks)]
    placings: tuple[Callable[[Parts], Numbers], ...] = by_place, _in_order
    for placed in placings:
        sides = [list(map(placed, side)) for side in (images, masks)]
        places = _corresponding(*sides)
        for count in range(1, len(places) + 1):
            yield [
                [tuple(numbers.get(both[at]) for both in places[:count]) for numbers in side]
                for at, side in enumerate(sides)
            ]
    yield [[()] * len(side) for side in (images, masks)]


def _in_order(parts: Parts) -> Numbers:
    return dict(enumerate(each for part in parts for each in tokens(part) if each.isdigit()))


def by_place(parts: Parts) -> Numbers:
    """Each number by its folder, counted from the end, and its position there."""
    return {
        (depth, position): number
        for depth, part in enumerate(reversed(parts))
        for position, number in enumerate(filter(str.isdigit, tokens(part)))
    }


def _corresponding(images: list[Numbers], masks: list[Numbers]) -> list[tuple[Hashable, Hashable]]:
    """Places in the images' and the masks' paths that hold the same numbers, best first."""
    ours, theirs = _values(images), _values(masks)
    overlaps = {
        (one, other): len(a & b) ** 2 / len(a | b)
        for one, a in ours.items()
        for other, b in theirs.items()
        if 2 * len(a & b) >= min(len(a), len(b))
    }
    found: list[tuple[Hashable, Hashable]] = []
    for one, other in sorted(overlaps, key=lambda both: (-overlaps[both], both[0] != both[1])):
        if all(one != a and other != b for a, b in found):
            found.append((one, other))
    return found[:_MOST_NUMBERS]


def _values(side: list[Numbers]) -> dict[Hashable, set[str]]:
    values = defaultdict(set)
    for numbers in side:
        for place, number in numbers.items():
            values[place].add(number)
    return values
