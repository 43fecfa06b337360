"""Several masks of one image: structures with their names, parts of one, or several opinions."""

import itertools
from collections import defaultdict
from dataclasses import replace

import numpy as np

from scanfit.errors import ScanfitError, some
from scanfit.io.annotations import read_annotations
from scanfit.io.annotations.labelmap import Annotation
from scanfit.io.layouts.channels import Channels
from scanfit.io.layouts.choices import Ambiguous, Choices
from scanfit.io.layouts.entry import Entry
from scanfit.io.layouts.globs import readings
from scanfit.io.layouts.links import Links
from scanfit.io.layouts.naming import plain, structure_names
from scanfit.io.layouts.places import splits_in
from scanfit.io.layouts.words import GROUP, PART, RATER, SITE, words
from scanfit.io.manifest import Case
from scanfit.io.readers import read_image

#: Masks of one image that overlap this much (Dice) are two opinions, and not two structures.
_SAME_STRUCTURE = 0.75
#: Opinions are few, so they show among the first masks; a set may have a hundred structures.
_MASKS_TO_COMPARE = 6


def add_masks(cases: list[Case], scans: list[Channels], links: Links, choices: Choices) -> None:
    """Gives each case the annotations of all its channels."""
    own = [list(dict.fromkeys(m for e in scan for m in links.masks.get(e, ()))) for scan in scans]
    if not (marked := [at for at, masks in enumerate(own) if masks]):
        raise ScanfitError("None of the chosen images has a mask. Check --images and --masks.")
    found = _annotations([(scans[at][0], own[at]) for at in marked], links, choices)
    for at, annotations in zip(marked, found, strict=True):
        cases[at].annotations = annotations


def _annotations(
    scans: list[tuple[Entry, list[Entry]]], links: Links, choices: Choices
) -> list[tuple[Annotation, ...]]:
    """For each image with its masks. Stops where they may be several opinions on one structure."""
    names = structure_names(scans)
    if max(len(masks) for _, masks in scans) > 1 and len(choices.masks) < 2 and choices.labelled:
        _require_one_opinion(scans, names, links)
    side_by_side = any(len({names[mask] for mask in masks}) > 1 for _, masks in scans)
    whole_names = all(name == mask.stem for mask, name in names.items())
    are_structures = side_by_side or (whole_names and len(set(names.values())) > 1)
    if not are_structures and len(kinds := _named_apart(names)) > 1 and choices.labelled:
        if not choices.masks:
            raise _ask_for_structures(kinds, links)
        are_structures = len(choices.masks) > 1

    def annotation(mask: Entry) -> Annotation:
        own = mask.annotation or Annotation(mask.source)
        if not are_structures or mask.annotation or mask.stem.lower().endswith(".seg"):
            return own
        return replace(own, structure=plain(names[mask]) or names[mask] or "mask")

    return [tuple(map(annotation, masks)) for _, masks in scans]


def _named_apart(names: dict[Entry, str]) -> dict[str, list[Entry]]:
    """The masks by the words that may name their structure. A name for each case is none."""
    kinds = defaultdict(list)
    for mask, name in names.items():
        own = words(plain(name))
        says_where = own & (RATER | PART | SITE | GROUP) or splits_in(name)
        if not (says_where or mask.annotation or mask.stem.lower().endswith(".seg")):
            kinds[plain(name) if own else ""].append(mask)
    kinds.pop("", None)
    return kinds if 2 * len(kinds) <= sum(map(len, kinds.values())) else {}


def _ask_for_structures(kinds: dict[str, list[Entry]], links: Links) -> Ambiguous:
    each = list(readings("--masks", kinds, links.every).values())
    (together,) = readings("--masks", {"": links.linked}, links.every).values()
    return Ambiguous(
        f"The masks are named {some(list(kinds), 4)}, but no image has more than one of these. "
        "They may be several structures, each absent where it has no mask, or a single one.",
        {
            "several structures": list(itertools.chain(*each)) if all(each) else [],
            "one structure": together,
        },
    )


def _require_one_opinion(
    scans: list[tuple[Entry, list[Entry]]], names: dict[Entry, str], links: Links
) -> None:
    """Masks may be opinions if they differ in format, lack a structure's name, or mark the same."""
    formats = {mask.annotation and mask.annotation.format for mask in names}

    def kind(mask: Entry) -> str:
        if mask.annotation and len(formats) > 1:
            return mask.annotation.format
        rated = mask.words & RATER or not mask.annotation
        return (names[mask] or "mask") if rated else ""

    image, masks = max(scans, key=lambda scan: len(set(map(kind, scan[1]))))
    if len(sample := {kind(mask): mask for mask in masks}) < 2:
        return
    unnamed = any(not plain(name) or words(name) & RATER for name in sample)
    if len(formats) > 1 or unnamed or _are_label_maps_or_alike(image, list(sample.values())):
        kinds = defaultdict(list)
        for mask in names:
            kinds[kind(mask)].append(mask)
        raise Ambiguous(
            f"Images have up to {len(sample)} masks, which may be several opinions or several "
            "structures. If each is one structure, give the options of all of them; else",
            readings("--masks", kinds, links.every),
            "add",
        )


def _are_label_maps_or_alike(image: Entry, masks: list[Entry]) -> bool:
    try:
        scan = read_image(image.source)
        maps = [
            read_annotations((Annotation(mask.source),), scan).values
            for mask in masks[:_MASKS_TO_COMPARE]
        ]
    except ScanfitError:
        return False  # it is named later, beside all other such files
    marked = [values > 0 for values in maps]
    return any(np.ptp(v[m]) for v, m in zip(maps, marked, strict=True) if m.any()) or any(
        2 * (a & b).sum() > _SAME_STRUCTURE * (a.sum() + b.sum())
        for a, b in itertools.combinations(marked, 2)
    )
