"""What the folders above the images stand for: sites, patients or classes."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from scanfit.io.layouts.entry import Entry
from scanfit.io.layouts.people import is_person
from scanfit.io.layouts.places import Place, places_of
from scanfit.io.layouts.words import GRADE, GROUP, HEALTHY, PATIENT, SITE, is_view, tokens, words
from scanfit.io.manifest import Case, split_named

_NAMED_PATIENT = re.compile(rf"(?i)(?<![a-z])(?:{'|'.join(PATIENT)})[ _-]?\d+")
_NUMBERED_STUDY = re.compile(rf"(?i)^(?:{'|'.join(GROUP)})[ _-]?\d+[ _-]+")
_LONG_NUMBER = re.compile(r"\d{3}|[0-9a-f]{12}")
#: Fewer folders than this are too few patients to split, whatever their names look like.
_FEWEST_PATIENTS = 4
#: A scale of grades has at most this many steps, such as 0 to 4.
_MOST_GRADES = 5
#: Medical sets seldom have this many classes with only a handful of images in each.
_MANY_CLASSES = 8
#: More folders than this that differ only in a number count something other than classes.
_MOST_NUMBERED_CLASSES = 10

_Rows = list[tuple[Entry, Place]]


@dataclass
class Folders:
    """With `doubtful`, the labels may as well be patients. `lower` may be the classes instead."""

    places: list[Place]
    doubtful: bool = False
    lower: list[str] = field(default_factory=list)

    @property
    def classes(self) -> Counter[str]:
        return Counter(place.label for place in self.places if place.label)


def read_folders(entries: Sequence[Entry], *, has_masks: bool = False) -> Folders:
    """Level by level. A level is a class only if nothing speaks for another meaning."""
    found = Folders(places_of(entries))
    pairs = list(zip(entries, found.places, strict=True))
    if beside := [(entry, place) for entry, place in pairs if place.beside]:
        own = read_folders([entry for entry, _ in beside]).places
        for (_, place), other in zip(beside, own, strict=True):
            place.patient = other.patient
    rows, grouped = [(entry, place) for entry, place in pairs if not place.beside], False
    for depth in range(max((len(place.rest) for _, place in rows), default=0)):
        rows = [(entry, place) for entry, place in rows if len(place.rest) > depth]
        _skip_wrappers(rows, depth)
        names, labelled = {place.rest[depth] for _, place in rows}, bool(found.classes)
        if len(names) < 2 or _only_repeat_splits(rows, depth):
            continue
        patients = _are_patients(rows, depth, labelled, has_masks)
        if all(words(name) & SITE for name in names):
            for _, place in rows:
                place.site = place.rest[depth]
        elif labelled and _are_health_in_each_class(found, rows, depth):
            _move_classes_down(found, rows, depth)
        elif patients and not grouped and (labelled or patients == "sure"):
            _name_patients(rows, depth)
            grouped = True
        elif (labelled or grouped) and (patients or all(map(is_view, names))):
            continue
        elif not labelled and (not grouped or _are_classes_of_a_patient(rows, depth)):
            _name_classes(rows, depth)
            found.doubtful = bool(patients)
        elif not grouped and not found.lower and _may_be_lower_classes(found, rows, depth):
            if found.doubtful or all(is_view(name) or name.isdigit() for name in found.classes):
                _move_classes_down(found, rows, depth)
            else:
                found.lower = sorted(names)
    return found


def add_folders(cases: list[Case], entries: list[Entry], folders: Folders, answers: str) -> None:
    """What a table says comes first. `answers` is where the labels come from."""
    pairs = list(zip(cases, folders.places, strict=True))
    for case, place in pairs:
        if answers == "folders" and place.label and not place.beside:
            case.labels = (place.label,)
    answered = {place.split for case, place in pairs if case.annotations or case.labels is not None}
    # A training folder says nothing if the test images have no labels, if all stand in a table, or
    # if it has the name of a download, such as `Training_Input`.
    is_plain = any(map(split_named, entries[0].folders))
    alone = answered == {"train"} and (
        answers == "table" or len({p.split for _, p in pairs}) > 1 or not is_plain
    )
    use_splits = not alone and not any(case.split for case in cases)
    labels_are_patients = folders.doubtful and answers != "folders"
    patients = [p.patient or (p.label if labels_are_patients else "") for _, p in pairs]
    # Folders that only repeat a table's labels are no patients.
    if answers == "table" and len(set(patients)) <= len({case.labels for case in cases}):
        patients = [""] * len(cases)
    for (case, place), patient in zip(pairs, patients, strict=True):
        case.split = place.split if use_splits else case.split
        case.patient_is_folder = bool(patient and not case.patient)
        case.patient, case.site = case.patient or patient, case.site or place.site
        case.fold = "" if case.split else place.fold


def _skip_wrappers(rows: _Rows, depth: int) -> None:
    """A folder that holds its own siblings' names again is a second source of those classes."""
    inner: dict[str, set[str]] = defaultdict(set)
    for _, place in rows:
        inner[place.rest[depth]].update(place.rest[depth + 1 : depth + 2])
    wrappers = {
        name
        for name, own in inner.items()
        if len(own) > 1 and all(each in inner and own.isdisjoint(inner[each]) for each in own)
    }
    for _, place in rows:
        if place.rest[depth] in wrappers and len(place.rest) > depth + 1:
            del place.rest[depth]


