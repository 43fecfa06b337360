"""A folder that `suggest` wrote, with the labels that were since given there, as further cases."""

import os
import re
from dataclasses import replace
from pathlib import Path

from scanfit.errors import ScanfitError, listed
from scanfit.io.annotations.labelmap import Annotation
from scanfit.io.drafts import TABLE, Suggestion, carried_marks, read_record, stem_of
from scanfit.io.layouts import patient_in
from scanfit.io.layouts.choices import Choices
from scanfit.io.layouts.columns import YES
from scanfit.io.layouts.entry import Entry
from scanfit.io.layouts.inventory import take_inventory, unused, without_files
from scanfit.io.layouts.masklike import are_masks
from scanfit.io.layouts.sheets import read_sheet
from scanfit.io.layouts.unlabelled import homes, name_parts
from scanfit.io.manifest import Case, Manifest, label_key

_STRAY = "files whose name starts like no draft's, or that are no masks"


def with_suggested(data: Manifest | None, folders: list[Path], choices: Choices) -> Manifest:
    """The cases join the site in whose folder their scan lies, and never make one of their own."""
    manifest = data or Manifest([])
    own, sites = list[Case](), homes(manifest.cases) if data else {"suggested": ""}
    for folder in folders:
        own += _cases_in(folder, manifest, choices)
    if not (own or data):
        raise ScanfitError(
            f"{folders[0]} holds no labels yet. Correct its drafts, or fill in the column `label` "
            f"of its {TABLE}."
        )
    if manifest.no_labels:
        return manifest
    if len({bool(case.annotations) for case in manifest.cases[:1] + own}) > 1 and choices.labelled:
        raise ScanfitError("Some DATA have masks and others have classes. Give one kind.")
    patients = {case.patient.rpartition("/")[2]: case.patient for case in manifest.cases}
    waiting = {os.path.realpath(case.image.name): case for case in manifest.unanswered}
    taken = [str(folder) for folder in folders]
    for case in own:
        case.site = next((s for s, home in sites.items() if case.image.name.startswith(home)), "")
        parts = name_parts(case.image.name, Path(case.image.name).parent)
        case.patient = next(filter(None, map(patients.get, (case.patient, *parts))), case.patient)
        if known := waiting.pop(os.path.realpath(case.image.name), None):
            case.site, case.patient = known.site or case.site, known.patient or case.patient
            taken += [source.name for source in (known.image, *known.image.channels)]
        case.patient = patient_in(case.image.name, choices.patient_pattern) or case.patient
        if not choices.labelled:
            case.annotations = ()
    return replace(
        manifest,
        cases=manifest.cases + own,
        unanswered=list(waiting.values()),
        findings=without_files(manifest.findings, set(taken)),
    )


def drafts_in(folder: Path, suggestions: list[Suggestion]) -> dict[str, list[Entry]]:
    """The folder's masks by the draft that each was saved from. The other images are under ''.

    A viewer may add to the name, give its own, or save a copy of the scan beside the mask.
    """
    stems = {stem_of(each.draft): each.draft for each in suggestions if each.draft}
    found: dict[str, list[Entry]] = {}
    for entry in take_inventory(folder).images if stems else ():
        name = stem_of(entry.stem + entry.suffix)
        starts = [name[: gap.start()] for gap in re.finditer(r"[\W_]|$", name)]
        named = [stems[start] for start in reversed(starts) if start in stems]
        marks = set(carried_marks((Annotation(entry.source),)))
        tagged = [each.draft for each in suggestions if marks & set(each.marks)]
        draft = tagged[0] if len(tagged) == 1 and name not in stems else next(iter(named), "")
        is_mask = draft == entry.stem + entry.suffix or are_masks([entry])
        found.setdefault(draft if is_mask else "", []).append(entry)
    return found


def _cases_in(folder: Path, manifest: Manifest, choices: Choices) -> list[Case]:
    """A draft that was saved under several names gives several, until their voxels are known."""
    suggestions, cases = read_record(folder), []
    masks, answers = drafts_in(folder, suggestions), _answers(folder / TABLE)
    if stray := masks.get(""):
        manifest.findings.append(unused(_STRAY, [entry.source.name for entry in stray]))
    for each in suggestions:
        answer, case = answers.pop(each.listed, ""), Case(each.image, patient=each.patient)
        case.suggestion = replace(each, accepted=label_key(answer) in {*YES, "x"})
        if each.draft:
            files = masks.get(each.draft, ())
            cases += [replace(case, annotations=(Annotation(file.source),)) for file in files]
        elif answer:
            cases.append(replace(case, labels=tuple(map(str.strip, answer.split("|")))))
    if unknown := [name for name, answer in answers.items() if answer]:
        raise ScanfitError(
            f"{folder / TABLE} has labels for images that `suggest` did not find as files. "
            f"Put these into the data itself:{listed(unknown, 5)}"
        )
    if gone := [c.image.name for c in cases if not all(map(os.path.exists, c.image.files))]:
        raise ScanfitError(
            f"The scans that {folder} labels are no longer there. Put them back, or move each "
            f"label into the data beside its scan:{listed(gone, 5)}"
        )
    if not cases:
        manifest.findings.append(unused("suggestions without any label yet", [str(folder / TABLE)]))
    return cases


def _answers(table: Path) -> dict[str, str]:
    """By image, its `label`, or whether its draft is `right`."""
    if not table.is_file():
        return {}
    sheet = read_sheet(table)
    titles = [title for title in ("label", "right") if title in sheet.keys]
    if "image" not in sheet.keys or not titles:
        return {}
    columns = (sheet.column(sheet.keys.index(title)) for title in ("image", titles[0]))
    return dict(zip(*columns, strict=True))
