"""What file names say about which images belong together.

A rule gives some names a key, such as `case7` for `case7_slice012`. Names with one key belong
together, unless the numbering starts again in each site, split, class or folder.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from scanfit.io.manifest import Case, natural, split_named

_SUFFIX = re.compile(r"(\.[A-Za-z]\w{1,4})?(\.gz)?$")
#: A word starts after anything but a letter, or with a capital that follows a small letter.
_WORD = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
_GAP = r"[-_. ]"
_PERSON = "patient|paciente|pat|pt|pid|subject|subj|sub|case|person|participant|mrn"
_RECORDING = "video|vid|clip|cine|slide|wsi|volume|vol|scan|exam|study|series|seq|lesion"
#: `7`, `_id_B07`, `A` or, as BIDS has it, `-ab1c`.
_ID = (
    rf"(?i:{_GAP}?(?:id|no|nr))?(?:-[A-Za-z]*\d[^\W_]*|{_GAP}?[A-Z]{{0,3}}\d+"
    rf"|{_GAP}?[A-Z]{{1,3}}(?![^\W_]))"
)
_NAMED_PERSON = re.compile(rf"{_WORD}(?i:{_PERSON}|p(?=\d+{_GAP})(?<!\w\w)){_ID}")
_NAMED_RECORDING = re.compile(rf"{_WORD}(?i:{_RECORDING}){_ID}")
_SIDE = re.compile(rf"(.*\d)(?:{_GAP}?(?i:left|right|l|r|od|os)(?:{_GAP}?(?i:cc|mlo))?)(?![^\W_])")
_PART = re.compile(
    rf"(.*?[^\W_]){_GAP}*{_WORD}(?:(?i:slice|slc|frame|tile|patch|crop|view|visit|ses|z)s?{_GAP}?\d"
    rf"|(?i:x{_GAP}?\d+{_GAP}?y|y{_GAP}?\d+{_GAP}?x|r(?:ow)?\d+{_GAP}?c(?:ol)?){_GAP}?\d)"
)
_COUNTER = re.compile(rf"(?i:slice|frame|tile|patch|img|image|z)?{_GAP}?\d+{_GAP}*")
_CHANGE = (
    r"(?:aug(?:ment(?:ed|ation)?)?|rot(?:ated?|ation)?|[hv]?flip(?:ped)?(?:[-_]?(?:lr|ud|[hv]))?"
    r"|mirror(?:ed)?|crop(?:ped)?|zoom(?:ed)?|shift(?:ed)?|blur(?:red)?|nois[ey]|bright(?:ness)?"
    r"|resized|orig(?:inal)?|copy(?: of)?|kopie|copie|copia)"
)
_CHANGES = re.compile(
    rf"^(?:{_CHANGE}\d*{_GAP}+)+|[-_. ]+{_CHANGE}(?:[-_ (]*\d+\)?)?(?=[-_. ]|$)"
    r"|_(?:jpe?g|png|bmp|tiff?)\.rf\.\w+$",
    re.IGNORECASE,
)
#: What many patients share: a day, a year, or a numbered place, device or class.
_SHARED = re.compile(
    r"(?:^|\D)(?:19|20)\d\d(?:[-_.]?[01]\d(?:[-_.]?[0-3]\d)?)?$|(?:^|\D)\d\d[-_.]\d\d[-_.]20\d\d$"
    r"|(?:scanner|device|machine|cam|camera|site|cent(?:er|re)|hospital|clinic|batch|part|fold|set"
    r"|class|label|grade|stage|type|group|day)[-_. ]?\w{0,3}$",
    re.IGNORECASE,
)

#: By row: the key, what stands before it in the name, and the name from the key on.
Found = dict[int, tuple[str, str, str]]


@dataclass(frozen=True)
class Reading:
    """By row, the keys that one rule found. `patients` says that they stand for patients."""

    keys: dict[int, str]
    patients: bool = False


def stem(case: Case) -> str:
    """Nothing for a row of an array, which has no name."""
    name = os.path.basename(case.image.name)  # noqa: PTH119
    return "" if case.image.array is not None else _SUFFIX.sub("", name, count=1)


def readings(cases: list[Case], rows: list[int]) -> Iterator[Reading]:
    """The rules under which some of `rows` share a key, the surest first."""
    stems = {row: name for row in rows if (name := stem(cases[row]))}
    originals = {row: _CHANGES.sub("", name) for row, name in stems.items()}
    classes = len({label for row in stems for label in cases[row].labels or ()})
    copies = {row: (f"{cases[row].labels}{name}", "", name) for row, name in originals.items()}
    rules = [
        (_named(_NAMED_PERSON, originals), True),
        (_small(_before(_SIDE, originals), cases, 16), True),
        (_named(_NAMED_RECORDING, originals), False),
        (_small(_before(_PART, stems), cases, len(stems) // 3), False),
        (_shared_starts(originals, classes), False),
        (_small(copies if originals != stems else {}, cases, len(stems) // 4), False),
    ]
    changed = {row: name for row, name in stems.items() if name != originals[row]}
    for found, patients in rules:
        keys = _scoped(cases, {row: (*f[:2], changed.get(row, f[2])) for row, f in found.items()})
        if (count := len(set(keys.values()))) < len(keys):
            yield Reading(keys, patients and count > max(2, classes))


def _small(found: Found, cases: list[Case], most: int) -> Found:
    """Without the keys that more than `most` names share, or nearly all the names of a class."""
    sizes = Counter(key for key, _, _ in found.values())
    classes = Counter(case.labels for case in cases)
    return {
        row: each
        for row, each in found.items()
        if sizes[each[0]] <= max(2, min(most, 0.75 * classes[cases[row].labels]))
    }


def _named(pattern: re.Pattern[str], stems: dict[int, str]) -> Found:
    """A word for a patient or a recording, with its id."""
    found = {}
    for row, name in stems.items():
        if match := pattern.search(name):
            # In `case_2020_017` the year is only the start of the id.
            rest = re.match(rf"{_GAP}\d+", name[match.end() :])
            key = match[0] + (rest[0] if rest and _is_year(match[0], rest[0]) else "")
            start = "" if _COUNTER.fullmatch(name[: match.start()]) else name[: match.start()]
            found[row] = key.casefold(), start, name[len(start) :]
    return found


def _is_year(key: str, rest: str) -> bool:
    return bool(re.search(r"\D(?:19[89]|20[0-3])\d$", key)) and len(rest) > 2


def _before(pattern: re.Pattern[str], stems: dict[int, str]) -> Found:
    """All that stands before a word for a side, a slice, a frame or a tile."""
    matches = {row: match for row, name in stems.items() if (match := pattern.match(name))}
    return {row: (match[1], "", stems[row]) for row, match in matches.items()}


def _shared_starts(stems: dict[int, str], classes: int) -> Found:
    """The shortest start of the names that takes many values, as in `010_HC` and `010_2HC`.

    A start with few values is a class, a scanner or the like, and the search goes on behind it.
    """
    words = {row: re.findall(r"\d+(?=[A-Za-z]$)|[^\W_]+", name) for row, name in stems.items()}
    found: Found = {}
    waiting = [(0, list(stems))]
    while waiting:
        depth, rows = waiting.pop()
        starts = defaultdict(list)
        for row in rows:
            if len(words[row]) > depth:
                starts["_".join(words[row][: depth + 1])].append(row)
        ids = {
            start
            for start, members in starts.items()
            if len(members) <= max(2, len(stems) // 4) and not split_named(start)
        }
        shared = {start for start in ids if _SHARED.search(start)}
        ids -= shared if 2 * len(shared) > len(ids) else set()  # some ids look like a year
        numbered = sum(bool(re.search(r"\d[^_]*$", start)) for start in ids)
        many = numbered >= max(8, 2 * classes + 1) or len(ids) >= max(20, 3 * classes)
        for start, members in starts.items():
            if many and start in ids:
                found |= {row: (start, "", stems[row]) for row in members}
            elif len(members) > 1:
                waiting.append((depth + 1, members))
    return found


def _scoped(cases: list[Case], found: Found) -> dict[int, str]:
    """Each key, with whatever tells it from the same key in another run of numbers."""
    if len({key for key, _, _ in found.values()}) == len(found):
        return {row: key for row, (key, _, _) in found.items()}
    folders = {row: os.path.dirname(cases[row].image.name) for row in found}  # noqa: PTH120
    # A long id means the same at every site.
    keys = {
        row: key if re.search(r"[1-9]\d{4}", key) else f"{cases[row].site}/{key}"
        for row, (key, _, _) in found.items()
    }
    scopes: list[dict[int, Hashable]] = [
        {row: cases[row].split for row in found},
        {row: start for row, (_, start, _) in found.items()},
        {row: cases[row].labels for row in found},
        dict(folders),
    ]
    for scope in scopes:
        if _restarts(keys, scope, found):
            keys = {row: f"{scope[row]}/{key}" for row, key in keys.items()}
    return keys


def _restarts(keys: dict[int, str], scope: dict[int, Hashable], found: Found) -> bool:
    """Whether whole names recur in several parts, or each part counts from the same first key."""
    parts, homes, twins = defaultdict(set), defaultdict(set), defaultdict(set)
    for row, key in keys.items():
        parts[scope[row]].add(key)
        homes[key].add(scope[row])
        twins[key, found[row][2]].add(scope[row])
    if not (shared := sum(len(places) > 1 for places in homes.values())):
        return False
    if len({key for (key, _), places in twins.items() if len(places) > 1}) > shared / 5:
        return True
    order = sorted(homes, key=natural)
    from_first = all(own == set(order[: len(own)]) for own in parts.values())
    return from_first and any(3 <= len(own) <= 0.8 * len(order) for own in parts.values())
