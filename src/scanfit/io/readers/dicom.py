"""DICOM files and series: their place in the patient, and their values in real units."""

from dataclasses import replace
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
from pydicom.tag import Tag

from scanfit.errors import ScanfitError
from scanfit.io.geometry import LPS_TO_RAS, directions, oriented
from scanfit.io.readers.dicom_pixels import plain_slice, stored_pixels
from scanfit.io.readers.slices import check_gaps, evenly_spaced
from scanfit.io.scan import Grid, Scan, check_size

_AXIAL = (1, 0, 0, 0, 1, 0)
_SHARED, _PER_FRAME = Tag(0x52009229), Tag(0x52009230)
#: These have pixels, but are made from a scan.
_NOT_SCANS = {"RTDOSE": "RT Dose", "SEG": "Segmentation"}


def read_dicom(file: str, *, labels: bool = False) -> Scan:
    """One frame makes a 2D scan and several make a volume."""
    header, stored = _read(file, labels)
    frames = _values([(header, stored)], labels)
    if len(frames) == 1:
        return _described(_single(header, frames[0]), header)
    numbers = range(len(frames))
    positions = [_lookup(header, "ImagePositionPatient", frame) for frame in numbers]
    if not all(positions) or positions[0] == positions[-1]:
        step = _lookup(header, "SpacingBetweenSlices") or _lookup(header, "SliceThickness") or 1
        positions = list(np.outer(numbers, _axes(header)[2] * float(step)))
    thicknesses = [_lookup(header, "SliceThickness", frame) for frame in numbers]
    names = [f"frame {number + 1}" for number in numbers]
    return _volume(header, frames, positions, thicknesses, names, labels)


def read_series(files: tuple[str, ...], *, labels: bool = False) -> Scan:
    read: list[tuple[Any, np.ndarray]] = []
    for file in files:
        try:
            read.append((read and plain_slice(file, *read[0])) or _read(file, labels))
        except Exception as error:
            raise ScanfitError(f"{file}: {' '.join(str(error).split())}") from error
        if len(read) == 1:
            check_size((read[0][0].Columns, read[0][0].Rows, len(files)))
    positions = [_lookup(header, "ImagePositionPatient") for header, _ in read]
    if not all(positions) or any(len(stored) > 1 for _, stored in read):
        raise ScanfitError("its files are not single slices with a position, so they are no series")
    thicknesses = [_lookup(header, "SliceThickness") for header, _ in read]
    return _volume(read[0][0], _values(read, labels), positions, thicknesses, list(files), labels)


def _read(file: str, labels: bool) -> tuple[Any, np.ndarray]:
    header: Any = pydicom.dcmread(file, force=True)
    modality = str(header.get("Modality") or "")
    kind = str(getattr(header.get("SOPClassUID"), "name", "")).partition(" Storage")[0]
    if "Rows" not in header and (not kind or "Image" in kind):
        raise ScanfitError("is not an image in a format that scanfit reads")
    if "Rows" not in header or (not labels and modality in _NOT_SCANS):
        kind = _NOT_SCANS.get(modality, kind)
        raise ScanfitError(f"is a DICOM {modality or 'object'} ({kind}), not a scan")
    return header, stored_pixels(header, file)


def _single(header: Any, pixels: np.ndarray) -> Scan:
    spacing = _lookup(header, "PixelSpacing") or header.get("ImagerPixelSpacing")
    scan = Scan(pixels, (float(spacing[0]), float(spacing[1])) if spacing else None)
    if not np.any(_lookup(header, "ImageOrientationPatient") or 0) or not _axes(header)[2].any():
        sides = "".join(side[:1] for side in header.get("PatientOrientation") or ())
        known = len(sides) == 2 and set(sides) <= set("LRAPHF")
        return replace(scan, directions=sides if known else "")
    position = _lookup(header, "ImagePositionPatient")
    affine = _affine(header, _axes(header)[2], np.array(position or (0, 0, 0), dtype=float))
    plane = Grid((*scan.shape[::-1], 1), affine) if position and spacing else None
    return replace(scan, plane=plane, directions=directions(affine[:3, :2].T))


