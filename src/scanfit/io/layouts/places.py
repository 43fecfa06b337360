"""The folders whose names say what they are: splits, folds, and parts of an archive."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from scanfit.io.layouts.entry import Entry
from scanfit.io.layouts.words import (
    CONTAINER,
    GROUP,
    MASK,
    PART,
    UNLABELLED,
    tokens,
    word_set,
    words,
)
from scanfit.io.manifest import split_named

#: These name a split even beside other words, as in `stage1_train`.
_SPLIT_WORDS = word_set("train training val valid validation test testing")
_GENERAL = CONTAINER | MASK
_Folders = tuple[str, ...]


@dataclass(slots=True)
class Place:
    """What one image's folders say. `beside` means that one of them stands beside a
    training folder, or says that it has no labels.

    `rest` are the folders whose names alone don't tell what they stand for.
    """

    split: str = ""
    fold: str = ""
    site: str = ""
    patient: str = ""
    label: str = ""
    beside: bool = False
    rest: list[str] = field(default_factory=list)


def places_of(entries: Sequence[Entry]) -> list[Place]:
    children, leaves = defaultdict(set), {entry.folders for entry in entries}
    for folders in leaves:
        for depth, name in enumerate(folders):
            children[folders[:depth]].add(name)
    splits = {above: _splits_among(names, above, leaves) for above, names in children.items()}
    known = {folders: _place(folders, splits) for folders in leaves}
    unlabelled = [place for place in known.values() if words(*place.rest) & UNLABELLED]
    for place in unlabelled if len(unlabelled) < len(known) else ():
        place.beside = True
    return [replace(place, rest=[*place.rest]) for place in (known[e.folders] for e in entries)]


def splits_in(*names: str) -> set[str]:
    """The splits that any word of these names stands for."""
    return set(map(split_named, words(*names))) - {""}


def _place(folders: _Folders, splits: dict[_Folders, dict[str, tuple[str, str]]]) -> Place:
    place = Place()
    for depth, name in enumerate(folders):
        among, own = splits[folders[:depth]], words(name)
        telling, has_number = own - CONTAINER, any(map(str.isdigit, tokens(name)))
        if name in among:
            place.split, rest = among[name]
            place.rest += [rest] if rest else []
        elif has_number and telling and telling <= {"fold", "cv"}:
            place.fold = name
        elif own & PART and (has_number or len(tokens(name)) == 2):
            continue
        elif telling or not own or (has_number and own & GROUP):
            place.beside |= any(split == "train" for split, _ in among.values())
            place.rest.append(name)
    place.beside &= not place.split
    return place


def _splits_among(
    names: set[str], above: _Folders, leaves: set[_Folders]
) -> dict[str, tuple[str, str]]:
    """The split of those sibling folders that have one, and the class where a name has both."""
    plain = {
        name: split
        for name in names
        if (split := split_named(" ".join(t for t in tokens(name) if t not in _GENERAL)))
    }
    worded = {
        name: split_named(min(found))
        for name in names - set(plain)
        if len(found := words(name) & _SPLIT_WORDS) == 1
    }
    worded = {name: split for name, split in worded.items() if split not in plain.values()}
    splits = set((plain | worded).values())
    if len(splits) < 2:
        among_others = len(names) > len(plain) and "train" not in splits
        if among_others and all((*above, name) in leaves or len(name) == 2 for name in plain):
            return {}  # the class `test` beside `control`, or the site `VA` beside `NYU`
        worded = worded if splits == {"train"} and len(names) <= 2 else {}
    rests = {name: " ".join(t for t in tokens(name) if t not in _SPLIT_WORDS) for name in worded}
    are_classes = sum(count > 1 for count in Counter(rests.values()).values()) > 1
    return {name: (split, "") for name, split in plain.items()} | {
        name: (split, rests[name] if are_classes else "") for name, split in worded.items()
    }
