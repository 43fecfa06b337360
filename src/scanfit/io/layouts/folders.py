"""What the folders above the images stand for: splits, folds, sites, patients or classes."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from scanfit.io.layouts import words as vocabulary
from scanfit.io.layouts.entry import Entry
from scanfit.io.layouts.words import CONTAINER, GROUP, HEALTHY, MASK, PART, tokens, words
from scanfit.io.manifest import Case, split_named

_SPLIT_WORDS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_NAMED_PATIENT = re.compile(rf"(?i)(?<![a-z])(?:{'|'.join(vocabulary.PATIENT)})[ _-]?\d+")
_LONG_NUMBER = re.compile(r"\d{3}|[0-9a-f]{12}")


@dataclass(slots=True)
class Place:
    """What one image's folders say. `beside` means that one of them stands among split folders."""

    split: str = ""
    fold: str = ""
    site: str = ""
    patient: str = ""
    label: str = ""
    beside: bool = False
    rest: list[str] = field(default_factory=list)


@dataclass
class Folders:
    """With `doubtful`, the labels may as well be patients. `lower` may be the classes instead."""

    places: list[Place]
    doubtful: bool = False
    lower: list[str] = field(default_factory=list)

    @property
    def classes(self) -> Counter[str]:
        return Counter(place.label for place in self.places if place.label)


def read_folders(entries: Sequence[Entry]) -> Folders:
    """Level by level. A level is a class only if nothing speaks for another meaning."""
    found = Folders(_places(entries))
    pairs = list(zip(entries, found.places, strict=True))
    if beside := [(entry, place) for entry, place in pairs if place.beside]:
        own = read_folders([entry for entry, _ in beside]).places
        for (_, place), other in zip(beside, own, strict=True):
            place.patient = other.patient
    grouped = False
    for depth in range(max((len(place.rest) for place in found.places), default=0)):
        rows = [(e, place) for e, place in pairs if len(place.rest) > depth and not place.beside]
        names, labelled = {place.rest[depth] for _, place in rows}, bool(found.classes)
        if len(names) < 2 or _only_repeat_splits(rows, depth):
            continue
        certainty = _patients(rows, depth, labelled)
        if all(words(name) & vocabulary.SITE for name in names):
            _assign(rows, depth, "site")
        elif certainty and not grouped and (labelled or certainty == "sure"):
            _name_patients(rows, depth)
            grouped = True
        elif (labelled or grouped) and (certainty or all(map(_is_view, names))):
            continue
        elif not labelled and (not grouped or _are_classes_of_a_patient(rows, depth)):
            _assign(rows, depth, "label")
            found.doubtful = bool(certainty)
        elif not grouped and not found.lower:
            _second_level(found, rows, depth)
    return found


def add_folders(cases: list[Case], entries: list[Entry], folders: Folders, answers: str) -> None:
    """What a table says comes first. `answers` is where the labels come from."""
    places = folders.places
    for case, place in zip(cases, places, strict=True):
        if answers == "folders" and place.label and not place.beside:
            case.labels = (place.label,)
    pairs = zip(cases, places, strict=True)
    answered = {place.split for case, place in pairs if case.annotations or case.labels is not None}
    # A training folder says nothing if the test images have no labels, or all stand in a table.
    alone = answered == {"train"} and (
        answers == "table" or len({place.split for place in places}) > 1 or "tr" in entries[0].words
    )
    use_splits = not alone and not any(case.split for case in cases)
    patients = [p.patient or p.label * (folders.doubtful and answers != "folders") for p in places]
    # Folders that only repeat a table's labels are no patients.
    use_patients = answers != "table" or len(set(patients)) > len({case.labels for case in cases})
    for case, place, patient in zip(cases, places, patients, strict=True):
        case.split = place.split if use_splits else case.split
        case.patient = case.patient or patient * use_patients
        case.site, case.fold = case.site or place.site, place.fold * (not case.split)


Rows = list[tuple[Entry, Place]]


def _assign(rows: Rows, depth: int, meaning: str) -> None:
    for _, place in rows:
        setattr(place, meaning, place.rest[depth])


def _only_repeat_splits(rows: Rows, depth: int) -> bool:
    pairs = {(place.split, place.rest[depth]) for _, place in rows}
    splits, names = map(set, zip(*pairs, strict=True))
    return len(pairs) == len(splits) == len(names) and not any(map(_is_healthy, names))


def _are_classes_of_a_patient(rows: Rows, depth: int) -> bool:
    """Within a patient's folder, one that holds a single scan is that scan's own."""
    folders = {tuple(place.rest[: depth + 1]) for _, place in rows}
    return len(rows) >= 2 * len(folders) or any(_is_healthy(each[-1]) for each in folders)


def _is_healthy(name: str) -> bool:
    return bool(words(name) & HEALTHY)


def _is_view(name: str) -> bool:
    return any(word in vocabulary.VIEW or vocabulary.is_sequence(word) for word in words(name))


def _second_level(found: Folders, rows: Rows, depth: int) -> None:
    """Folders within the classes: kinds of a class, or the classes of each of several sources."""
    inner = defaultdict(set)
    for _, place in rows:
        inner[place.label].add(place.rest[depth])
    names = set().union(*inner.values())
    if min(map(len, inner.values())) < 2 or len(inner) < len(found.classes):
        return
    if any(map(_is_healthy, inner)) or all(
        words(n) & vocabulary.GRADE or n.isdigit() for n in inner
    ):
        return
    if found.doubtful or any(map(_is_healthy, set.intersection(*inner.values()))):
        for _, place in rows:
            place.patient, place.site = (place.label, "") if found.doubtful else ("", place.label)
        _assign(rows, depth, "label")
        found.doubtful = False
    else:
        found.lower = sorted(names)


