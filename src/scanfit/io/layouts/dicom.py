"""DICOM files by their headers: series, single images, annotations, and what is none of those."""

import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from scanfit.io.annotations.labelmap import Annotation
from scanfit.io.layouts.entry import Entry, Header
from scanfit.io.layouts.words import modality_named
from scanfit.io.scan import Source
from scanfit.parallel import spread

_ANNOTATIONS: dict[str, Any] = {"RTSTRUCT": "rtstruct", "SEG": "dicom-seg"}
_NO_SCANS = {"RTDOSE", "RTPLAN", "RTRECORD", "SR", "PR", "KO", "REG", "DOC", "RWV", "FID", "ECG"}
_PROJECTIONS = {"CR", "DX", "MG", "XA", "RF", "RTIMAGE"}
_LAST_TAG = 0x00280011  # Columns
#: Slices further apart than this many thicknesses have anatomy missing between them.
_WIDEST_GAP = 2.6


@dataclass(frozen=True, slots=True)
class _File:
    """`kind` is an annotation's format, `slice`, `frames`, `single`, `scout` or `other`.

    Slices of one volume share their `stack`. `height` is along their normal.
    """

    kind: str
    header: Header | None = None
    stack: tuple[object, ...] = ()
    height: float = 0.0
    thickness: float = 0.0
    title: str = ""


@dataclass
class Sorted:
    images: list[Entry] = field(default_factory=list)
    annotations: list[Entry] = field(default_factory=list)
    unused: dict[str, list[Entry]] = field(default_factory=lambda: defaultdict(list))


def sort_dicom(entries: list[Entry], flat: bool) -> Sorted:
    """Slices of one folder, series and orientation make a volume, unless the model is `flat`."""
    found, stacks = Sorted(), defaultdict(list)
    kinds: dict[str, list[Entry]] = defaultdict(list)
    names = [entry.source.name for entry in entries]
    for entry, file in zip(entries, spread(_read, names, lambda _: 1000), strict=True):
        entry = replace(entry, header=file.header)
        if file.kind in _ANNOTATIONS.values():
            annotation = Annotation(entry.source, _ANNOTATIONS[file.title])
            found.annotations.append(replace(entry, annotation=annotation))
        elif file.kind == "other":
            found.unused[f"DICOM files of the kind {file.title}, which is no scan"].append(entry)
        elif file.kind == "slice":
            stacks[entry.folders, file.stack].append((entry, file))
        else:
            kinds[file.kind].append(entry)
    volumes = {} if flat else _volumes(stacks)
    loose = [entry for key in stacks if key not in volumes for entry, _ in stacks[key]]
    singles = loose + kinds["single"] + kinds["scout"]
    if volumes:
        found.unused["scouts or single images among DICOM series"] = singles
    beside = Counter(folders for folders, _ in volumes)
    found.images = [_series(members, beside[key[0]] == 1) for key, members in volumes.items()]
    found.images += kinds["frames"] + kinds["damaged"] + ([] if volumes else singles)
    return found


Stacks = dict[Any, list[tuple[Entry, _File]]]


def _volumes(stacks: Stacks) -> Stacks:
    """None where most files are key slices, or a series was sorted slice by slice into folders."""
    heights = defaultdict(list)
    for (_, stack), members in stacks.items():
        heights[stack].append({file.height for _, file in members})
    dealt = {
        stack
        for stack, parts in heights.items()
        if len(parts) > 1 and len(set.union(*parts)) == sum(map(len, parts))
    }
    whole = [key for key, members in stacks.items() if key[1] not in dealt and _is_whole(members)]
    if 2 * sum(len(stacks[key]) for key in whole) <= sum(map(len, stacks.values())):
        return {}
    return {key: members for key, members in stacks.items() if len(members) > 1}


def _is_whole(members: list[tuple[Entry, _File]]) -> bool:
    gaps = np.diff(np.unique([file.height for _, file in members]))
    if len(gaps) < 2:
        return False
    usual, thickness = np.median(gaps), members[0][1].thickness
    even = np.abs(gaps - usual) < 0.05 * usual
    near = not thickness or usual <= _WIDEST_GAP * thickness
    return bool(near and (thickness or even.mean() > 0.5)) or (len(gaps) > 7 and even.all())


def _series(members: list[tuple[Entry, _File]], alone: bool) -> Entry:
    (first, file), slices = members[0], tuple(entry for entry, _ in members)
    files = tuple(entry.source.name for entry in slices)
    source = Source(str(Path(files[0]).parent) if alone else files[0], files, series=True)
    stem = "" if alone else f"{first.stem} {file.title}".strip()
    return Entry(source, first.folders, stem, header=first.header, slices=slices)