def _only_repeat_splits(rows: _Rows, depth: int) -> bool:
    pairs = {(place.split, place.rest[depth]) for _, place in rows}
    splits, names = map(set, zip(*pairs, strict=True))
    return len(pairs) == len(splits) == len(names) and not _any_healthy(names)


def _any_healthy(names: Iterable[str]) -> bool:
    return bool(words(*names) & HEALTHY)


def _name_classes(rows: _Rows, depth: int) -> None:
    """`study1_positive` and `study2_positive` are one class."""
    for _, place in rows:
        name = place.rest[depth]
        place.label = _NUMBERED_STUDY.sub("", name) if place.patient else name


def _are_classes_of_a_patient(rows: _Rows, depth: int) -> bool:
    """Within a patient's folder, one that holds a single scan is that scan's own."""
    folders = {tuple(place.rest[: depth + 1]) for _, place in rows}
    return len(rows) >= 2 * len(folders) or _any_healthy(each[-1] for each in folders)


def _within_classes(rows: _Rows, depth: int) -> list[set[str]]:
    inner = defaultdict(set)
    for _, place in rows:
        inner[place.label].add(place.rest[depth])
    return list(inner.values())


def _may_be_lower_classes(found: Folders, rows: _Rows, depth: int) -> bool:
    """Every class has several folders, and the classes' own names are no diagnoses or grades."""
    inner, classes = _within_classes(rows, depth), found.classes
    graded = all(words(name) & GRADE or (name.isdigit() and len(name) < 3) for name in classes)
    if _any_healthy(classes) or (graded and not found.doubtful):
        return False
    return len(inner) == len(classes) and min(map(len, inner)) > 1


def _are_health_in_each_class(found: Folders, rows: _Rows, depth: int) -> bool:
    """As in `elbow/normal` and `wrist/normal`, where the upper folders are only sources."""
    return _may_be_lower_classes(found, rows, depth) and all(
        _any_healthy(names) and len({words(name) for name in names}) <= _MANY_CLASSES
        for names in _within_classes(rows, depth)
    )


def _move_classes_down(found: Folders, rows: _Rows, depth: int) -> None:
    """What was taken for the classes turns out to be patients or sites."""
    for _, place in rows:
        if found.doubtful:
            place.patient = place.patient or place.label
        elif not is_view(place.label):
            place.site = place.site or place.label
    _name_classes(rows, depth)
    found.doubtful, found.lower = False, []


def _most(flags: Iterable[object]) -> bool:
    """A stray folder or two doesn't change what the others are."""
    return statistics.fmean(map(bool, flags)) >= 0.8


