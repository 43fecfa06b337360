"""What a folder holds: its cases, by evidence, with every other file named."""

from dataclasses import replace
from pathlib import Path

from scanfit.errors import ScanfitError
from scanfit.io.layouts.channels import Channels, by_number
from scanfit.io.layouts.choices import Choices
from scanfit.io.layouts.documents import Descriptions, describe, read_documents
from scanfit.io.layouts.entry import Entry
from scanfit.io.layouts.folders import add_folders, read_folders
from scanfit.io.layouts.inventory import Inventory, take_inventory, unused
from scanfit.io.layouts.known import from_known
from scanfit.io.layouts.links import link
from scanfit.io.layouts.masks import add_masks
from scanfit.io.layouts.places import Place
from scanfit.io.layouts.scans import join_channels, require_one_kind
from scanfit.io.layouts.sheets import Sheet
from scanfit.io.layouts.tables import Tables, may_name_masks, read_sheets
from scanfit.io.layouts.task import Answers, Offer
from scanfit.io.layouts.words import UNLABELLED, words
from scanfit.io.manifest import Case, Manifest
from scanfit.io.scan import Source

_UNANSWERED = {
    "masks": "images without a mask (where one shows no structure, give it an empty mask)",
    "table": "images that have no label in the table",
    "folders": "images that lie in no class folder",
}
_MOST_GRADES = 7
_UNLISTED = "images that no row of the table names"


def recognise(root: Path, choices: Choices, only: Sheet | None = None) -> Manifest:
    """With `only`, that table says which of the folder's images count."""
    inventory = take_inventory(root)
    manifest = None if only else from_known(inventory, choices)
    manifest = manifest or _from_contents(inventory, choices, only)
    manifest.findings += inventory.findings()
    return manifest


def _from_contents(inventory: Inventory, choices: Choices, only: Sheet | None) -> Manifest:
    sheets = [only] if only else read_sheets(inventory)
    descriptions, polygons = read_documents(inventory)
    if not any("_000" in glob for glob in choices.images):  # else the patterns name the channels
        described = max((len(each.modalities) for each in descriptions.values()), default=0)
        inventory.images = by_number(inventory.images, described)
    manifest = _paired_by_table(inventory, sheets, descriptions, choices) or _by_evidence(
        inventory, sheets, descriptions, polygons, choices, listed_only=only is not None
    )
    return manifest if choices.labelled else _unlabelled(manifest)


def _paired_by_table(
    inventory: Inventory, sheets: list[Sheet], descriptions: Descriptions, choices: Choices
) -> Manifest | None:
    """A table that names each image's masks knows more than their paths do."""
    overruled = choices.images or choices.masks or choices.wants_labels
    if overruled or not any(map(may_name_masks, sheets)):
        return None
    tables = Tables.naming(inventory.images + inventory.annotations, sheets, choices)
    if not any(columns.masks for _, columns in tables.each):
        return None
    tables.name_unused(sheets, inventory)
    manifest, entries = from_tables(tables, replace(choices, labelled=True))
    sources = (s for c in manifest.cases for s in (c.image, *(a.source for a in c.annotations)))
    marks = {a.source for case in manifest.cases for a in case.annotations}
    named = {Path(file) for source in sources for file in source.files}
    named |= {Path(file) for case in manifest.unanswered for file in case.image.files}
    rest = [entry for entry in tables.images if Path(entry.source.files[0]) not in named]
    inventory.leave_out(_UNLISTED, rest)
    beside = {entry.folders for entry in entries}.difference(
        entry.folders for entry in tables.images if entry.source in marks
    )
    manifest.unanswered += (Case(entry.source) for entry in rest if entry.folders in beside)
    describe(manifest, entries, descriptions)
    return manifest


def from_tables(tables: Tables, choices: Choices) -> tuple[Manifest, list[Entry]]:
    """The cases of tables that name every file themselves, and the entry of each."""
    if not choices.labelled:
        tables.without_labels()
    cases, manifest = tables.read()
    if any(case.annotations for case in cases.values()):
        manifest.unanswered = [case for case in cases.values() if not case.annotations]
        if names := [case.image.name for case in manifest.unanswered]:
            manifest.findings.append(unused(_UNANSWERED["masks"], names))
        cases = {entry: replace(c, labels=None) for entry, c in cases.items() if c.annotations}
        manifest.classes, manifest.kind = (), ""
    manifest.cases, entries = list(cases.values()), list(cases)
    add_folders(manifest.cases, entries, read_folders(entries), "table")
    return manifest, entries