def _read(file: str) -> _File:
    try:
        with warnings.catch_warnings(action="ignore"):
            return _described(file)
    except Exception:  # the reader says what is wrong, beside all other such files
        return _File("damaged")


def _described(file: str) -> _File:
    import pydicom

    with Path(file).open("rb") as stream:
        tags: Any = pydicom.filereader.read_partial(
            stream, lambda tag, *_: int(tag) > _LAST_TAG, force=True
        )

    def text(keyword: str) -> str:
        """From the raw bytes, because pydicom's conversion takes as long as its parsing."""
        element = tags.get_item(pydicom.datadict.tag_for_keyword(keyword))
        value = (element and element.value) or ""
        return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).strip(" \0")

    def numbers(keyword: str) -> list[float]:
        return [float(part) for part in text(keyword).split("\\") if part.strip()]

    modality = text("Modality")
    header = Header(
        modality_named(modality),
        text("PatientID"),
        text("StudyInstanceUID"),
        text("SeriesInstanceUID"),
        text("SOPInstanceUID"),
        text("FrameOfReferenceUID"),
    )
    if modality in _ANNOTATIONS:
        named = _references(pydicom.dcmread(file, stop_before_pixels=True, force=True))
        return _File(_ANNOTATIONS[modality], replace(header, refers_to=named), title=modality)
    if modality in _NO_SCANS:
        return _File("other", title=modality)
    if "Rows" not in tags:
        stored = str(getattr(tags.get("SOPClassUID"), "name", "Image"))
        return _File("damaged" if "Image" in stored else "other", title=stored)
    if "LOCALIZER" in text("ImageType"):
        return _File("scout", header)
    if max(numbers("NumberOfFrames"), default=1) > 1:
        return _File("frames", header)
    if modality in _PROJECTIONS or not (position := numbers("ImagePositionPatient")):
        return _File("single", header)
    x1, y1, z1, x2, y2, z2 = axes = numbers("ImageOrientationPatient") or [1, 0, 0, 0, 1, 0]
    normal = y1 * z2 - z1 * y2, z1 * x2 - x1 * z2, x1 * y2 - y1 * x2
    height = round(sum(p * n for p, n in zip(position, normal, strict=True)), 2)
    stack = header.series, *(round(value, 2) for value in axes), tags.Rows, tags.Columns
    thickness = max(numbers("SliceThickness"), default=0)
    return _File("slice", header, stack, height, thickness, text("SeriesDescription"))


def _references(tags: Any) -> frozenset[str]:
    """The series, the first images and the frame of reference that an annotation was drawn on."""
    series, found = (
        list(tags.get("ReferencedSeriesSequence", ())),
        {tags.get("FrameOfReferenceUID")},
    )
    for frame in tags.get("ReferencedFrameOfReferenceSequence", ()):
        found.add(frame.get("FrameOfReferenceUID"))
        for study in frame.get("RTReferencedStudySequence", ()):
            series += study.get("RTReferencedSeriesSequence", ())
    images = list(tags.get("SourceImageSequence", ()))[:1]
    for each in series:
        found.add(each.get("SeriesInstanceUID"))
        images += (each.get("ReferencedInstanceSequence") or each.get("ContourImageSequence", []))[
            :1
        ]
    found |= {image.get("ReferencedSOPInstanceUID") for image in images}
    return frozenset(str(uid) for uid in found if uid)


def drawn_on(annotations: list[Entry], images: list[Entry]) -> dict[Entry, Entry]:
    """The image that each DICOM annotation names. Of several, the nearest in the folders."""
    by_uid: list[dict[str, list[Entry]]] = [defaultdict(list) for _ in range(3)]
    for image in images if annotations else ():
        if header := image.header:
            for part in image.slices or [image]:
                by_uid[0][part.header.instance if part.header else ""].append(image)
            by_uid[1][header.series].append(image)
            by_uid[2][header.frame].append(image)
    found = {}
    for annotation in annotations:
        uids = annotation.header.refers_to if annotation.header else frozenset()
        named = ([image for uid in uids for image in table.get(uid, ())] for table in by_uid)
        candidates = list(dict.fromkeys(next(filter(None, named), [])))
        near = [_shared_depth(annotation, image) for image in candidates]
        if near and near.count(max(near)) == 1:
            found[annotation] = candidates[near.index(max(near))]
    return found


def _shared_depth(one: Entry, other: Entry) -> int:
    pairs = zip(one.folders, other.folders, strict=False)
    return next(
        (at for at, (a, b) in enumerate(pairs) if a != b), min(len(one.folders), len(other.folders))
    )
