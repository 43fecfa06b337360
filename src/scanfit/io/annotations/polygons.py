"""Shapes that are drawn on pictures: LabelMe and COCO."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from scanfit.errors import ScanfitError
from scanfit.io.annotations.drawing import NO_AREA, Drawing, Piece, filled
from scanfit.io.annotations.labelmap import Annotation, LabelMap, Segment
from scanfit.io.scan import Scan, sides


def read_labelme(annotation: Annotation, image: Scan) -> LabelMap:
    content = json.loads(Path(annotation.source.files[0]).read_bytes())
    _require_size(image, content.get("imageHeight"), content.get("imageWidth"))
    drawing = Drawing(image.shape)
    for shape in content["shapes"]:
        if piece := _labelme_shape(shape, image.shape):
            drawing.add(Segment(str(shape["label"]).strip() or "unnamed"), piece)
        else:
            drawing.notes.append(NO_AREA)
    return drawing.label_map()


def _labelme_shape(shape: dict[str, Any], size: tuple[int, ...]) -> Piece | None:
    """As in LabelMe's own export, whole numbers are pixels, and the outline is inside."""
    kind = shape.get("shape_type") or "polygon"
    points = np.array(shape["points"], float).reshape(-1, 2)[:, ::-1]
    if kind == "mask":
        with Image.open(io.BytesIO(base64.b64decode(shape["mask"]))) as picture:
            return tuple(points.min(axis=0).astype(int)), np.asarray(picture.convert("L")) > 0
    if kind == "circle":
        angles = np.linspace(0, 2 * np.pi, 720, endpoint=False)
        radius = np.linalg.norm(points[1] - points[0]) * 1.0001
        points = points[0] + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    elif kind == "rectangle":
        (top, left), (bottom, right) = points.min(axis=0), points.max(axis=0)
        points = np.array([(top, left), (top, right), (bottom, right), (bottom, left)])
    elif kind in ("point", "points", "line", "linestrip") or len(points) < 3:
        return None
    elif kind not in ("polygon", "rotation", "oriented_rectangle"):
        raise ScanfitError(f"shapes of the type `{kind}` are not supported; draw polygons")
    return filled([points + 1e-6 * (points - points.mean(axis=0))], size)


def read_coco(annotation: Annotation, image: Scan) -> LabelMap:
    content = json.loads(annotation.content)
    _require_size(image, content["image"].get("height"), content["image"].get("width"))
    segments = {kind["id"]: Segment(str(kind["name"]).strip()) for kind in content["categories"]}
    drawing = Drawing(image.shape)
    for segment in segments.values():
        drawing.add(segment)
    for entry in content["annotations"]:
        segment, shapes = segments[entry["category_id"]], entry.get("segmentation")
        if isinstance(shapes, dict):
            _require_size(image, *shapes["size"])
            drawing.add(segment, ((0, 0), _run_lengths(shapes["counts"], image.shape)))
            continue
        if not shapes or shapes == [[]]:
            raise ScanfitError(
                "has boxes without outlines, and a box is not a mask; "
                "export the annotations with their polygons"
            )
        for numbers in shapes if isinstance(shapes[0], list) else [shapes]:
            points = np.reshape(numbers, (-1, 2))[:, ::-1] - 0.5  # COCO counts from the corner
            if len(points) < 3:
                drawing.notes.append(NO_AREA)
            else:
                drawing.add(segment, filled([points], image.shape))
    return drawing.label_map()


def _run_lengths(counts: list[int] | str, shape: tuple[int, ...]) -> np.ndarray:
    """Runs of background and structure take turns, down the columns."""
    runs = _unpacked(counts) if isinstance(counts, str) else counts
    if sum(runs) != shape[0] * shape[1]:
        raise ScanfitError("its run lengths don't add up to the size of the image; export it again")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(shape, order="F")


def _unpacked(text: str) -> list[int]:
    """A letter holds five bits, and a sixth that says whether the signed number goes on.

    From the fourth run on, the number is the difference from the run before the last.
    """
    runs: list[int] = []
    number = bits = 0
    for code in (ord(letter) - 48 for letter in text):
        number, bits = number | (code & 31) << bits, bits + 5
        if not code & 32:
            number -= 1 << bits if code & 16 else 0
            runs.append(number + (runs[-2] if len(runs) > 2 else 0))
            number = bits = 0
    return runs


def _require_size(image: Scan, height: int | None, width: int | None) -> None:
    if len(image.shape) != 2:
        raise ScanfitError("is drawn on a picture, but its image is a volume")
    if height and width and (size := (int(height), int(width))) != image.shape:
        raise ScanfitError(
            f"is drawn on {sides(size)} pixels, but its image shows {sides(image.shape)}; "
            "use the picture that was annotated"
        )