def _patients(rows: Rows, depth: int, labelled: bool) -> str:
    """`sure`, `maybe` or nothing, for whether these folders each hold one patient's images."""
    folders = defaultdict(list)
    for entry, place in rows:
        folders[place.label, place.rest[depth]].append((entry, place))
    names = {name for _, name in folders}
    count, size = len(folders), statistics.median(map(len, folders.values()))

    def most(holds: list[bool]) -> bool:
        return sum(holds) >= 0.8 * len(holds)

    numbered = most([any(map(str.isdigit, name)) for name in names])
    if numbered and most([bool(words(name) & GROUP) for name in names]):
        return "sure"
    graded = any(words(name) & vocabulary.GRADE for name in names)
    if graded or (any(map(_is_healthy, names)) and not labelled and not numbered):
        return ""
    ids = [{e.header.patient if e.header else "" for e, _ in each} for each in folders.values()]
    in_headers = most([len(each) == 1 for each in ids]) and len(set().union(*ids)) >= max(
        5, count / 2
    )
    splits = [{place.split for _, place in each} for each in folders.values()]
    parted = len(set().union(*splits)) > 1 and max(map(len, splits)) == 1
    serial = numbered and 2 * len({words(name) for name in names}) <= len(names)
    long = most([bool(_LONG_NUMBER.search(name)) for name in names])
    if in_headers or (count >= 4 and (size == 1 or parted or (long and (serial or count > 10)))):
        return "sure" if size > 1 or count > 5 or long else ""
    if labelled:
        return "maybe" if (len(names) >= 8 or serial) and count >= 6 else ""
    return "maybe" if count >= 8 and (size <= count / 2 or (serial and count > 10)) else ""


def _name_patients(rows: Rows, depth: int) -> None:
    """DICOM headers know better, where they differ. Numbers that start anew in each split or class
    are other people; otherwise one name is one person."""
    names = {place.rest[depth] for _, place in rows}
    if 2 * len({entry.header.patient for entry, _ in rows if entry.header} - {""}) > len(names):
        return
    numbers, files = defaultdict(set), Counter[tuple[str, ...]]()
    for entry, place in rows:
        digits = [int(each) for each in tokens(place.rest[depth]) if each.isdigit()]
        numbers[place.site, place.split, place.label].add(digits[-1] if digits else -1)
        files[*place.rest[depth:], entry.stem] += 1
    counted = all(0 <= min(each) <= 1 and max(each) <= len(each) for each in numbers.values())
    anew = counted and max(files.values()) > 1
    one_scan_each = len(rows) == sum(map(len, numbers.values()))
    for _, place in rows:
        name = (
            match[0] if (match := _NAMED_PATIENT.search(place.rest[depth])) else place.rest[depth]
        )
        within = (place.site, place.split, place.label * one_scan_each) if anew else ()
        place.patient = "/".join(filter(None, (*within, name)))


def _places(entries: Sequence[Entry]) -> list[Place]:
    """Takes out the folders that are splits or folds, or that only hold a part of the images."""
    children, leaves = defaultdict(set), {entry.folders for entry in entries}
    for folders in leaves:
        for depth in range(len(folders)):
            children[folders[:depth]].add(folders[depth])
    splits = {above: _splits_among(names, above, leaves) for above, names in children.items()}
    known = {}
    for folders in leaves:
        place = known[folders] = Place()
        for depth, name in enumerate(folders):
            among, own = splits[folders[:depth]], words(name)
            has_number = any(map(str.isdigit, tokens(name)))
            if name in among:
                place.split, rest = among[name]
                place.rest += [rest] if rest else []
            elif own and own - CONTAINER <= {"fold", "cv"} and own - CONTAINER and has_number:
                place.fold = name
            elif own & PART and (has_number or len(tokens(name)) == 2):
                continue
            elif not own or own - CONTAINER or (has_number and own & GROUP):
                place.beside |= bool(among) and not place.split
                place.rest.append(name)
    return [
        Place(p.split, p.fold, beside=p.beside and not p.split, rest=p.rest)
        for p in (known[entry.folders] for entry in entries)
    ]


def _splits_among(
    names: set[str], above: tuple[str, ...], leaves: set[tuple[str, ...]]
) -> dict[str, tuple[str, str]]:
    """The split of those sibling folders that have one, and the class where a name has both."""
    plain = {
        name: split
        for name in names
        if (split := split_named(" ".join(t for t in tokens(name) if t not in CONTAINER | MASK)))
    }
    worded = {
        name: split_named(min(found))
        for name in names - set(plain)
        if len(found := words(name) & _SPLIT_WORDS) == 1
    }
    worded = {name: split for name, split in worded.items() if split not in plain.values()}
    splits = set((plain | worded).values())
    if len(splits) < 2:
        is_class = len(names) > len(plain) and "train" not in splits
        if is_class and all((*above, name) in leaves for name in plain):
            return {}  # as `test` beside `control`
        worded = worded if splits == {"train"} and len(names) <= 2 else {}
    rests = {name: " ".join(t for t in tokens(name) if t not in _SPLIT_WORDS) for name in worded}
    shared = Counter(rests.values())
    classes = {rest for rest in shared if shared[rest] > 1}
    return {name: (split, "") for name, split in plain.items()} | {
        name: (split, rests[name] if len(classes) > 1 else "") for name, split in worded.items()
    }
