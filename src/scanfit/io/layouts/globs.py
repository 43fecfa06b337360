"""The patterns of `--images` and `--masks`: matching them, and making them for a message."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from os.path import commonprefix
from unicodedata import normalize

from scanfit.errors import ScanfitError
from scanfit.io.layouts.entry import Entry
from scanfit.io.layouts.words import normal, words

_WILDCARD = re.compile(r"(\*\*/|\*\*|\*|\?|\[!?[^\]/]+\]|\{[^{}]*,[^{}]*\})")
_MEANINGS = {"**/": "(?:(.*)/)?", "**": "(.*)", "*": "([^/]*)", "?": "([^/])"}
_EXCEPT = " except "
#: A longer pattern can't be checked by eye.
_MOST_EXCEPTIONS = 8

Matches = dict[Entry, tuple[str, ...]]


def matching(option: str, glob: str, entries: Sequence[Entry]) -> Matches:
    """The entries that the pattern names, with what its wildcards match in each."""
    if found := _matching(glob, entries) or _matching(f"{glob.rstrip('/')}/**", entries):
        return found
    example = f", such as {entries[0].paths[0]}" if entries else ""
    raise ScanfitError(f"{option} {glob} matches no file. It is for paths below DATA{example}.")


def _matching(glob: str, entries: Sequence[Entry]) -> Matches:
    """A wildcard that only tells the slices of a series apart matches nothing of the series."""
    (expression, *exceptions), found = map(_expression, glob.split(_EXCEPT)), {}
    for entry in entries:
        paths = (normalize("NFC", path) for path in entry.paths)
        kept = (path for path in paths if not any(each.fullmatch(path) for each in exceptions))
        each = map(expression.fullmatch, kept)
        if groups := [match.groups("") for match in each if match]:
            found[entry] = tuple(
                part for part, *others in zip(*groups, strict=True) if set(others) <= {part}
            )
    return found


def _expression(glob: str) -> re.Pattern[str]:
    def translated(part: str) -> str:
        if part[0] == "[":
            return f"([{'^' * (part[1] == '!')}{part[1:-1].removeprefix('!').replace('[', '[[')}])"
        return _MEANINGS.get(part) or f"({'|'.join(map(re.escape, part[1:-1].split(',')))})"

    parts = _WILDCARD.split(normalize("NFC", glob).replace("\\", "/").removeprefix("./"))
    pattern = (translated(part) if at % 2 else re.escape(part) for at, part in enumerate(parts))
    try:
        return re.compile("".join(pattern), re.IGNORECASE)
    except re.error as error:
        raise ScanfitError(f"{glob} is not a valid pattern: {error}.") from error


def glob_for(chosen: Sequence[Entry], every: Sequence[Entry]) -> str | None:
    """A pattern that names all of `chosen` and nothing else of `every`, if a short one does."""
    taken = set(chosen)
    others = [entry for entry in every if entry not in taken]
    globs = itertools.chain(_plain_globs(chosen), _with_exceptions(chosen, others))
    fitting = (g for g in globs if len(_matching(g, chosen)) == len(chosen))
    return next((glob for glob in fitting if not _matching(glob, others)), None)


def _plain_globs(entries: Sequence[Entry]) -> list[str]:
    """From the widest to the narrowest."""
    paths = [path.split("/") for entry in entries for path in entry.paths]
    levels = list(zip(*(reversed(path) for path in paths), strict=False))[::-1]
    deep = "**/" if len(set(map(len, paths))) > 1 else ""
    return [deep + "/".join(_for_names(set(n), detail) for n in levels) for detail in range(3)]


def _with_exceptions(chosen: Sequence[Entry], others: Sequence[Entry]) -> Iterator[str]:
    """The other files that a plain pattern takes in are left out by words that only they have."""
    glob, exceptions = _plain_globs(chosen)[1], list[str]()
    ours = normal("\n".join(path for entry in chosen for path in entry.paths))
    rest = list(_matching(glob, others))
    while rest and len(exceptions) < _MOST_EXCEPTIONS:
        counts = Counter(word for entry in rest for word in sorted(entry.words))
        usual = (word for word, _ in counts.most_common(100) if word not in ours)
        if (word := next(usual, None)) is None:
            return
        exceptions.append(f"**{word}**")
        rest = [entry for entry in rest if word not in entry.words]
    yield _EXCEPT.join([glob, *exceptions])


def _for_names(names: set[str], detail: int) -> str:
    """The shared ending. With more `detail`, also the shared beginning, or a shared word."""
    if len(names) == 1:
        return re.sub(r"[*?\[\]{}]", "?", min(names))
    start = re.sub(r"\d+$|[*?\[{].*", "", commonprefix(list(names)))  # noqa: RUF071
    rests = [name[len(start) :] for name in names]
    end = re.sub(r"^\d+|.*[*?\]}]", "", commonprefix([rest[::-1] for rest in rests])[::-1])  # noqa: RUF071
    middles = [rest.removesuffix(end) for rest in rests]
    if detail == 2 and (shared := frozenset.intersection(*map(words, middles))):
        return f"{start}*{max(sorted(shared), key=len)}*{end}"
    digit = "[0-9]" * (detail == 2 and all(middle[-1:].isdigit() for middle in middles))
    return f"{start * (detail > 0)}*{digit}{end}"


def readings(
    option: str, kinds: dict[str, list[Entry]], every: list[Entry]
) -> dict[str, list[str]]:
    """For each kind of file, the option that chooses it from `every` file, if there is one."""
    found = {}
    for kind, entries in kinds.items():
        glob = glob_for(entries, every)
        found[f"{kind} ({len(entries)})"] = [option, glob] if glob else []
    return found
