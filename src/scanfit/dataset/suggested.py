"""Cases that `suggest` chose: drafts that nobody corrected, and the structures of the others."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from scanfit.dataset.matching import matched
from scanfit.dataset.structures import Structures, quoted, unify
from scanfit.dataset.target import Target
from scanfit.errors import ScanfitError, listed
from scanfit.io.annotations.labelmap import name_key
from scanfit.io.drafts import TABLE, Suggestion, remembered
from scanfit.io.findings import Finding
from scanfit.io.manifest import Case

Facts = dict[str, Any]


def labels_among(cases: list[Case], facts: list[Facts]) -> tuple[list[int], list[Finding]]:
    """The rows without untouched drafts, and with one for a draft that was saved twice."""
    known = remembered() if cases[0].annotations else set()
    dropped, versions = set[int](), defaultdict(list)
    for row, (case, own) in enumerate(zip(cases, facts, strict=True)):
        marks = [*own.get("carried", ()), *(case.suggestion.marks if case.suggestion else ())]
        if own.get("mark") in marks or (own.get("digest"), own.get("mark")) in known:
            dropped.add(row)
        if case.suggestion and "mark" in own:
            versions[id(case.suggestion)].append(row)
    untouched = set(dropped)
    for rows in versions.values():
        changed, first = [row for row in rows if row not in untouched], cases[rows[0]].suggestion
        if len({facts[row]["mark"] for row in changed}) > 1:
            raise ScanfitError(
                "One draft was saved in several versions that differ. Keep the right one, and "
                f"move the others out of the folder:{listed(_files(cases, changed))}"
            )
        if kept := changed or rows * bool(first and first.accepted):
            dropped, untouched = (dropped | set(rows)) - {kept[0]}, untouched - set(rows)
    text = (
        f"{len(untouched)} masks are untouched drafts of `scanfit suggest`. They are "
        "model-labelled, so they are neither learnt from nor scored. Correct them. To learn from "
        f"one that is right as it is, write yes into the column `right` of {TABLE}."
    )
    found = [Finding("untouched drafts", text, _files(cases, sorted(untouched)))] * bool(untouched)
    rows = [row for row in range(len(cases)) if row not in dropped]
    if count := sum(was_suggested(cases[row], facts[row]) for row in rows):
        text = (
            f"{count} cases were chosen by `scanfit suggest` as hard ones. Figures on them don't "
            "stand for the usual scans, so `train` draws no test or validation case from them."
        )
        found.append(Finding("suggested", text))
    return rows, found


def was_suggested(case: Case, facts: Facts) -> bool:
    return bool(case.suggestion or facts.get("carried"))


def is_accepted_draft(case: Case, facts: Facts) -> bool:
    return bool(case.suggestion and facts.get("mark") in case.suggestion.marks)


def _files(cases: list[Case], rows: list[int]) -> tuple[str, ...]:
    return tuple(cases[row].annotations[0].source.name for row in rows)


def unify_with_drafts(cases: list[Case], facts: list[Facts]) -> Structures:
    """Corrected drafts, which are the last cases, take the structures of the data before them."""
    count = sum(case.suggestion is None for case in cases)
    found = unify(cases[:count], facts[:count]) if count else None
    for case, own in zip(cases[count:], facts[count:], strict=True):
        assert case.suggestion
        lookup = _lookup(case.suggestion, own, case.annotations[0].source.name)
        one = Structures(_target(case.suggestion), [lookup], [()], True, [])
        if found:
            one = one if one.target == found.target else matched(one, found.target)
            lookups, unknown = found.lookups + one.lookups, found.unknown + one.unknown
            one = replace(found, lookups=lookups, unknown=unknown)
        found = one
    assert found
    return found


def _target(suggestion: Suggestion) -> Target:
    own = suggestion.target
    structures = {name: tuple(values) for name, values in own["structures"].items()}
    colours = {int(value): colour for value, colour in own["colours"].items()}
    target = Target("mask", tuple(structures), values=tuple(own["values"]))
    return replace(target, structures=structures, colours=colours)


def _lookup(suggestion: Suggestion, facts: Facts, file: str) -> dict[int, int]:
    """The model's value for each of the file's: by name, else by colour, else by value.

    So a segment may be renamed, but not to take a value that another one has by its name.
    """
    segments = suggestion.segments
    by_name = {name_key(name): value for value, name in segments.items()}
    by_colour = {colour: value for value, colour in _target(suggestion).colours.items()}
    legend = {value: (name, colour) for value, name, colour in facts["legend"]}
    named = {
        value: found
        for value, (name, colour) in legend.items()
        if (found := by_name.get(name_key(name)) if name else by_colour.get(colour))
    }
    lookup = {}
    for value in facts["values"]:
        if value in named:
            lookup[value] = named[value]
        elif len(segments) == len(facts["values"]) == 1:
            lookup[value] = min(segments)
        elif value in segments and value not in named.values() and facts["numbered"]:
            lookup[value] = value
        else:
            raise ScanfitError(
                f"{file} has `{legend.get(value, [''])[0] or value}`, but the draft had "
                f"{quoted(list(segments.values()))} with the values {list(segments)}. Use those "
                "names or values. For a new structure, move the mask and its scan into the data."
            )
    return lookup
