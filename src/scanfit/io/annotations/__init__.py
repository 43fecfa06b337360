"""Decoding: an image's annotations become one `LabelMap` on its grid."""

from scanfit.io.annotations.labelmap import Annotation, LabelMap
from scanfit.io.annotations.raster import read_raster
from scanfit.io.scan import Scan


def read_annotations(annotations: tuple[Annotation, ...], image: Scan) -> LabelMap:
    (annotation,) = annotations
    return read_raster(annotation.source, image)
