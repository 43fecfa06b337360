"""Masks that are stored as pictures, volumes or arrays."""

import numpy as np

from scanfit.errors import ScanfitError
from scanfit.io.annotations.labelmap import LabelMap
from scanfit.io.geometry import describe_grid, same_grid
from scanfit.io.readers import read_scan
from scanfit.io.scan import Scan, Source


def read_raster(source: Source, image: Scan) -> LabelMap:
    """The label values, in the orientation of `image`, whose grid they must share."""
    scan = read_scan(source, labels=True)
    if len(scan.pixels) > 1:
        raise ScanfitError(
            f"{source.name}: a mask with {len(scan.pixels)} channels or colours; "
            "save it with one whole number per pixel"
        )
    if not same_grid(image, scan):
        raise ScanfitError(
            f"{source.name}: the mask has {describe_grid(scan)}, but its image has "
            f"{describe_grid(image)}; resample the mask onto the image"
        )
    mask = scan.pixels[0]
    if mask.dtype.kind == "f" and not np.abs(mask - mask.round()).max() < 1e-2:
        raise ScanfitError(f"{source.name}: the mask holds values that are not whole numbers")
    if mask.min() < -0.5 or mask.max() > 65535:
        raise ScanfitError(f"{source.name}: mask values must lie between 0 and 65535")
    return LabelMap(mask.round().astype(np.uint8 if mask.max() < 255.5 else np.uint16))
