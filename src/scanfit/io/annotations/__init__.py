"""Decoding: an image's annotations become one `LabelMap` on its grid."""

import json
from collections.abc import Iterable

from scanfit.errors import ScanfitError
from scanfit.io.annotations.drawing import Drawing
from scanfit.io.annotations.labelmap import Annotation, LabelMap, Segment, bounding_box, value_sizes
from scanfit.io.annotations.polygons import read_coco, read_labelme
from scanfit.io.annotations.raster import read_raster
from scanfit.io.scan import Scan


def read_annotations(annotations: tuple[Annotation, ...], image: Scan) -> LabelMap:
    """Raises a `ScanfitError` that names the file unless all of them can be used."""
    if len(annotations) == 1 and not annotations[0].structure:
        return _read(annotations[0], image)
    return _united(((a.structure, _read(a, image)) for a in annotations), image.shape)


def _read(annotation: Annotation, image: Scan) -> LabelMap:
    name = annotation.source.name
    try:
        if annotation.format == "labelme":
            return read_labelme(annotation, image)
        if annotation.format == "coco":
            return read_coco(annotation, image)
        if annotation.format != "raster":
            from scanfit.io.annotations.dicom import read_rtstruct, read_seg

            return (read_seg if annotation.format == "dicom-seg" else read_rtstruct)(
                annotation.source, image
            )
        if any(file.lower().endswith((".nrrd", ".nhdr")) for file in annotation.source.files):
            from scanfit.io.annotations.slicer import read_slicer

            return read_slicer(annotation.source, image) or read_raster(annotation.source, image)
        return read_raster(annotation.source, image)
    except MemoryError:
        raise
    except ScanfitError as error:
        raise ScanfitError(
            f"{_called(annotation)}: {str(error).removeprefix(f'{name}: ')}"
        ) from error
    except Exception as error:  # the decoders share no base class for a damaged file
        cause = f"{type(error).__name__}: {str(error).strip().rpartition(chr(10))[2]}"
        raise ScanfitError(f"{_called(annotation)}: is damaged or incomplete ({cause})") from error


def _called(annotation: Annotation) -> str:
    """A COCO file is about many images."""
    about = annotation.content and json.loads(annotation.content)["image"].get("file_name")
    return annotation.source.name + (f" ({about})" if about else "")


def _united(files: Iterable[tuple[str, LabelMap]], shape: tuple[int, ...]) -> LabelMap:
    """Each file comes with the name of all that it marks, or with none."""
    drawing, mark = Drawing(shape), 0
    for name, labels in files:
        drawing.notes += labels.notes
        box = bounding_box(labels.values)
        corner, values = tuple(side.start for side in box), labels.values[box]
        if name:
            drawing.add(Segment(name), (corner, values > 0))
            continue
        held = list(value_sizes(values))
        if held in ([1], [255]) and not labels.legend:  # either says only "here"
            mark = mark or held[0]
            drawing.add(Segment(), (corner, values > 0), mark)
            continue
        for value in sorted({*held, *labels.legend}):
            segment = labels.legend.get(value, Segment())
            drawing.add(segment, (corner, values == value), value if labels.numbered else 0)
    return drawing.label_map()
