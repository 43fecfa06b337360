"""Where an image comes from, and what it is once decoded."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from scanfit.errors import ScanfitError

#: A whole-body CT of 512×512×2,500 has 0.66 billion.
MAX_VOXELS = 2**30


@dataclass(frozen=True, slots=True)
class Source:
    """One file, the slices of a DICOM `series`, `channels` with all their files, or an array.

    A row of an array file has both: the file, which identifies it, and its mapped pixels.
    `spacing` is what a table says of it, in millimetres. `stated` has the patient and the study
    that the table or the folders of an input give.
    """

    name: str
    files: tuple[str, ...] = ()
    series: bool = False
    array: np.ndarray | None = field(default=None, compare=False, repr=False)
    channels: tuple["Source", ...] = ()
    spacing: tuple[float, ...] | None = field(default=None, compare=False)
    stated: tuple[str, str] = field(default=("", ""), compare=False, repr=False)

    @classmethod
    def file(cls, path: Path | str) -> "Source":
        return cls(str(path), (str(path),))

    @classmethod
    def joined(cls, channels: "list[Source]") -> "Source":
        """One scan from its channels. It has the name of the first."""
        if len(channels) == 1:
            return channels[0]
        files = tuple(file for channel in channels for file in channel.files)
        return cls(channels[0].name, files, channels=tuple(channels))


@dataclass(frozen=True)
class Grid:
    """A volume's voxels in the file's own axis order, and their place in RAS millimetres.

    `guessed` says that the header gives no orientation. `slices` is set for a series that was
    resampled to even spacing: the index along the third axis at which each stored slice lies.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    guessed: bool = False
    slices: np.ndarray | None = None


@dataclass(frozen=True)
class Scan:
    """`pixels` is channels × rows × columns, or channels × right × anterior × superior.

    `spacing` follows those axes, in millimetres, and is None where the file has none.

    A 2D DICOM image has no `grid`, as its mask is a picture. Its place is in `plane`, and
    `directions` has the sides of the patient to which its rows and its columns run, such as `LF`.
    `exif` is the EXIF orientation by which a picture was turned, or 1. A picture that is read as a
    mask keeps its `alpha` channel, or its indices and their RGBA `palette`.
    """

    pixels: np.ndarray
    spacing: tuple[float, ...] | None = None
    grid: Grid | None = None
    modality: str = ""
    patient: str = ""
    study: str = ""
    view: str = ""
    plane: Grid | None = None
    directions: str = ""
    exif: int = 1
    alpha: np.ndarray | None = None
    palette: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[1:]


def check_size(shape: tuple[int, ...]) -> None:
    """Call with a header's claim, before allocating."""
    if math.prod(int(side) for side in shape) > MAX_VOXELS:
        raise ScanfitError(
            f"its header claims {sides(shape)} voxels, and the limit is {MAX_VOXELS:,} in all"
        )


def sides(values: tuple[float, ...]) -> str:
    return "×".join(f"{value:.6g}" for value in values)
