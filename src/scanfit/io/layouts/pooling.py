"""Several sites as one manifest, with their findings matched by name."""

import re
from collections import defaultdict
from dataclasses import replace

from scanfit.errors import ScanfitError
from scanfit.io.findings import Finding
from scanfit.io.layouts.choices import Choices
from scanfit.io.layouts.columns import YES
from scanfit.io.layouts.inventory import unused
from scanfit.io.manifest import NO_FINDING, Manifest, label_key
from scanfit.io.scan import Source


def pooled(parts: list[Manifest], choices: Choices) -> Manifest:
    no_labels = next((part.no_labels for part in parts if part.no_labels), "")
    if no_labels and not all(part.no_labels for part in parts):
        no_labels += " To learn from it without labels, give it with --unlabelled."
    if choices.labelled and not no_labels and len({part.has_masks for part in parts}) > 1:
        raise ScanfitError("Some DATA have masks and others have classes. Give one kind.")
    channels = _match_channels(parts, choices.channels)
    _tell_sites_patients_apart(parts)
    manifest = replace(
        first := parts[0],
        cases=[case for part in parts for case in part.cases],
        classes=first.classes if all(part.classes == first.classes for part in parts) else (),
        medmnist=first.medmnist if len(parts) == 1 else "",
        findings=[finding for part in parts for finding in part.findings],
        no_labels=no_labels,
        unanswered=[case for part in parts for case in part.unanswered],
        channels=channels,
    )
    if no_labels:
        for case in manifest.cases:
            case.labels, case.annotations = None, ()
    elif choices.findings or any(part.is_multilabel for part in parts):
        _match_findings(manifest, parts, choices.findings, choices.positive)
        _leave_out_unknown(manifest, choices.positive)
    return manifest


def _match_channels(parts: list[Manifest], wanted: tuple[str, ...]) -> tuple[str, ...]:
    """Puts each site's channels in the order of a trained model's, or of the first site's."""
    named = [max(part.channels, part.modalities, key=len) for part in parts]
    if len(wanted) < 2:
        wanted = max(named, key=len)
    for part, own in zip(parts, named, strict=True):
        moved = any(
            name in wanted and name != other for name, other in zip(own, wanted, strict=False)
        )
        if len(own) < 2 or not (moved or (len(parts) > 1 and part.channels and own != wanted)):
            continue
        if sorted(own) != sorted(set(wanted)) or not all(c.image.channels for c in part.cases):
            raise ScanfitError(
                f"{part.cases[0].site} has the channels {', '.join(own)}, and the model "
                f"{', '.join(wanted)}. Give each a file, and name them in order with --images."
            )
        for case in part.cases:
            ordered = Source.joined([case.image.channels[own.index(name)] for name in wanted])
            case.image = replace(ordered, name=case.image.name, spacing=case.image.spacing)
        part.modalities = part.modalities and wanted
    return wanted if len(wanted) > 1 else parts[0].channels


def _tell_sites_patients_apart(parts: list[Manifest]) -> None:
    """Where each site numbers its patients' folders from the start, `case_1` is two people."""
    by_site = [[case for case in part.cases if case.patient_is_folder] for part in parts]
    numbers = [
        {int(n) for case in cases for n in re.findall(r"(\d+)\D*$", case.patient)}
        for cases in by_site
    ]
    if len(parts) > 1 and all(
        each and min(each) <= 1 and max(each) <= len(each) for each in numbers
    ):
        for case in (case for cases in by_site for case in cases):
            case.patient = f"{case.site}/{case.patient}"


def _match_findings(
    manifest: Manifest, parts: list[Manifest], wanted: tuple[str, ...], positive: tuple[str, ...]
) -> None:
    """A finding that a site never names is unknown there. `wanted` are those of a trained model."""
    labels = {label for part in parts if not part.finding for label in _recorded(part)}
    for part in parts:
        if label_key(part.finding) in set(map(label_key, (*labels, *wanted, *positive))):
            part.classes = (part.finding,)  # a table with one column of 0 and 1
            for case in part.cases:
                case.labels = part.classes * (label_key(*case.labels or "") in YES)
    recorded = [{label_key(name): name for name in _recorded(part)} for part in parts]
    every = {key: name for each in reversed(recorded) for key, name in each.items()}
    every = {label_key(name): name for name in wanted} or every
    if absent := [name for name in positive if label_key(name) not in every]:
        if len(absent) == len(positive) and label_key(",".join(positive)) not in every:
            raise ScanfitError(
                f"The data doesn't record {', '.join(absent)}, which --positive names. "
                f"Its findings are {', '.join(every.values())}."
            )
        every |= {label_key(name): name for name in absent if len(absent) < len(positive)}
    lacking = defaultdict(list)
    for part, own in zip(parts, recorded, strict=True):
        unknown = tuple(name for key, name in every.items() if key not in own)
        for case in part.cases:
            case.unknown += unknown
            if wanted and own.keys() & every.keys():
                case.labels = tuple(name for name in case.labels or () if label_key(name) in every)
        lacking[unknown].append(part.cases[0].site)
    manifest.kind = "multilabel"
    manifest.findings += [
        Finding(
            "uncertain labels",
            f"{', '.join(sites)} did not record {', '.join(f'`{name}`' for name in unknown)}. "
            "These are unknown there, and left out of the loss and the figures.",
        )
        for unknown, sites in lacking.items()
        if unknown
    ]
    if not manifest.classes and all(part.classes for part in parts):
        manifest.classes = tuple({k: n for each in recorded for k, n in each.items()}.values())


def _recorded(part: Manifest) -> list[str]:
    labels = dict.fromkeys(label for case in part.cases for label in case.labels or ())
    return [name for name in part.classes or labels if label_key(name) not in NO_FINDING]


def _leave_out_unknown(manifest: Manifest, positive: tuple[str, ...]) -> None:
    """With `--positive`, a case is negative only if it is known to lack all those findings."""
    keys = set(map(label_key, positive))
    is_unknown = [
        bool(keys & set(map(label_key, case.unknown)))
        and not keys & set(map(label_key, case.labels or ()))
        for case in manifest.cases
    ]
    pairs = list(zip(manifest.cases, is_unknown, strict=True))
    if names := [case.image.name for case, unknown in pairs if unknown]:
        manifest.cases = [case for case, unknown in pairs if not unknown]
        manifest.findings.append(unused("images in which the positive finding is unknown", names))