def _are_patients(
    rows: _Rows, depth: int, labelled: bool, has_masks: bool
) -> Literal["sure", "maybe", ""]:
    """Whether these folders each hold one patient's images."""
    folders = defaultdict(list)
    for entry, place in rows:
        folders[place.label, place.rest[depth]].append((entry, place))
    names = {name for _, name in folders}
    count, size = len(folders), statistics.median(map(len, folders.values()))
    numbered = _most(any(map(str.isdigit, name)) for name in names)
    if numbered and _most(words(name) & GROUP for name in names):
        return "sure"
    if words(*names) & GRADE or (_any_healthy(names) and not labelled and not numbered):
        return ""
    serial = numbered and 2 * len({words(name) for name in names}) <= len(names)
    long = _most(_LONG_NUMBER.search(name) for name in names)
    like_ids = long and (serial or count > _MOST_NUMBERED_CLASSES)
    # A class lies in every split, and a patient in one.
    splits = [{place.split for _, place in each} for each in folders.values()]
    parted = len(set().union(*splits)) > 1 and max(map(len, splits)) == 1
    if not labelled and _most(len(each) > 1 for each in splits):
        return ""
    if _hold_one_id_each(list(folders.values())) or (
        count >= _FEWEST_PATIENTS and (size == 1 or like_ids or parted)
    ):
        return "sure" if size > 1 or count > _MOST_GRADES or long else ""
    people = sum(map(is_person, names))
    if people >= max(2, len(names) / 3) or _hold_one_study_each(folders.values()):
        return "maybe"
    if labelled:
        maybe = count > _MOST_GRADES and (len(names) >= _MANY_CLASSES or serial)
    else:
        maybe = (
            (count >= _MANY_CLASSES and size <= count / 2)
            or (serial and count > (_MOST_GRADES if has_masks else _MOST_NUMBERED_CLASSES))
            or (long and count >= _FEWEST_PATIENTS)
        )
    return "maybe" if maybe else ""


def _hold_one_id_each(folders: list[_Rows]) -> bool:
    """By the DICOM headers, with enough different ids to rule out a dummy for each class."""
    ids = [{entry.header.patient if entry.header else "" for entry, _ in each} for each in folders]
    enough = max(_MOST_GRADES, len(folders) / 2)
    return _most(len(each) == 1 for each in ids) and len(set().union(*ids)) >= enough


def _hold_one_study_each(folders: Iterable[_Rows]) -> bool:
    """Each of another patient. A dummy id for a class would come with many studies."""
    found = [
        {(entry.header.patient, entry.header.study) if entry.header else ("", "") for entry, _ in f}
        for f in folders
    ]
    patients = {patient for each in found for patient, study in each if patient and study}
    return len(patients) == len(found) == sum(map(len, found))


def _name_patients(rows: _Rows, depth: int) -> None:
    """DICOM headers know better, where they differ. Numbers that start anew in each split or class
    are other people; otherwise one name is one person."""
    names = {place.rest[depth] for _, place in rows}
    if 2 * len({entry.header.patient for entry, _ in rows if entry.header} - {""}) > len(names):
        return
    numbers, files = defaultdict(set), Counter[tuple[str, ...]]()
    for entry, place in rows:
        digits = [int(each) for each in tokens(place.rest[depth]) if each.isdecimal()]
        numbers[place.site, place.split, place.label].add(digits[-1] if digits else -1)
        files[*place.rest[depth:], entry.stem] += 1
    counted = all(0 <= min(each) <= 1 and max(each) <= len(each) for each in numbers.values())
    anew = counted and max(files.values()) > 1
    one_scan_each = len(rows) == sum(map(len, numbers.values()))
    for _, place in rows:
        match = _NAMED_PATIENT.search(place.rest[depth])
        within = (place.site, place.split, place.label if one_scan_each else "") if anew else ()
        place.patient = "/".join(filter(None, (*within, match[0] if match else place.rest[depth])))