def _volume(
    header: Any,
    slices: list[np.ndarray],
    positions: list[Any],
    thicknesses: list[Any],
    names: list[str],
    labels: bool,
) -> Scan:
    places = np.array([[float(mm) for mm in position] for position in positions])
    heights = places @ _axes(header)[2]
    order = np.argsort(heights, kind="stable")
    thick = np.array([float(mm or 0) for mm in thicknesses])
    check_gaps(heights[order], thick[order], [names[index] for index in order])
    voxels, stored_at = evenly_spaced([slices[n] for n in order], heights[order], labels=labels)
    start, end = places[order[0]], places[order[-1]]
    affine = _affine(header, (end - start) / (len(voxels) - 1), start)
    scan = oriented(voxels.transpose(1, 3, 2, 0), affine)
    assert scan.grid is not None
    return _described(replace(scan, grid=replace(scan.grid, slices=stored_at)), header)


def _affine(header: Any, step: np.ndarray, start: np.ndarray) -> np.ndarray:
    """With a tilted gantry, the `step` between slices is not at right angles to them."""
    along_row, along_column, _ = _axes(header)
    spacing = _lookup(header, "PixelSpacing") or (1, 1)
    row_step, column_step = (float(mm) or 1 for mm in spacing)
    affine = np.eye(4)
    affine[:3] = np.column_stack([along_row * column_step, along_column * row_step, step, start])
    return LPS_TO_RAS @ affine


def _axes(header: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    cosines = np.array(_lookup(header, "ImageOrientationPatient") or _AXIAL, dtype=float)
    return cosines[:3], cosines[3:], np.cross(cosines[:3], cosines[3:])


def _values(read: list[tuple[Any, np.ndarray]], labels: bool) -> list[np.ndarray]:
    """Each frame as channels × rows × columns in real units, bright where dense.

    MONOCHROME1 is inverted last, and about one value for all frames. A mask often has a copy of
    its image's header, so it is not inverted, and is rescaled only if its background becomes 0.
    """
    frames = [
        (header, *_real(header, frame, number))
        for header, stored in read
        for number, frame in enumerate(stored)
    ]
    values = [real for _, real, _ in frames]
    if labels and min(frame.min() for frame in values) != 0 and values[0].shape[-1] == 1:
        values = [frame for _, stored in read for frame in stored]
    elif not labels and (ends := [end for _, _, end in frames if end is not None]):
        top = max(ends)
        values = [real if end is None else top - real for _, real, end in frames]
    return [frame.transpose(2, 0, 1) for frame in values]


def _real(header: Any, stored: np.ndarray, frame: int) -> tuple[np.ndarray, float | None]:
    """A frame's values and, for MONOCHROME1, the sum of the two ends of their range."""
    photometric = header.get("PhotometricInterpretation")
    if stored.shape[-1] > 1:
        return stored, None
    if photometric == "PALETTE COLOR":
        return apply_color_lut(stored[..., 0], header)[..., :3], None
    inverted = photometric == "MONOCHROME1"
    if table := header.get("ModalityLUTSequence"):
        ends = 2 ** table[0].LUTDescriptor[2] - 1
        return apply_modality_lut(stored, header), ends if inverted else None
    ends = inverted and (-1 if header.PixelRepresentation else 2**header.BitsStored - 1)
    slope = float(_lookup(header, "RescaleSlope", frame) or 1)
    intercept = float(_lookup(header, "RescaleIntercept", frame) or 0)
    if slope != 1 or intercept:
        stored, ends = stored.astype(np.float32) * slope + intercept, ends * slope + 2 * intercept
    return stored, ends if inverted else None


def _lookup(header: Any, keyword: str, frame: int = 0) -> Any:
    """An attribute of one frame, which enhanced DICOM keeps in functional groups."""
    if _PER_FRAME not in header and _SHARED not in header:
        return header.get(keyword)
    own = header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for groups in (*own, *header.get("SharedFunctionalGroupsSequence", [])):
        for group in groups:
            if group.VR == "SQ" and group.value and keyword in group.value[0]:
                return group.value[0].get(keyword)
    return header.get(keyword)


def _described(scan: Scan, header: Any) -> Scan:
    keys = "Modality", "PatientID", "StudyInstanceUID", "ViewPosition"
    modality, patient, study, view = (str(header.get(key) or "").strip() for key in keys)
    return replace(scan, modality=modality.lower(), patient=patient, study=study, view=view)
