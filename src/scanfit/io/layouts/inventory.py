"""Every file of a folder, as an image, an annotation, a table, litter, or unused."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from scanfit.io.drafts import RECORD, is_suggestions
from scanfit.io.findings import Finding
from scanfit.io.layouts.dicom import sort_dicom
from scanfit.io.layouts.entry import Entry
from scanfit.io.manifest import natural, split_named
from scanfit.io.readers import DICOM, stored_in
from scanfit.io.scan import Source
from scanfit.io.writers import split_suffix

TABLES = (".csv", ".tsv", ".xlsx")
_LITTER = re.compile(
    r"[.].*|~[$].*|__macosx|__pycache__|thumbs.db|desktop.ini|dicomdir|[$]recycle.bin|@eadir"
    r"|(readme|licen[cs]e|citation|changelog|changes|md5sums|sha256sums)([._-].*)?(?<!png)",
    re.IGNORECASE,
)


@dataclass
class Inventory:
    """`images` are all that have pixels, so masks too. `annotations` are DICOM's.

    `unused` gives the files that are left out, by what they are.
    """

    root: Path
    images: list[Entry] = field(default_factory=list)
    annotations: list[Entry] = field(default_factory=list)
    documents: list[Entry] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)
    unused: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def leave_out(self, cause: str, entries: Iterable[Entry]) -> None:
        self.unused[cause] += (entry.source.name for entry in entries)

    def findings(self) -> list[Finding]:
        return [unused(cause, files) for cause, files in self.unused.items() if files]


def unused(cause: str, files: list[str]) -> Finding:
    files = list(dict.fromkeys(files))
    return Finding("unused", f"Not used ({len(files)}): {cause}.", tuple(files))


def without_files(findings: list[Finding], names: set[str]) -> list[Finding]:
    """The findings in which these files are no longer called unused."""
    kept = []
    for finding in findings:
        if finding.kind != "unused" or names.isdisjoint(finding.files):
            kept.append(finding)
        elif files := [file for file in finding.files if file not in names]:
            kept.append(unused(finding.text.partition(": ")[2].removesuffix("."), files))
    return kept


def is_image(file: str) -> bool:
    if split_suffix(file)[1]:
        return not Path(file).is_dir()
    if not Path(file).is_file():
        return False
    with Path(file).open("rb") as stream:
        start = stream.read(132)
    return start[128:] == b"DICM" or start[:2] == b"\x08\x00"  # older files have no preamble


def take_inventory(root: Path, *, flat: bool = False) -> Inventory:
    """With `flat`, DICOM slices stay apart."""
    found, images, others = Inventory(root), [], []
    for folders, name, file in _walk(found):
        stem, dot, suffix = name.rpartition(".")
        suffix = (dot + suffix).lower()
        if suffix == ".json":
            found.documents.append(Entry(Source.file(file), folders, stem, name[len(stem) :]))
        elif suffix in TABLES or (suffix == ".txt" and split_named(stem.removesuffix("_list"))):
            found.tables.append(Path(file))
        elif is_image(file):
            images.append(Entry(Source.file(file), folders, *split_suffix(name)))
        else:
            others.append(file)
    _sort_images(found, images, flat)
    if others or found.documents:
        parts = {os.path.normpath(file) for entry in images for file in stored_in(entry.source)}
        found.documents = [
            e for e in found.documents if os.path.normpath(e.source.name) not in parts
        ]
        others = [file for file in others if os.path.normpath(file) not in parts]
    found.unused["files of a kind that scanfit doesn't read"] += others
    return found


def of_files(files: list[str], *, flat: bool) -> Inventory:
    """The inventory of images that were named one by one."""
    found = Inventory(Path())
    entries = [
        Entry(Source.file(f), Path(f).parts[:-1], *split_suffix(Path(f).name)) for f in files
    ]
    _sort_images(found, entries, flat)
    return found


def _walk(found: Inventory) -> Iterator[tuple[tuple[str, ...], str, str]]:
    """Every file in natural order. Links are followed, each folder once."""
    visited = set()
    for parent, children, names in os.walk(found.root, followlinks=True, onerror=_raise):
        is_run = {"metrics.json", "report.html"} <= set(names) and Path(parent) != found.root
        if (real := Path(parent).resolve()) in visited or is_run:
            children.clear()
            continue
        if RECORD in names and Path(parent) != found.root and is_suggestions(parent):
            found.unused["folders of `suggest`, which count only as further DATA"].append(parent)
            children.clear()
            continue
        visited.add(real)
        children[:] = _without_litter(children)
        folders = Path(parent).relative_to(found.root).parts
        for name in _without_litter(names):
            yield folders, name, f"{parent}{os.sep}{name}"


def _without_litter(names: list[str]) -> list[str]:
    return sorted((name for name in sorted(names) if not _LITTER.fullmatch(name)), key=natural)


def _raise(error: OSError) -> None:
    raise error


def _sort_images(found: Inventory, entries: list[Entry], flat: bool) -> None:
    is_dicom = [not entry.suffix or entry.suffix.lower() in DICOM for entry in entries]
    dicom = sort_dicom([e for e, yes in zip(entries, is_dicom, strict=True) if yes], flat)
    for cause, files in dicom.unused.items():
        found.leave_out(cause, files)
    plain = [entry for entry, yes in zip(entries, is_dicom, strict=True) if not yes]
    position = {entry.source.name: index for index, entry in enumerate(entries)}
    images = plain + dicom.images
    found.images = sorted(images, key=lambda entry: position[entry.source.files[0]])
    found.annotations = dicom.annotations


def sliced(entries: list[Entry]) -> list[Entry]:
    """With each series taken apart."""
    return [part for entry in entries for part in entry.slices or [entry]]
