"""The scans of `--unlabelled`, with what paths and tables say of their patients and sites."""

import os
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from scanfit.errors import ScanfitError
from scanfit.io.findings import Finding
from scanfit.io.layouts import patient_in, require_exists
from scanfit.io.layouts.channels import by_number
from scanfit.io.layouts.choices import Choices, pasted
from scanfit.io.layouts.folders import read_folders
from scanfit.io.layouts.inventory import take_inventory
from scanfit.io.layouts.links import link
from scanfit.io.layouts.scans import join_channels
from scanfit.io.layouts.tables import Tables, read_sheets
from scanfit.io.manifest import Case, Manifest
from scanfit.io.scan import Source

_SEPARATOR = re.compile(r"[\W_]")


def find_unlabelled(
    folders: tuple[str, ...], labelled: Manifest, dims: int, choices: Choices
) -> Manifest:
    """Each scan once, and none that is a file of the `labelled` cases.

    Its `unanswered` are those of `labelled` that are among them.
    """
    real_folder = cache(os.path.realpath)

    def real(source: Source) -> set[str]:
        """Resolving a folder once is far quicker than resolving each of its files."""
        paths = (os.path.realpath(f) if Path(f).is_symlink() else f for f in source.files)
        return {f"{real_folder(above)}/{name}" for above, name in map(os.path.split, paths)}

    cases = labelled.cases
    sources = (s for case in cases for s in (case.image, *(a.source for a in case.annotations)))
    used = {file for source in sources for file in real(source)}
    in_data = {min(real(case.image)): case for case in labelled.unanswered}
    patients = {case.patient.rpartition("/")[2] for case in cases} - {""}
    sites, found = homes(cases), Manifest([])
    for folder in map(Path, folders):
        scans, findings = _scans_in(folder, labelled, dims, choices)
        found.findings += findings
        for case in scans:
            if not used.isdisjoint(files := real(case.image)):
                continue
            used |= files
            known = in_data.get(min(files))
            site = next((site for site, home in sites.items() if min(files).startswith(home)), "")
            patient = patient_in(case.image.name, choices.patient_pattern) or (
                known.patient if known else ""
            )
            named = (part for part in name_parts(case.image.name, folder) if part in patients)
            patient = patient or next(named, case.patient)
            found.cases.append(
                Case(case.image, patient=patient, site=known.site if known else site)
            )
            found.unanswered += [known] if known else []
    return found


def offer(cases: list[Case]) -> list[Finding]:
    """For the images of DATA that have no mask or class. Each site's have a folder of their own."""
    sites = defaultdict(list)
    for case in cases:
        sites[case.site].append(Path(case.image.files[0]).parent)
    folders = sorted({_common(paths) for paths in sites.values()})
    text = (
        f"{len(cases)} images have no mask or class. To learn from them too, name their folder "
        "with --unlabelled."
    )
    option = pasted(word for folder in folders for word in ("--unlabelled", folder))
    return [Finding("unlabelled", text, (option,))] if cases else []


def _scans_in(
    folder: Path, labelled: Manifest, dims: int, choices: Choices
) -> tuple[list[Case], list[Finding]]:
    """Channels are joined as those of the labelled cases were."""
    require_exists(folder)
    if not folder.is_dir():
        raise ScanfitError(f"--unlabelled {folder} is a file. Name a folder of scans.")
    inventory, count = take_inventory(folder, flat=dims == 2), len(labelled.cases[0].image.channels)
    own = Choices(labelled=False, channels=labelled.channels, patient=choices.patient)
    inventory.images = by_number(inventory.images, count or 1)
    images = link(inventory, {}, own).images
    scans, _ = join_channels(images, [], inventory, own, apart=not count)
    if not scans:
        raise ScanfitError(f"--unlabelled {folder} holds no scans that scanfit reads.")
    tables = Tables.naming(images, read_sheets(inventory), own)
    tables.without_labels()
    rows, _ = tables.read()
    cases = []
    for scan, place in zip(scans, read_folders([scan[0] for scan in scans]).places, strict=True):
        stated = next((rows[entry].patient for entry in scan if entry in rows), "")
        cases.append(Case(Source.joined([e.source for e in scan]), patient=stated or place.patient))
    return cases, inventory.findings()


def name_parts(name: str, root: Path) -> tuple[str, ...]:
    """What may be a labelled patient's id: a folder of the path, or the start of the file's name.

    A short number at the start of a name only counts the files.
    """
    *folders, file = root.name, *Path(name).relative_to(root).parts
    starts = (file[: found.start()] for found in _SEPARATOR.finditer(file))
    return *folders, file, *(start for start in starts if len(start) > 4 or not start.isdigit())


def homes(cases: list[Case]) -> dict[str, str]:
    """The folder that holds each site's cases and no other's. The only site holds everything."""
    sites: dict[str, set[Path]] = defaultdict(set)
    for case in cases:
        sites[case.site].update(Path(file).parent for file in case.image.files[:1])
    if len(sites) == 1:
        return dict.fromkeys(sites, "")
    own = {site: _common([p.resolve() for p in paths]) for site, paths in sites.items() if paths}
    return {
        site: f"{home}/"
        for site, home in own.items()
        if sum(Path(other).is_relative_to(home) for other in own.values()) == 1
    }


def _common(folders: list[Path]) -> str:
    if len({folder.is_absolute() for folder in folders}) > 1:
        folders = [folder.absolute() for folder in folders]
    return os.path.commonpath(folders) or "."
