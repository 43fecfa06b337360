"""Where an image's structures are drawn, and what they are once decoded."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from scanfit.io.scan import Source


@dataclass(frozen=True, slots=True)
class Annotation:
    """One file that marks structures in one image.

    A `raster` is any picture, volume or array, Slicer's `.seg.nrrd` too. `structure` is the name of
    all that a raster marks, where each structure has a file of its own. `content` is the image's
    part of a COCO file, as JSON with `image`, `annotations` and `categories`.
    """

    source: Source
    format: Literal["raster", "rtstruct", "dicom-seg", "labelme", "coco"] = "raster"
    structure: str = ""
    content: str = ""


@dataclass(frozen=True)
class Segment:
    """What a file says of one of its values. `colour` is `#rrggbb`."""

    name: str = ""
    colour: str = ""


@dataclass(frozen=True)
class LabelMap:
    """A whole number per pixel, in the orientation of the scan, with 0 for the background.

    The numbers are the file's own. One with an entry in `legend` is known by its name, or else by
    its colour, and the same structure may have another number in the next file. `notes` say what
    was done to the file's values, in sentences that are the same for every such file.
    `numbered` is false where the file has no numbers, so that the reader chose them.
    """

    values: np.ndarray
    legend: dict[int, Segment] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    numbered: bool = True


def name_key(name: str) -> str:
    """One key for `Left kidney`, `left_kidney` and `LeftKidney`, in any Unicode form.

    Signs that carry meaning stay: `PTV+5` is not `PTV-5`, and `1.2` is not `12`.
    """
    text = unicodedata.normalize("NFKC", name).casefold().strip()
    text = re.sub(r"(?<=\d)[\W_]+(?=\d)", "+", text)
    return "".join(c for c in text if c in "+<>" or unicodedata.category(c)[0] in "LMN") or text


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """The smallest box around all that is not 0. Each axis searches only what the last one left."""
    box = [slice(0, side) for side in mask.shape]
    for axis in np.argsort(np.abs(mask.strides))[::-1].tolist():
        others = tuple(other for other in range(mask.ndim) if other != axis)
        filled = np.flatnonzero(mask[tuple(box)].any(axis=others))
        box[axis] = slice(int(filled[0]), int(filled[-1]) + 1) if len(filled) else slice(0, 0)
    return tuple(box)


def value_sizes(mask: np.ndarray) -> dict[int, int]:
    """How many pixels each value has, without the background."""
    part = mask[bounding_box(mask)].ravel("K")
    counts = np.bincount(part[part > 0])
    return {value: int(counts[value]) for value in np.flatnonzero(counts).tolist()}


def relabelled(mask: np.ndarray, lookup: dict[int, int]) -> np.ndarray:
    """`lookup` has an entry for each of the mask's values."""
    if all(old == new for old, new in lookup.items()):
        return mask
    table = np.zeros(max(lookup) + 1, np.min_scalar_type(max(lookup.values())))
    table[list(lookup)] = list(lookup.values())
    result, box = np.zeros(mask.shape, table.dtype), bounding_box(mask)
    result[box] = table[mask[box]]
    return result
