"""One folder per class, under optional train, val and test folders."""

import re
from pathlib import Path

from scanfit.errors import ScanfitError, listed
from scanfit.io.manifest import Case, Manifest, split_named
from scanfit.io.scan import Source
from scanfit.progress import warn

#: File names of public sets that hold the patient: OAI knees, NIH chests, Kermany's chests.
_PATIENT = re.compile(r"(?:(\d{7})[LR]|(000\d{5})_\d{3}|(person\d+)_(?:bacteria|virus)_\w+)\.[pj]")


def from_folders(root: Path, sources: list[Source], labelled: bool) -> Manifest:
    """With `labelled`, an image that has no class while others do is an error."""
    paths = [Path(source.files[0]).relative_to(root).parts for source in sources]
    while len({parts[0] for parts in paths}) == 1 and min(map(len, paths)) > 2:
        if split_named(paths[0][0]):
            break
        paths = [parts[1:] for parts in paths]  # an archive's one top folder
    has_splits = any(len(parts) > 1 and split_named(parts[0]) for parts in paths)
    cases, ignored = [], set()
    for source, parts in zip(sources, paths, strict=True):
        split = split_named(parts[0]) if has_splits else ""
        if has_splits and not split and (labelled or parts[0] == "auto_test"):
            ignored.add(parts[0])
            continue
        *folders, name = parts[1:] if split else parts
        match = _PATIENT.match(name)
        patient = match[match.lastindex or 0] if match else ""
        cases.append(Case(source, tuple(folders[:1]) or None, patient=patient, split=split))
    if ignored:
        warn(f"{root}: left out {', '.join(sorted(ignored)[:5])}, beside the split folders")
    loose = [case.image.name for case in cases if case.labels is None]
    if labelled and 0 < len(loose) < len(cases):
        raise ScanfitError(
            f"These images lie in no class folder. Move them into one, or out of {root}:"
            f"{listed(loose)}"
        )
    for case in cases if loose else ():
        case.labels = None
    return Manifest(cases)
