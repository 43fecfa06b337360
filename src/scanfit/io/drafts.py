"""What `suggest` leaves behind, by which its scans and its drafts are known again.

A draft's mark is a checksum of its voxels on the scan's grid, so cropping, compression and names
don't change it. It is kept in three places, as each can get lost: the folder's record, the tags
of the draft's segments, and the cache.
"""

import hashlib
import itertools
import os
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from scanfit.errors import ScanfitError
from scanfit.files import cache_folder, read_json, write_json, write_text
from scanfit.io.annotations.labelmap import Annotation, bounding_box
from scanfit.io.scan import Source
from scanfit.io.writers import split_suffix

RECORD, TABLE, TAG = "suggested.json", "suggestions.csv", "scanfit.draft"
_HEADER_BYTES = 2**16
_SLICERS_OWN = re.compile(r"^Segmentation|Scene\.png$")


@dataclass(frozen=True)
class Suggestion:
    """`image` has absolute paths, and `listed` is its name in the table.

    `draft` is the mask's file in the folder, `segments` has the name of each of its values, and
    `target` describes the model's. A draft is `accepted` if the table says that it is right.
    """

    image: Source
    listed: str
    patient: str = ""
    draft: str = ""
    marks: tuple[str, ...] = ()
    segments: dict[int, str] = field(default_factory=dict)
    target: dict[str, Any] = field(default_factory=dict)
    accepted: bool = False


def is_suggestions(folder: Any) -> bool:
    """Not a data folder into which all of such a folder was copied, with its record."""
    if not (isinstance(folder, str | os.PathLike) and (Path(folder) / RECORD).is_file()):
        return False
    stems = tuple(stem_of(each.draft) for each in read_record(Path(folder)) if each.draft)
    others = (
        file
        for file in Path(folder).rglob("[!.]*")
        if (split_suffix(file.name)[1] or (not file.suffix and file.is_file()))
        and not (file.name.lower().startswith(stems) or _SLICERS_OWN.search(file.name))
        and not carried_marks((Annotation(Source.file(file)),))
    )
    return len(list(itertools.islice(others, 2))) < 2


def stem_of(name: str) -> str:
    return split_suffix(name)[0].lower().removesuffix(".seg")


def write_record(folder: Path, suggestions: list[Suggestion]) -> None:
    entries = [asdict(each) for each in suggestions]
    write_json(folder / RECORD, {"folder": str(folder.resolve()), "scans": entries})


def read_record(folder: Path) -> list[Suggestion]:
    """A scan that is gone is looked for where it would be had it moved with the folder."""

    def found(file: str) -> str:
        if os.path.exists(file):  # noqa: PTH110
            return file
        moved = os.path.normpath(folder.resolve() / os.path.relpath(file, record["folder"]))
        return moved if os.path.exists(moved) else file  # noqa: PTH110

    def source(own: dict[str, Any]) -> Source:
        files, channels = tuple(map(found, own["files"])), tuple(map(source, own["channels"]))
        spacing = own["spacing"] and tuple(own["spacing"])
        return Source(found(own["name"]), files, own["series"], None, channels, spacing)

    def suggestion(own: dict[str, Any]) -> Suggestion:
        segments = {int(value): name for value, name in own["segments"].items()}
        image, marks = source(own["image"]), tuple(own["marks"])
        return replace(Suggestion(**own), image=image, marks=marks, segments=segments)

    try:
        record = read_json(folder / RECORD)
        return list(map(suggestion, record["scans"]))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ScanfitError(
            f"{folder / RECORD} is damaged, or not from `scanfit suggest` ({error!r}). "
            "Copy it again, or move it out of the folder."
        ) from error


def absolute(source: Source) -> Source:
    files = tuple(str(Path(file).absolute()) for file in source.files)
    name, channels = str(Path(source.name).absolute()), tuple(map(absolute, source.channels))
    return replace(source, name=name, files=files, channels=channels)


def mark_of(mask: np.ndarray) -> str:
    box = bounding_box(mask)
    digest = hashlib.sha256(repr((mask.shape, box)).encode())
    digest.update(np.ascontiguousarray(mask[box], "<u2").tobytes())
    return digest.hexdigest()[:24]


def carried_marks(annotations: tuple[Annotation, ...]) -> list[str]:
    """Those in the segments' tags, which 3D Slicer saves again whether or not voxels changed."""
    found = set()
    for file in (f for a in annotations for f in a.source.files if f.lower().endswith(".nrrd")):
        with Path(file).open("rb") as stream:
            found |= set(re.findall(TAG + r":(\w+)", stream.read(_HEADER_BYTES).decode("latin-1")))
    return sorted(found)


def remember(scan_digest: str, mark: str) -> None:
    write_text(cache_folder() / "drafts" / f"{scan_digest}-{mark}", "")


def remembered() -> set[tuple[str, ...]]:
    """The scan's digest and the mark of each draft that was written with this cache."""
    return {tuple(file.name.split("-")) for file in (cache_folder() / "drafts").glob("*")}
