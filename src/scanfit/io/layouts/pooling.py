"""Several sites as one manifest, with their findings matched by name."""

from collections import defaultdict
from dataclasses import replace

from scanfit.errors import ScanfitError
from scanfit.io.findings import Finding
from scanfit.io.layouts.choices import Choices
from scanfit.io.layouts.columns import YES
from scanfit.io.layouts.inventory import unused
from scanfit.io.manifest import NO_FINDING, Manifest, label_key


def pooled(parts: list[Manifest], choices: Choices) -> Manifest:
    first = parts[0]
    no_labels = next((part.no_labels for part in parts if part.no_labels), "")
    if choices.labelled and not no_labels and len({part.has_masks for part in parts}) > 1:
        raise ScanfitError("Some DATA have masks and others have classes. Give one kind.")
    if len({part.channels for part in parts if len(part.channels) > 1}) > 1:
        each = "; ".join(", ".join(part.channels) for part in parts)
        raise ScanfitError(f"The sites have different channels ({each}). Name them with --images.")
    manifest = replace(
        first,
        cases=[case for part in parts for case in part.cases],
        classes=first.classes if all(part.classes == first.classes for part in parts) else (),
        medmnist=first.medmnist if len(parts) == 1 else "",
        findings=[finding for part in parts for finding in part.findings],
        no_labels=no_labels,
    )
    if no_labels:
        for case in manifest.cases:
            case.labels, case.annotations = None, ()
    elif choices.findings or any(part.is_multilabel for part in parts):
        _match_findings(manifest, parts, choices.findings)
        _leave_out_unknown(manifest, choices.positive)
    return manifest


def _match_findings(manifest: Manifest, parts: list[Manifest], wanted: tuple[str, ...]) -> None:
    """A finding that a site never names is unknown there. `wanted` are those of a trained model."""
    labels = {label for part in parts if not part.finding for label in _recorded(part)}
    for part in parts:
        if label_key(part.finding) in set(map(label_key, (*labels, *wanted))):
            part.classes = (part.finding,)  # a table with one column of 0 and 1
            for case in part.cases:
                case.labels = part.classes * (label_key(*case.labels or "") in YES)
    recorded = [{label_key(name): name for name in _recorded(part)} for part in parts]
    every = {key: name for each in reversed(recorded) for key, name in each.items()}
    every = {label_key(name): name for name in wanted} or every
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
