"""The structure that each mask file stands for, as its path names it."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable

from scanfit.io.layouts.entry import Entry
from scanfit.io.layouts.pairing import by_place
from scanfit.io.layouts.words import CONTAINER, MASK, pieces, token, words

#: Each image with its masks.
Marked = list[tuple[Entry, list[Entry]]]
_SHORTEST_HASH = 12


def structure_names(scans: Marked) -> dict[Entry, str]:
    """What a mask's path has beyond its case's name, and beyond the folders of all masks.

    A number belongs to the name (`rib_1`) if most cases have the same ones. Otherwise it only
    counts the lesions of a case.
    """
    pairs = [(image, mask) for image, masks in scans for mask in masks]
    everywhere = frozenset.intersection(*(image.words for image, _ in scans))
    folders = set.intersection(*(set(mask.folders) for _, mask in pairs))
    prefix = Counter({word: min(m.tokens.count(word) for _, m in pairs) for word in everywhere})
    places = _own_places(pairs)

    def name(image: Entry, mask: Entry, places: set[Hashable]) -> str:
        kept, shared, ids = [], prefix.copy(), image.words - everywhere
        for depth, part in zip(range(len(mask.folders), -1, -1), mask.parts, strict=True):
            position, is_own = (
                itertools.count(),
                not depth or part not in {*folders, *image.folders},
            )
            for chunk in pieces(part):
                text = ""
                for word, piece in zip(map(token, chunk), chunk, strict=True):
                    if word.isdigit():
                        text += piece * ((depth, next(position)) in places)
                    else:
                        shared[word] -= 1
                        text += piece * (word not in ids and shared[word] < 0)
                kept.append(text * (is_own and not _is_hash("".join(chunk))))
        return "_".join(filter(None, kept))

    bare = {mask: name(image, mask, set()) for image, mask in pairs}
    full = {mask: name(image, mask, places) for image, mask in pairs}
    numbered = _numbered(scans, bare, full)
    return {mask: full[mask] if stem in numbered else stem for mask, stem in bare.items()}


def plain(name: str) -> str:
    """`liver` for `liver_mask`."""
    parts = name.split("_")
    return "_".join(part for part in parts if not words(part) or words(part) - MASK - CONTAINER)


def _is_hash(chunk: str) -> bool:
    return len(chunk) >= _SHORTEST_HASH and sum(map(str.isdigit, chunk)) > len(chunk) / 3


def _own_places(pairs: list[tuple[Entry, Entry]]) -> set[Hashable]:
    """The places in the masks' paths whose numbers are often not the image's."""
    foreign = defaultdict(list)
    for image, mask in pairs:
        for place, number in by_place(mask.parts).items():
            foreign[place].append(number not in image.tokens)
    return {place for place, flags in foreign.items() if sum(flags) > len(flags) / 5}


def _numbered(scans: Marked, bare: dict[Entry, str], full: dict[Entry, str]) -> set[str]:
    """The names that come with the same numbers in most cases."""
    sets: dict[str, Counter[frozenset[str]]] = defaultdict(Counter)
    for _, masks in scans:
        members = defaultdict(set)
        for mask in masks:
            members[bare[mask]].add(full[mask])
        for stem, names in members.items():
            sets[stem][frozenset(names)] += 1
    return {
        stem
        for stem, counts in sets.items()
        for usual, count in counts.most_common(1)
        if count >= 0.8 * counts.total() and (len(usual) > 1 or len(counts) == 1)
    }
