"""One set of structures from all files and sites, matched by name, else colour, else value."""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from scanfit.dataset.mask_labels import IGNORED, SPECIAL, Label, MaskLabels, is_special
from scanfit.dataset.target import Target
from scanfit.errors import ScanfitError, listed
from scanfit.io.annotations.labelmap import name_key
from scanfit.io.findings import Finding
from scanfit.io.manifest import Case, natural


@dataclass(frozen=True)
class Structures:
    """For each case, `lookups` gives the target's value for each value of its label map, and
    `unknown` the structures that its site doesn't mark. `numbered` says that the target's values
    are those of the files."""

    target: Target
    lookups: list[dict[int, int]]
    unknown: list[tuple[str, ...]]
    numbered: bool
    findings: list[Finding]


def quoted(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in names[:12]) + " and more" * (len(names) > 12)


def unify(cases: list[Case], facts: list[dict[str, Any]]) -> Structures:
    """`facts` are the survey's, with each label map's `values` and `legend`."""
    matching = MaskLabels(cases, list(facts))
    matching.check_colours()
    matching.read()
    _require_contoured(matching)
    matching.unite_instances()
    matching.unite_marks()
    matching.match_unnamed()
    numbers = _numbers(matching)
    lookups = [{value: numbers[label] for value, label in own.items()} for own in matching.labels]
    labels = sorted((label for label in numbers if numbers[label] > 0), key=numbers.__getitem__)
    keys = [name_key(name) for case in matching.cases for name in case.declared]
    keys += [key for label in labels for key in sorted(label.names)]
    members = {
        matching.name(Label(frozenset([key]))): [x for x in labels if key in x.names]
        for key in dict.fromkeys(keys)
    }
    for label in (label for label in labels if not label.names):
        members.setdefault(matching.name(label), []).append(label)
    structures = {name: tuple(numbers[x] for x in own) for name, own in members.items() if own}
    colours = {
        lookup[value]: colour
        for lookup, own in zip(lookups, matching.facts, strict=True)
        for value, _, colour in own["legend"]
        if colour and lookup.get(value, 0) > 0
    }
    if colours:
        colours |= {numbers[label]: label.colour for label in labels if label.colour}
    values = (0, *(numbers[label] for label in labels))
    target = Target("mask", tuple(structures), values=values, structures=structures)
    numbered = all(
        own["numbered"] and (new in (old, 0, IGNORED) or (new in colours and not own["legend"]))
        for lookup, own in zip(lookups, matching.facts, strict=True)
        for old, new in lookup.items()
    )
    unknown = _unknown(matching, [name for name in structures if name_key(name) in keys])
    return Structures(
        replace(target, colours=colours), lookups, unknown, numbered, matching.findings
    )


def _require_contoured(matching: MaskLabels) -> None:
    """Clinics contour only what a treatment needs, so an organ that a file omits may be there."""
    sites = defaultdict(list)
    for row, case in enumerate(matching.cases):
        if not case.declared and {a.format for a in case.annotations} & {"rtstruct", "dicom-seg"}:
            sites[case.site].append(row)
    for rows in sites.values():
        names = {row: {name_key(e[1]) for e in matching.facts[row]["legend"]} for row in rows}
        drawn = Counter(key for r in rows for x in matching.labels[r].values() for key in x.names)
        usual = {key for key in drawn.keys() - SPECIAL.keys() if 2 * drawn[key] > len(rows)}
        if lacking := [row for row in rows if usual - names[row]]:
            keys = sorted({key for row in lacking for key in usual - names[row]})
            spelt = [matching.name(Label(frozenset([key]))) for key in keys]
            labels = json.dumps({"labels": {name: n for n, name in enumerate(spelt, 1)}})
            raise ScanfitError(
                f"Most cases have {quoted(spelt)}, but the files of {len(lacking)} don't list that "
                f"name. If the structure is absent there, put a dataset.json with {labels} in the "
                "data folder. If it was never contoured, give those cases as a data folder of "
                f"their own. If it has another name, rename it:"
                f"{listed(map(matching.file, lacking), 10)}"
            )


def _numbers(matching: MaskLabels) -> dict[Label, int]:
    """Each label keeps the files' usual value, unless one that has a better right has taken it."""
    values, found = matching.values(), {*matching.found(), *matching.declared}
    numbers = {label: SPECIAL[min(label.names)] for label in found if is_special(label)}
    labels = sorted(found - set(numbers), key=lambda x: (natural(matching.name(x)), x.number))
    taken = set()
    for label in sorted(labels, key=lambda x: (len(values[x]) != 1, -values[x].total())):
        wishes = [value for value, _ in values[label].most_common()]
        wishes += [matching.declared.get(label, label.number)]
        if number := next((value for value in wishes if value not in taken), 0):
            numbers[label] = number
            taken.add(number)
    free = (value for value in itertools.count(1) if value not in taken)
    return numbers | {label: next(free) for label in labels if label not in numbers}


def _unknown(matching: MaskLabels, names: list[str]) -> list[tuple[str, ...]]:
    """A site marks what it declares or any of its files names. One that names nothing marks all."""
    sites = [(case.site, repr(case.declared)) for case in matching.cases]
    marked: dict[object, set[str]] = defaultdict(set)
    for site, case, facts in zip(sites, matching.cases, matching.facts, strict=True):
        marked[site] |= {
            name_key(n) for n in (*case.declared, *(e[1] for e in facts["legend"])) if n
        }
    lacking = {
        site: tuple(name for name in names if keys - SPECIAL.keys() and name_key(name) not in keys)
        for site, keys in marked.items()
    }
    return [lacking[site] for site in sites]
