"""DICOM files and series: pydicom reads headers and plain pixels, SimpleITK's GDCM the rest."""

from dataclasses import replace
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut

from scanfit.errors import ScanfitError
from scanfit.io.geometry import LPS_TO_RAS, oriented
from scanfit.io.scan import Scan, check_size

_AXIAL = (1, 0, 0, 0, 1, 0)


def read_dicom(file: str) -> Scan:
    """One frame makes a 2D scan and several make a volume."""
    header, frames = _frames(file)
    if len(frames) == 1:
        spacing = _lookup(header, "PixelSpacing") or header.get("ImagerPixelSpacing")
        scan = Scan(frames[0], (float(spacing[0]), float(spacing[1])) if spacing else None)
        return _described(scan, header)
    positions = [_lookup(header, "ImagePositionPatient", frame) for frame in range(len(frames))]
    if not all(positions) or positions[0] == positions[-1]:
        step = _lookup(header, "SpacingBetweenSlices") or _lookup(header, "SliceThickness") or 1
        positions = list(np.outer(np.arange(len(frames)), _axes(header)[2] * float(step)))
    names = [f"frame {number + 1}" for number in range(len(frames))]
    return _volume(header, list(frames), np.array(positions, dtype=float), names)


def read_series(files: tuple[str, ...]) -> Scan:
    first = pydicom.dcmread(files[0], stop_before_pixels=True, force=True)
    check_size((first.Columns, first.Rows, len(files)))
    slices, positions = [], []
    for file in files:
        try:
            header, frames = _frames(file)
        except Exception as error:
            raise ScanfitError(f"{file}: {' '.join(str(error).split())}") from error
        slices.append(frames[0])
        positions.append(header.ImagePositionPatient)
    return _volume(first, slices, np.array(positions, dtype=float), list(files))


def _volume(header: Any, slices: list[np.ndarray], positions: np.ndarray, names: list[str]) -> Scan:
    along_row, along_column, normal = _axes(header)
    order = np.argsort(positions @ normal, kind="stable")
    gaps = np.diff((positions @ normal)[order])
    usual = np.quantile(gaps, 0.5, method="lower")
    for index in np.flatnonzero((gaps < 1e-3) | (np.abs(gaps - usual) > 0.4 * usual))[:1]:
        pair = f"{names[order[index]]} and {names[order[index + 1]]}"
        if gaps[index] < 1e-3:
            raise ScanfitError(f"{pair} lie at one position; keep one echo, phase or copy")
        raise ScanfitError(
            f"a slice is missing between {pair}: they are {gaps[index]:.4g} mm apart, "
            f"and the others {usual:.4g} mm"
        )
    row_step, column_step = (float(mm) for mm in _lookup(header, "PixelSpacing") or (1, 1))
    start, end = positions[order[0]], positions[order[-1]]
    affine = np.eye(4)
    affine[:3] = np.column_stack(
        [along_row * column_step, along_column * row_step, (end - start) / len(gaps), start]
    )
    voxels = np.stack([slices[index] for index in order]).transpose(1, 3, 2, 0)
    return _described(oriented(voxels, LPS_TO_RAS @ affine), header)


def _axes(header: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    cosines = np.array(_lookup(header, "ImageOrientationPatient") or _AXIAL, dtype=float)
    return cosines[:3], cosines[3:], np.cross(cosines[:3], cosines[3:])


def _frames(file: str) -> tuple[Any, np.ndarray]:
    """The header, and frames × channels × rows × columns in real units, bright where dense."""
    header: Any = pydicom.dcmread(file, force=True)
    if "Rows" not in header:
        raise ScanfitError("is not an image in a format that scanfit reads")
    header.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    count = int(header.get("NumberOfFrames") or 1)
    check_size((header.Columns, header.Rows, count))
    try:
        values = _real_values(header, header.pixel_array)
    except RuntimeError:  # pydicom's decoders lack JPEG Lossless, JPEG-LS and 12-bit JPEG
        import SimpleITK as sitk

        # GDCM applies the palette, the slope and the inversion itself.
        values = sitk.GetArrayFromImage(sitk.ReadImage(file, imageIO="GDCMImageIO"))
    return header, np.moveaxis(values.reshape(count, header.Rows, header.Columns, -1), -1, 1)


def _real_values(header: Any, stored: np.ndarray) -> np.ndarray:
    photometric = header.get("PhotometricInterpretation")
    if photometric == "PALETTE COLOR":
        return apply_color_lut(stored, header)[..., :3]
    if header.get("SamplesPerPixel", 1) > 1:
        return stored
    if photometric == "MONOCHROME1":
        stored = (-1 if header.PixelRepresentation else 2**header.BitsStored - 1) - stored
    if header.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, header)
    frames = stored.reshape(-1, header.Rows, header.Columns)
    slope, intercept = (
        np.array([_lookup(header, key, frame) or default for frame in range(len(frames))], "f4")
        for key, default in (("RescaleSlope", 1), ("RescaleIntercept", 0))
    )
    if (slope == 1).all() and not intercept.any():
        return stored
    return frames.astype(np.float32) * slope[:, None, None] + intercept[:, None, None]


def _lookup(header: Any, keyword: str, frame: int = 0) -> Any:
    """An attribute of one frame, which enhanced DICOM keeps in functional groups."""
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
