"""Where an image's structures are drawn, and what they are once decoded."""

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
    """

    values: np.ndarray
    legend: dict[int, Segment] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
