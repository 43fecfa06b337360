"""DICOM's RTSTRUCT and SEG: outlines and frames in the patient's space, put on the image's grid."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import iter_pixels

from scanfit.errors import ScanfitError
from scanfit.io.annotations.drawing import NO_AREA, Drawing, Piece, filled
from scanfit.io.annotations.labelmap import LabelMap, Segment, bounding_box, value_sizes
from scanfit.io.geometry import LPS_TO_RAS, describe_grid, oriented
from scanfit.io.readers.dicom import _lookup
from scanfit.io.scan import Grid, Scan, Source, check_size, sides

_BEYOND = "Structures reach beyond their image, and are cut off at its edge."
_BETWEEN = "Contours lie between the slices of their image, and are put on the nearest one."
_FRACTIONAL = "Fractional segments are cut at one half."
#: How far from a slice, in slices, something may lie and still be on it.
_ON_SLICE = 0.25


class _Slices:
    """A drawing in the axis order of the image's file, to which planes are added."""

    def __init__(self, image: Scan) -> None:
        self.image = image
        self.grid = image.grid or image.plane or Grid((*image.shape[::-1], 1), np.eye(4))
        self.from_patient = np.linalg.solve(self.grid.affine, LPS_TO_RAS)[:3]
        self.drawing = Drawing(self.grid.shape)

    def locate(self, indices: np.ndarray) -> tuple[int, float]:
        """The axis across which these points lie in one plane, and the plane's index."""
        spread = np.ptp(indices, axis=0)
        axis = 2 if spread[2] <= 2 * _ON_SLICE and spread[:2].min() > 1e-3 else int(spread.argmin())
        if spread[axis] > 1:
            raise self.elsewhere("is drawn at an angle to the slices of its image")
        return axis, float(indices[:, axis].mean())

    def stored(self, axis: int) -> np.ndarray:
        """The indices of the slices as they were stored, before any resampling to even spacing."""
        uneven = axis == 2 and self.grid.slices is not None
        return np.asarray(self.grid.slices) if uneven else np.arange(self.grid.shape[axis])

    def nearest(self, axis: int, index: float) -> tuple[int, float] | None:
        """The stored slice and its distance in slices, or None beyond the image."""
        stored = self.stored(axis)
        at = int(np.abs(stored - index).argmin())
        distance = abs(stored[at] - index) / (np.gradient(stored)[at] if len(stored) > 1 else 1)
        if distance > 0.5 and not stored[0] <= index <= stored[-1]:
            self.drawing.notes.append(_BEYOND)
            return None
        return at, distance

    def add(self, segment: Segment, axis: int, at: int, piece: Piece, value: int = 0) -> None:
        """Fills the slices of the grid to which the stored slice `at` is the nearest."""
        stored = self.stored(axis)
        borders = [0, *np.ceil((stored[1:] + stored[:-1]) / 2).astype(int), self.grid.shape[axis]]
        inside = np.expand_dims(piece[1], axis).repeat(borders[at + 1] - borders[at], axis)
        self.drawing.add(segment, (tuple(np.insert(piece[0], axis, borders[at])), inside), value)

    def sides(self, axis: int) -> tuple[int, ...]:
        return self.grid.shape[:axis] + self.grid.shape[axis + 1 :]

    def elsewhere(self, cause: str) -> ScanfitError:
        return ScanfitError(
            f"{cause}, which has {describe_grid(self.image)}; use the series that it was drawn on"
        )

    def label_map(self) -> LabelMap:
        if self.drawing.empty and _BEYOND in self.drawing.notes:
            raise self.elsewhere("lies outside its image")
        labels = self.drawing.label_map()
        return replace(labels, values=oriented(labels.values[None], self.grid.affine).pixels[0])


def read_rtstruct(source: Source, image: Scan) -> LabelMap:
    """A voxel belongs to a structure if its centre does. A contour inside another is a hole."""
    header: Any = pydicom.dcmread(source.files[0], force=True)
    if not (image.grid or image.plane):
        raise ScanfitError("its image does not say where it lies; use the DICOM series")
    slices = _Slices(image)
    segments = {
        int(roi.ROINumber): _segment(header, roi.get("ROIName"), roi.ROINumber)
        for roi in header.StructureSetROISequence
    }
    for roi in header.ROIContourSequence:
        segment = segments[int(roi.ReferencedROINumber)]
        slices.drawing.add(segment)
        planes: dict[tuple[int, int], list[tuple[float, np.ndarray]]] = defaultdict(list)
        for points in _closed_contours(roi, slices.drawing):
            indices = points @ slices.from_patient[:, :3].T + slices.from_patient[:, 3]
            axis, index = slices.locate(indices)
            outside = (indices.max(0) < -0.5) | (indices.min(0) > np.add(slices.grid.shape, -0.5))
            if np.delete(outside, axis).any():
                slices.drawing.notes.append(_BEYOND)
            if found := slices.nearest(axis, index):
                planes[axis, found[0]].append((index, np.delete(indices, axis, axis=1)))
        for (axis, at), contours in planes.items():
            # Contours that were drawn on finer slices would cancel each other out.
            stored = slices.stored(axis)[at]
            best = min((index for index, _ in contours), key=lambda index: abs(index - stored))
            outlines = {o.tobytes(): o for index, o in contours if abs(index - best) < 0.05}
            slices.drawing.notes += [_BETWEEN] * bool(abs(best - stored) > _ON_SLICE)
            slices.add(segment, axis, at, filled([*outlines.values()], slices.sides(axis)))
    return slices.label_map()


