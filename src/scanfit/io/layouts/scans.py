"""From a folder's images to scans: channels are joined, and kinds that don't mix are told apart."""

from collections import defaultdict

from scanfit.io.layouts.channels import (
    Channels,
    by_globs,
    by_names,
    by_roles,
    can_be_stacked,
    roles,
    sequence_groups,
)
from scanfit.io.layouts.choices import Ambiguous, Choices
from scanfit.io.layouts.entry import Entry
from scanfit.io.layouts.globs import readings
from scanfit.io.layouts.inventory import Inventory
from scanfit.io.layouts.words import modality_named

_OPTIONS = {"ct", "mr", "pet", "xray"}
_INCOMPLETE = "images of a case that lacks one of the channels, or has more than the others"


def join_channels(
    images: list[Entry],
    groups: list[list[Entry]],
    inventory: Inventory,
    choices: Choices,
    *,
    apart: bool,
) -> tuple[list[Channels], tuple[str, ...]]:
    """The scans, and the names of their channels. `groups` are images that share a mask.

    With `apart`, every image is a scan of its own.
    """
    names: list[str] = []
    if apart or not images:
        scans = [[image] for image in images]
    elif choices.images:
        scans = by_globs(choices.images, images, inventory)
        names = roles(scans[0]) if len(scans[0]) > 1 else []
    elif len(names := list(choices.channels)) > 1 and (known := by_names(images, names))[0]:
        scans = known[0]
        inventory.leave_out(_INCOMPLETE, known[1])
    else:
        scans, names = _by_evidence(images, groups, inventory, choices)
    position = {entry: at for at, entry in enumerate(images)}
    scans = sorted(_of_kind(scans, choices, inventory), key=lambda scan: position[scan[0]])
    kinds = {_kind(scan[0]) for scan in scans} - {""}
    return scans, tuple(names or (kinds if len(kinds) == 1 else ()))


def _by_evidence(
    images: list[Entry], groups: list[list[Entry]], inventory: Inventory, choices: Choices
) -> tuple[list[Channels], list[str]]:
    scans, names = by_roles(groups or sequence_groups(images))
    if not names and not groups:
        return [[entry] for entry in images], []
    if names and not can_be_stacked(scans[0], names):
        if not choices.labelled or choices.modality or choices.channels:
            return [[entry] for entry in images], []
        kinds = {name or "plain": [scan[at] for scan in scans] for at, name in enumerate(names)}
        raise _ask(kinds, inventory, "for each case. Give the options of several for channels, or")
    grouped = {entry for group in groups for entry in group} or {e for scan in scans for e in scan}
    others = [entry for entry in images if entry not in grouped]
    scans += by_names(others, names)[0] if names else ([entry] for entry in others)
    taken = {entry for scan in scans for entry in scan}
    inventory.leave_out(_INCOMPLETE, (entry for entry in images if entry not in taken))
    return scans, names


def _kind(entry: Entry) -> str:
    """The header's modality, or else the words of the path that name one or a sequence."""
    if entry.header:
        return "" if entry.header.modality in ("ot", "sc") else entry.header.modality
    return "" if entry.is_picture else entry.sequence


def _of_kind(scans: list[Channels], choices: Choices, inventory: Inventory) -> list[Channels]:
    """Where there are several kinds of scan, those that `--modality` or a trained model names."""
    wanted = choices.modality or (choices.channels[0] if len(choices.channels) == 1 else "")
    kinds = {scan[0]: _kind(scan[0]) for scan in scans if len(scan) == 1 and _kind(scan[0])}
    rest = {
        entry
        for entry, kind in kinds.items()
        if wanted not in (kind, *map(modality_named, kind.split()))
    }
    if len(rest) == len(kinds):
        return scans
    inventory.leave_out(f"scans that are not {wanted.upper()}", (e for e in kinds if e in rest))
    return [scan for scan in scans if scan[0] not in rest]


def require_one_kind(singles: dict[Entry, object], inventory: Inventory) -> None:
    """Stops at DICOM modalities that share a label, and at a case's sequences that stand apart.

    `singles` gives the labels of the scans that have one channel.
    """
    kinds = defaultdict(list)
    by_label: dict[object, set[str]] = defaultdict(set)
    for entry, label in singles.items():
        if kind := _kind(entry):
            kinds[kind.upper()].append(entry)
            by_label[label] |= {kind} if entry.header else set()
    groups = sequence_groups(entry for entry in singles if not entry.header)
    apart = [
        len({(_kind(e), singles[e]) for e in g}) > len({singles[e] for e in g}) for g in groups
    ]
    if any(apart) or any(len(each) > 1 for each in by_label.values()):
        raise _ask(kinds, inventory, "and a model learns from one. To choose,")


def _ask(kinds: dict[str, list[Entry]], inventory: Inventory, why: str) -> Ambiguous:
    """Where no pattern tells DICOM series apart, their headers do."""
    found = readings("--images", kinds, inventory.images + inventory.annotations)
    for kind, title in zip(map(str.lower, kinds), found, strict=True):
        if kind in _OPTIONS and not found[title]:
            found[title] = ["--modality", kind]
    return Ambiguous(f"{inventory.root} holds {len(kinds)} kinds of image {why}", found, "add")