def _by_evidence(
    inventory: Inventory,
    sheets: list[Sheet],
    descriptions: Descriptions,
    polygons: dict[Entry, Entry | None],
    choices: Choices,
    *,
    listed_only: bool,
) -> Manifest:
    """Masks are linked, tables matched and channels joined. Then the task picks the cases."""
    links = link(inventory, polygons, choices)
    tables = Tables.naming(links.images, sheets, choices)
    tables.name_unused(sheets, inventory)
    if listed_only and not tables.each:
        raise ScanfitError(
            f"No column of {sheets[0].name} names images in {inventory.root}. Give it an `image` "
            "column with paths from the table's folder, and a `label` or `mask` column."
        )
    images = links.images if links.groups else tables.images
    only_folders = not (links.groups or tables.each or choices.images)
    apart = only_folders and _classes_are_sequences(images)
    scans, names = join_channels(images, links.groups, inventory, choices, apart=apart)
    entries = [scan[0] for scan in scans]
    folders = read_folders(entries, has_masks=bool(links.groups))
    offer = Offer(inventory.root, bool(links.groups), bool(descriptions), tables, folders)
    if (answers := offer.answers(choices)) != "table":
        tables.without_labels()
    rows, manifest = tables.read()
    manifest.cases = cases = [_case(scan, rows) for scan in scans]
    if answers == "masks":
        add_masks(cases, scans, links, choices)
        describe(manifest, entries, descriptions)
    elif choices.labelled:
        inventory.leave_out("masks, as the task is to classify", links.linked)
    add_folders(cases, entries, folders, answers)

    used = []
    for case, scan, place in zip(cases, scans, folders.places, strict=True):
        unlisted = listed_only and not any(entry in rows for entry in scan)
        if cause := _UNLISTED if unlisted else _why_unused(case, scan, place, answers, choices):
            inventory.leave_out(cause, scan)
            if cause in _UNANSWERED.values() or words(*place.rest) & UNLABELLED:
                manifest.unanswered.append(case)
        else:
            used.append((scan, case))
    if choices.labelled and answers and not (choices.images or choices.modality):
        require_one_kind({s[0]: case.labels for s, case in used if len(s) == 1}, inventory)
    manifest.cases, manifest.channels = [case for _, case in used], names
    if answers == "folders" and len(folders.classes) > _MOST_GRADES:
        manifest.kind = "multiclass"  # numbered folders are classes, and not measurements
    manifest.no_labels = "" if answers else offer.why_none()
    return manifest


def _classes_are_sequences(images: list[Entry]) -> bool:
    """As in `T1/` beside `T2/`, with nothing else to learn."""
    if not any(image.sequence and not image.is_picture for image in images):
        return False
    return all(
        words(place.label) & set(image.sequence.split()) and not place.patient
        for image, place in zip(images, read_folders(images).places, strict=True)
    )


def _case(scan: Channels, rows: dict[Entry, Case]) -> Case:
    image = Source.joined([entry.source for entry in scan])
    row = next(filter(None, map(rows.get, scan)), None)
    return replace(row, image=replace(image, spacing=row.image.spacing)) if row else Case(image)


def _why_unused(
    case: Case, scan: Channels, place: Place, answers: Answers, choices: Choices
) -> str:
    """A second test folder, such as `auto_test`, must not be learnt from in any task."""
    if place.beside and ((answers == "folders" and choices.labelled) or "test" in scan[0].words):
        return "images in folders that stand beside the split or class folders"
    is_answered = case.annotations or case.labels is not None
    return _UNANSWERED[answers] if answers and choices.labelled and not is_answered else ""


def _unlabelled(manifest: Manifest) -> Manifest:
    """Classes stay if every case has one, as they stratify the split."""
    whole = all(case.labels is not None for case in manifest.cases)
    for case in manifest.cases:
        case.annotations, case.labels = (), case.labels if whole else None
    return manifest
