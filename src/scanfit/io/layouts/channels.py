"""Several files that are one scan: the sequences of an MRI, or the phases of a CT."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from scanfit.errors import ScanfitError
from scanfit.io.geometry import same_grid
from scanfit.io.layouts.entry import Entry
from scanfit.io.layouts.globs import matching
from scanfit.io.layouts.inventory import Inventory
from scanfit.io.layouts.pairing import pair
from scanfit.io.layouts.words import CONTAINER, SURELY_MASK, is_sequence, tokens
from scanfit.io.manifest import natural
from scanfit.io.readers import read_scan
from scanfit.io.scan import Source

#: The files of one scan, in the order of its channels.
Channels = list[Entry]
_CHANNEL = re.compile(r"(.*)_(\d{4})")
_MOST_CHANNELS = 8


def by_number(entries: list[Entry], channels: int) -> list[Entry]:
    """`x_0000` and `x_0001` are the channels of `x` if that many `channels` are expected.

    Files are also numbered like that for other reasons, so otherwise they are joined only where
    several volumes have the same numbers.
    """
    found = []
    numbered: dict[tuple[tuple[str, ...], str, str], dict[int, Entry]] = defaultdict(dict)
    for entry in entries:
        may_be = not entry.header and (
            channels or not (entry.is_picture or entry.words & SURELY_MASK)
        )
        if may_be and (match := _CHANNEL.fullmatch(entry.stem)):
            numbered[entry.folders, match[1], entry.suffix][int(match[2])] = entry
        else:
            found.append(entry)
    counts = [len(members) for members in numbered.values() if 0 in members]
    if (
        not channels
        and len(set(counts)) == 1
        and len({k[1] for k in numbered if 0 in numbered[k]}) > 1
    ):
        channels = min(counts[0], _MOST_CHANNELS)
    for (_, stem, _), members in numbered.items():
        if channels and sorted(members) == list(range(channels)):
            source = Source.joined([members[number].source for number in range(channels)])
            found.append(
                replace(members[0], source=source, stem=stem, suffix=f"_0000{members[0].suffix}")
            )
        else:
            found += members.values()
    position = {entry.source.files[0]: at for at, entry in enumerate(entries)}
    return sorted(found, key=lambda entry: position[entry.source.files[0]])


def roles(entries: Sequence[Entry]) -> list[str]:
    """What each path has that not all of them have, such as `t1ce`."""
    common = Counter(entries[0].tokens)
    for entry in entries:
        common &= Counter(entry.tokens)
    found = [" ".join(Counter(entry.tokens) - common) for entry in entries]
    return found if len(set(found)) == len(found) else [entry.suffix for entry in entries]


def by_roles(groups: list[list[Entry]]) -> tuple[list[Channels], list[str]]:
    """Scans from files that belong together, with the roles that most groups have as channels."""
    named = [dict(zip(roles(group), group, strict=True)) for group in groups if len(group) > 1]
    counts = Counter(role for group in named for role in group)
    names = sorted((role for role in counts if counts[role] > len(groups) / 2), key=natural)
    if len(names) < 2:
        # The plainest name is the image; `x_overlay` or `x_2` is something else.
        scans = [[min(group, key=lambda entry: len(entry.tokens))] for group in groups]
        names = []
    else:
        scans = [[group[name] for name in names] for group in named if set(names) <= set(group)]
    return scans, names


def by_names(entries: list[Entry], names: Sequence[str]) -> tuple[list[Channels], list[Entry]]:
    """Scans whose channels have these roles, and the entries that are left over."""
    groups: dict[tuple[str, ...], dict[str, Entry]] = defaultdict(dict)
    longest_first = sorted(names, key=len, reverse=True)
    for entry in entries:
        role = next(
            (name for name in longest_first if set(name.split()) <= set(entry.tokens)), None
        )
        if role is not None:
            groups[_without(entry.tokens, role.split())].setdefault(role, entry)
    scans = [
        [group[name] for name in names] for group in groups.values() if len(group) == len(names)
    ]
    taken = {entry for scan in scans for entry in scan}
    return scans, [entry for entry in entries if entry not in taken]


def _without(path: tuple[str, ...], role: list[str]) -> tuple[str, ...]:
    """A number is taken out only where it stands last, as the case may have the same."""
    kept = [each for each in reversed(path) if each.isdigit() or each not in role]
    for number in filter(str.isdigit, role):
        kept.remove(number)
    return tuple(each for each in kept if each not in CONTAINER)


def by_globs(globs: Sequence[str], entries: list[Entry], inventory: Inventory) -> list[Channels]:
    """Each pattern is a channel. Files are one scan where the wildcards match the same."""
    first, *others = (matching("--images", glob, entries) for glob in globs)
    scans = [[entry] for entry in first]
    for other in others:
        members = list(other)
        for group in pair(list(first.values()), list(other.values())):
            if len(group.images) == len(group.masks) == 1:
                scans[group.images[0]].append(members[group.masks[0]])
    whole = [scan for scan in scans if len(scan) == len(globs)]
    if not whole:
        raise ScanfitError(
            "No case has a file for each --images. Their wildcards must match the same in each."
        )
    taken, named = {entry for scan in whole for entry in scan}, set(first).union(*others)
    inventory.leave_out("images that --images doesn't name", (e for e in entries if e not in named))
    inventory.leave_out(
        "images of a case that lacks one of the channels",
        (entry for entry in entries if entry in named and entry not in taken),
    )
    return whole


def sequence_groups(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Volumes whose paths differ only in words that name a sequence or a modality."""
    groups: dict[object, list[Entry]] = defaultdict(list)
    for entry in entries:
        rest = _without(entry.tokens, entry.sequence.split())
        groups[entry if entry.is_picture or not entry.sequence else rest].append(entry)
    return list(groups.values())


def can_be_stacked(scan: Channels, names: list[str]) -> bool:
    """A picture beside another may be an overlay or a preview, unless its name says more."""
    said = all(any(map(is_sequence, tokens(name))) for name in names)
    if any(name.startswith(".") for name in names) or (
        any(e.is_picture for e in scan) and not said
    ):
        return False
    try:
        first, *others = (read_scan(entry.source) for entry in scan)
    except ScanfitError:
        return True  # it is named later, beside all other such files
    return all(same_grid(first, other) for other in others)
