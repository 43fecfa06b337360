"""3D Slicer's `.seg.nrrd`, whose header names its segments and says in which layer each lies."""

import itertools

import numpy as np
import SimpleITK as sitk

from scanfit.errors import ScanfitError
from scanfit.io.annotations.drawing import Drawing
from scanfit.io.annotations.labelmap import LabelMap, Segment
from scanfit.io.geometry import onto
from scanfit.io.readers.itk import read_itk
from scanfit.io.scan import Scan, Source, sides


def read_slicer(source: Source, image: Scan) -> LabelMap | None:
    """None for an NRRD file that is not a segmentation of Slicer's."""
    reader = sitk.ImageFileReader()
    reader.SetFileName(source.files[0])
    reader.ReadImageInformation()
    header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    if not any(key.startswith(("Segment0_", "Segmentation_")) for key in header):
        return None
    mask, drawing = read_itk(source.files[0]), Drawing(image.shape)
    corner, layers = (0,) * len(image.shape), None
    if mask.pixels.any():  # an empty one is a single voxel, anywhere
        if image.grid or image.plane or len(image.shape) == 3:
            layers = onto(mask, image, trusted=True)
        else:
            corner, layers = _corner_in_picture(header, mask, image), mask.pixels
    fractional = any(value == "Fractional labelmap" for value in header.values())
    for number in itertools.count():
        if not {f"Segment{number}_ID", f"Segment{number}_Name"} & header.keys():
            break
        name = header.get(f"Segment{number}_Name") or header[f"Segment{number}_ID"]
        name = name.encode(errors="surrogateescape").decode(errors="replace").strip()
        # Old files have a layer for each segment, and no values.
        value = int(header.get(f"Segment{number}_LabelValue", 0))
        piece = None
        if layers is not None:
            layer = layers[int(header.get(f"Segment{number}_Layer", 0 if value else number))]
            piece = corner, layer == value if value and not fractional else layer > 0
        drawing.add(Segment(name), piece, value)
    if layers is not None and drawing.empty:
        return None  # another program has kept the header, but changed the values
    return drawing.label_map()


def _corner_in_picture(header: dict[str, str], mask: Scan, image: Scan) -> tuple[int, ...]:
    """A picture has no place in space, so the header's offset says where a cropped mask begins."""
    offset = header.get("Segmentation_ReferenceImageExtentOffset", "0 0").split()
    corner = (0, 0) if mask.shape == image.shape else (int(offset[1]), int(offset[0]))
    if len(mask.shape) != 2 or (np.add(corner, mask.shape) > image.shape).any():
        raise ScanfitError(
            f"the mask has {sides(mask.shape)} pixels, but its image has {sides(image.shape)}; "
            "use the picture that was annotated"
        )
    return corner
