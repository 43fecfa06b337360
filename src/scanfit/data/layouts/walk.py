"""From a folder's files to images: litter is left out, and channels and slices are joined."""

import os
import re
from collections import defaultdict
from pathlib import Path

from scanfit.data.manifest import natural
from scanfit.data.readers import DICOM, ITK, NIFTI, PICTURES
from scanfit.data.scan import Source
from scanfit.data.writers import split_suffix
from scanfit.progress import warn

_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "dicomdir", "$recycle.bin", "@eadir"}
_CHANNEL = re.compile(r"(.*)_(\d{4})$")
_MOST_CHANNELS = 16


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def is_image(file: str) -> bool:
    if split_suffix(file)[1]:
        return not Path(file).is_dir()
    if not Path(file).is_file():
        return False
    with Path(file).open("rb") as stream:
        return stream.read(132)[128:] == b"DICM"


def files_under(folder: Path) -> list[str]:
    """Every image file, in natural order. Links are followed, each folder once."""
    files: list[str] = []
    visited = set()
    for parent, children, names in os.walk(folder, followlinks=True, onerror=_raise):
        if (real := Path(parent).resolve()) in visited:
            children.clear()
            continue
        visited.add(real)
        children[:] = sorted((name for name in children if not is_litter(name)), key=natural)
        kept = sorted((name for name in sorted(names) if not is_litter(name)), key=natural)
        files += filter(is_image, (f"{parent}{os.sep}{name}" for name in kept))
    return files


def _raise(error: OSError) -> None:
    raise error


def grouped(files: list[str], *, picture_channels: bool = False) -> list[Source]:
    """One source per image, in the order of their first files.

    `x_0000`, `x_0001` are the channels of one volume. Pictures are often numbered that way for
    other reasons, so they are joined only with `picture_channels`.
    """
    joinable = (*NIFTI, *ITK, *(PICTURES if picture_channels else ()))
    sources, dicoms = [], []
    channels: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for file in files:
        stem, suffix = split_suffix(file)
        if not suffix or suffix.lower() in DICOM:
            dicoms.append(file)
        elif suffix.lower() in joinable and (match := _CHANNEL.match(stem)):
            channels[match[1] + suffix].append((int(match[2]), file))
        else:
            sources.append(Source.file(file))
    for numbered in channels.values():
        numbers, members = zip(*sorted(numbered), strict=True)
        if numbers == tuple(range(len(numbers))) and len(numbers) <= _MOST_CHANNELS:
            sources.append(Source(members[0], members))
        else:
            sources += map(Source.file, members)
    position = {file: index for index, file in enumerate(files)}
    return sorted(sources + _series(dicoms), key=lambda source: position[source.files[0]])


def _series(files: list[str]) -> list[Source]:
    """Slices of one folder, series and orientation make a volume. Scouts beside one are skipped."""
    folders: dict[Path, dict[object, list[str]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        if (key := _series_key(file)) is not None:
            folders[Path(file).parent][key].append(file)
    any_volume = any(len(members) > 1 for groups in folders.values() for members in groups.values())
    sources = []
    for folder, groups in folders.items():
        scouts = groups.pop("scout", [])
        volumes = [members for members in groups.values() if len(members) > 1]
        singles = [members[0] for members in groups.values() if len(members) == 1]
        for members in volumes:
            name = str(folder) if len(volumes) == 1 else members[0]
            sources.append(Source(name, tuple(members), series=True))
        skipped = (singles if volumes else []) + (scouts if any_volume else [])
        sources += [Source.file(file) for file in singles + scouts if file not in skipped]
        if skipped:
            warn(f"{folder}: left out {len(skipped)} scouts or single images beside a series")
    return sources


def _series_key(file: str) -> object:
    """What the slices of a volume share; the file itself if it stands alone; None if no image."""
    import pydicom

    try:
        header = pydicom.dcmread(file, stop_before_pixels=True)
        if "Rows" not in header:
            stored = str(getattr(header.get("SOPClassUID"), "name", "Image"))
            return file if "Image" in stored else None
        if "LOCALIZER" in header.get("ImageType", ()):
            return "scout"
        projection = header.get("Modality") in ("CR", "DX", "MG")
        if projection or int(header.get("NumberOfFrames") or 1) > 1:
            return file
        orientation = tuple(round(float(value), 2) for value in header.ImageOrientationPatient)
        key = (header.SeriesInstanceUID, orientation, header.Rows, header.Columns)
        return key if header.ImagePositionPatient else file
    except Exception:  # no geometry, or damaged: the reader says which, beside all other such files
        return file