def _closed_contours(roi: Any, drawing: Drawing) -> Iterator[np.ndarray]:
    for contour in roi.get("ContourSequence") or ():
        # pydicom would make an object of each number, which takes ten times as long.
        numbers = contour.get_item("ContourData").value or b""
        points = np.array(numbers.strip(b"\0 ").split(b"\\") if numbers else [], float)
        if contour.ContourGeometricType.startswith("CLOSED") and len(points) >= 9:
            yield points.reshape(-1, 3)
        else:
            drawing.notes.append(NO_AREA)


def read_seg(source: Source, image: Scan) -> LabelMap:
    """Binary, fractional or a label map. Each frame is placed by its own position."""
    header: Any = pydicom.dcmread(source.files[0], force=True)
    check_size((header.Columns, header.Rows))
    slices, kind = _Slices(image), header.SegmentationType
    segments = {
        int(one.SegmentNumber): _segment(header, one.get("SegmentLabel"), one.SegmentNumber)
        for one in header.SegmentSequence
        if one.SegmentNumber
    }
    # Segments are numbered from 1, so a mask's own values survive only as their names.
    are_values = all(re.fullmatch(r"[1-9][0-9]{0,3}", one.name) for one in segments.values())
    for value, segment in segments.items():
        slices.drawing.add(segment, value=int(segment.name) if are_values else value)
    slices.drawing.notes += [_FRACTIONAL] * (kind == "FRACTIONAL")
    for number, frame in enumerate(_frames(header)):
        if not frame.any() or not (placed := _placed(header, number, frame.T, slices)):
            continue
        axis, at, plane = placed
        if kind == "LABELMAP":
            box = bounding_box(plane)
            for value in value_sizes(plane):
                piece = (box[0].start, box[1].start), plane[box] == value
                slices.add(segments[value], axis, at, piece, value)
            continue
        value = int(_lookup(header, "ReferencedSegmentNumber", number) or min(segments))
        half = header.MaximumFractionalValue / 2 if kind == "FRACTIONAL" else 1
        slices.add(segments[value], axis, at, ((0, 0), plane >= half), value)
    return slices.label_map()


def _frames(header: Any) -> Iterator[np.ndarray]:
    """One at a time, as a hundred segments take gigabytes. One-bit frames may begin mid-byte."""
    if header.BitsAllocated > 1 or header.file_meta.TransferSyntaxUID.is_compressed:
        yield from iter_pixels(header)
        return
    packed, size = np.frombuffer(header.PixelData, np.uint8), header.Rows * header.Columns
    for start in range(0, size * int(header.get("NumberOfFrames") or 1), size):
        bits = np.unpackbits(packed[start // 8 : (start + size + 7) // 8], bitorder="little")
        yield bits[start % 8 :][:size].reshape(header.Rows, header.Columns)


def _placed(
    header: Any, number: int, frame: np.ndarray, slices: _Slices
) -> tuple[int, int, np.ndarray] | None:
    """The axis, the stored slice and its pixels, for a frame that is indexed by column and row."""
    keys = "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"
    position, cosines, spacing = (_lookup(header, key, number) for key in keys)
    if not (position and cosines and spacing and (slices.image.grid or slices.image.plane)):
        sources = _lookup(header, "SourceImageSequence", number) or [{}]
        at = int(sources[0].get("ReferencedFrameNumber") or slices.grid.shape[2] == 1) - 1
        if frame.shape != slices.sides(2) or at < 0:
            raise slices.elsewhere(f"its frames of {sides(frame.shape)} don't fit its image")
        return 2, at, frame
    steps = np.reshape(cosines, (2, 3)).astype(float).T * np.array(spacing, float)[::-1]
    steps = slices.from_patient[:, :3] @ steps
    origin = slices.from_patient @ [*map(float, position), 1]
    corners = origin + np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * frame.shape @ steps.T
    axis, index = slices.locate(corners)
    if not (found := slices.nearest(axis, index)):
        return None
    step = float(_lookup(header, "SpacingBetweenSlices", number) or 0)
    own = np.linalg.norm(slices.grid.affine[:3, axis]) * np.diff(slices.stored(axis)).max(initial=0)
    if found[1] > _ON_SLICE or 0 < 1.5 * own < step:
        raise slices.elsewhere("its frames don't lie on the slices of its image")
    from scipy.ndimage import affine_transform

    back = np.linalg.inv(np.delete(steps, axis, axis=0))
    offset, shape = -back @ np.delete(origin, axis), slices.sides(axis)
    if shape != frame.shape or np.abs([*(back - np.eye(2)) @ shape, *offset]).max() > 0.1:
        frame = affine_transform(frame, back, offset, shape, order=0, mode="grid-constant")
        slices.drawing.notes += [_BEYOND] * (not frame.any())
    return axis, found[0], frame


def _segment(header: Any, label: object, number: int) -> Segment:
    """Some planning systems put the patient's name or id into the names of structures."""
    name, person = str(label or ""), header.get("PatientName")
    parts = [person.family_name, person.given_name] if person else []
    parts = parts if all(part.replace("-", "").replace(" ", "").isalpha() for part in parts) else []
    identifier = str(header.get("PatientID") or "")
    for word in (str(person or ""), identifier, *parts):
        if word in parts or not word.isalpha():
            pattern = rf"(?i)[\W_]*(?<![^\W_]){re.escape(word)}(?![^\W_])"
            name = re.sub(pattern, "", name) if len(word) > 2 else name
    return Segment(name.strip(" _-") or f"structure {number}")
