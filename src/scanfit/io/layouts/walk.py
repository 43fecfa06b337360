"""From a folder's files to images: litter is left out, and channels and slices are joined."""

import os
import re
from collections import defaultdict
from pathlib import Path

from scanfit.io.manifest import natural
from scanfit.io.readers import DICOM, ITK, NIFTI
from scanfit.io.scan import Source
from scanfit.io.writers import split_suffix
from scanfit.progress import warn

_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "dicomdir", "$recycle.bin", "@eadir"}
_CHANNEL = re.compile(r"(.*)_(\d{4})$")
_MOST_CHANNELS = 8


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


def grouped(
    files: list[str], *, dims: int | None = None, channels: int | None = None
) -> list[Source]:
    """One source per image, in the order of their first files.

    `x_0000`, `x_0001` are the channels of one image if that many `channels` are expected. Files
    are also numbered like that for other reasons, so otherwise they are joined only where
    several volumes have the same numbers. With `dims` 2, DICOM slices stay apart.
    """
    sources, dicoms = [], []
    numbered: dict[str, dict[int, str]] = defaultdict(dict)
    for file in files:
        stem, suffix = split_suffix(file)
        if (not suffix or suffix.lower() in DICOM) and dims != 2:
            dicoms.append(file)
        elif (channels or suffix.lower() in (*NIFTI, *ITK)) and (match := _CHANNEL.match(stem)):
            numbered[match[1] + suffix][int(match[2])] = file
        else:
            sources.append(Source.file(file))
    counts = {len(members) for members in numbered.values()}
    if not channels and len(counts) == 1 and len({Path(name).name for name in numbered}) > 1:
        channels = min(*counts, _MOST_CHANNELS)
    for members in numbered.values():
        if channels and sorted(members) == list(range(channels)):
            sources.append(Source.joined([Source.file(members[n]) for n in range(channels)]))
        else:
            sources += map(Source.file, members.values())
    position = {file: index for index, file in enumerate(files)}
    return sorted(sources + _series(dicoms), key=lambda source: position[source.files[0]])


def _series(files: list[str]) -> list[Source]:
    """Slices of one folder, series and orientation make a volume. Scouts beside one are skipped."""
    folders: dict[Path, dict[object, list[str]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        if (key := _series_key(file)) is not None:
            folders[Path(file).parent][key].append(file)
    damaged = [file for groups in folders.values() for file in groups.pop("damaged", [])]
    any_volume = any(len(members) > 1 for groups in folders.values() for members in groups.values())
    sources = list(map(Source.file, damaged))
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
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        if "Rows" not in header:
            stored = str(getattr(header.get("SOPClassUID"), "name", "Image"))
            return "damaged" if "Image" in stored else None
        if "LOCALIZER" in header.get("ImageType", ()):
            return "scout"
        projection = header.get("Modality") in ("CR", "DX", "MG")
        if (
            projection
            or not header.get("ImagePositionPatient")
            or int(header.get("NumberOfFrames") or 1) > 1
        ):
            return file
        orientation = tuple(round(float(v), 2) for v in header.get("ImageOrientationPatient") or ())
        return header.get("SeriesInstanceUID"), orientation, header.Rows, header.Columns
    except Exception:  # the reader says what is wrong, beside all other such files
        return "damaged"
