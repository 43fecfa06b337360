"""The findings on copies, and on what a split that came with the data lets through."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from scanfit.dataset.study import Study
from scanfit.io.findings import Finding


def leak_findings(study: Study) -> list[Finding]:
    return _copies(study) + _leaks(study)


def _names(study: Study, rows: Iterable[int]) -> list[str]:
    cases = [study.survey.cases[row] for row in rows]
    return [
        f"{c.split} {c.image.name}".strip() if c.image.array is not None else c.image.name
        for c in cases
    ]


def _copies(study: Study) -> list[Finding]:
    findings = []
    sets: dict[int, list[int]] = {}
    for row in np.flatnonzero(np.bincount(study.copies)[study.copies] > 1).tolist():
        sets.setdefault(study.copies[row], []).append(row)
    if sets:
        text = (
            f"{sum(map(len, sets.values()))} images are duplicates or near-duplicates, in "
            f"{len(sets)} sets. Where scanfit makes a split, each set stays on one side."
        )
        files = tuple(" = ".join(_names(study, rows)) for rows in sets.values())
        findings.append(Finding("duplicates", text, files))
    if study.contradictory:
        text = (
            f"{len(study.contradictory)} pictures appear with different labels. "
            "They are excluded unless they came with a split."
        )
        files = tuple(" = ".join(_names(study, rows)) for rows in study.contradictory)
        findings.append(Finding("contradictory labels", text, files))
    return findings


def _leaks(study: Study) -> list[Finding]:
    findings = []
    pairs = set(zip(study.survey.patients.tolist(), study.dealer.sites, strict=True))
    if shared := sum(count > 1 for count in Counter(patient for patient, _ in pairs).values()):
        text = (
            f"{shared} patient ids appear at several sites, and each counts as one person. "
            "If they are different people, put the site's name in front of the id."
        )
        findings.append(Finding("shared patients", text))
    test, val = study.splits.rows("test"), study.splits.rows("val")
    if len(leaks := test[study.leaking[test]]):
        text = (
            f"{len(leaks)} of {len(test)} test images leak: the same patient or picture is in the "
            "data that the model learns from. The headline figures leave them out."
        )
        findings.append(Finding("leak", text, tuple(_names(study, leaks))))
    if len(leaks := val[np.isin(study.groups[val], study.groups[study.splits.rows("train")])]):
        text = f"{len(leaks)} of {len(val)} validation images repeat a training patient or picture."
        findings.append(Finding("leak", text, tuple(_names(study, leaks))))
    return findings
