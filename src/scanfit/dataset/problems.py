"""What is wrong with files and structures, with each cause said once."""

import difflib
import itertools
import re
from collections import defaultdict

from scanfit.dataset.mask_labels import IGNORED, mask_finding
from scanfit.dataset.structures import Structures, quoted
from scanfit.errors import ScanfitError, listed
from scanfit.io.annotations.labelmap import name_key
from scanfit.io.findings import Finding
from scanfit.io.manifest import Case

_PATH = re.compile(r"'[^']*[/\\][^']*'|\"[^\"]*[/\\][^\"]*\"|\S*[/\\]\S*\w\.\w\S*|(?<!\S)/\S+")
_NUMBERS = re.compile(r"[-+]?\d[\d.]*(e[-+]?\d+)?")
#: Words that tell two structures apart, however alike the rest of their names is.
_CONTRAST = re.compile(r"left|right|hyper|hypo|\d+|(?<![a-z])([a-z]|[lr]t|[ivx]+)(?![a-z])")


def by_cause(problems: list[str]) -> list[Finding]:
    """Each problem reads `file: cause`. Causes that differ only in numbers or paths are one."""
    groups = defaultdict(list)
    for problem in problems:
        name, _, cause = problem.partition(": ")
        general = _PATH.sub("…", cause.replace(name, "…")).removeprefix("…: ")
        file = problem if _PATH.search(cause.replace(name, "")) else name
        groups[_NUMBERS.sub("", general)].append((general, file))
    findings = []
    for group in groups.values():
        causes, files = zip(*group, strict=True)
        files = tuple(dict.fromkeys(files))
        count = f"{len(files)} file" + "s" * (len(files) > 1)
        which = "; the first" if len(set(causes)) > 1 else ""
        findings.append(Finding("unusable", f"{count} can't be used{which}: {causes[0]}", files))
    return findings


def unusable(problems: list[str]) -> ScanfitError:
    causes = "".join(f"\n{found.text}{listed(found.files, 10)}" for found in by_cause(problems))
    return ScanfitError(f"Some files can't be used. Repair or remove them.{causes}")


def structure_findings(structures: Structures, cases: list[Case]) -> list[Finding]:
    """Structures that are unknown at a site, rare, or perhaps misspelt."""
    lacking, ignoring = defaultdict(list), []
    holders: dict[str, list[Case]] = {name: [] for name in structures.target.classes}
    for case, lookup, unknown in zip(cases, structures.lookups, structures.unknown, strict=True):
        values = set(lookup.values())
        lacking[unknown].append(case)
        ignoring += [case] * (IGNORED in values)
        for name, own in structures.target.structures.items():
            holders[name] += [case] * (not values.isdisjoint(own))
    text = "Pixels with the label `ignore` are left out of the loss and the figures."
    findings = mask_finding("masks", text, ignoring)
    for unknown in filter(None, lacking):
        text = (
            f"A site doesn't mark {quoted(unknown)}. That is unknown there, not background, "
            "and is left out of that site's loss and figures."
        )
        findings += mask_finding("masks", text, lacking[unknown])
    held = sorted((name for name in holders if holders[name]), key=lambda name: len(holders[name]))
    for rarer, usual in itertools.combinations(held, 2):
        if _alike(rarer, usual) and set(map(id, holders[rarer])).isdisjoint(
            map(id, holders[usual])
        ):
            text = (
                f"`{rarer}` looks like another spelling of `{usual}`, and no case has both. "
                "They count as two structures; give them one name if they are the same."
            )
            findings += mask_finding("spelling", text, holders[rarer])
    if rare := [name for name in held if len(holders[name]) <= min(3, len(cases) / 5)]:
        text = f"At most 3 cases have {quoted(rare)}, which is too few to learn or score."
        having = {id(case): case for name in rare for case in holders[name]}
        findings += mask_finding("rare structure", text, list(having.values()))
    return findings


def _alike(one: str, other: str) -> bool:
    marks = [[found[0] for found in _CONTRAST.finditer(name.lower())] for name in (one, other)]
    if marks[0] != marks[1] or one.startswith("#"):
        return False
    return difflib.SequenceMatcher(None, name_key(one), name_key(other)).ratio() >= 0.8
