"""A DICOM file's stored values: pydicom decodes what it can, and SimpleITK's GDCM the rest."""

import io
import struct
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.filereader import read_dataset
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from scanfit.io.readers.claims import check_frames

#: Samples, photometric interpretation, frames, rows, columns, bits, and the sign.
_FORM = [Tag(0x0028, n) for n in (0x2, 0x4, 0x8, 0x10, 0x11, 0x100, 0x101, 0x102, 0x103)]
_PLAIN = ImplicitVRLittleEndian, ExplicitVRLittleEndian
_LAST_NEEDED = 0x00283000  # The modality LUT.
_GROUP_LENGTH = b"DICM\x02\0\0\0UL\x04\0"
_PIXEL_DATA = b"\xe0\x7f\x10\0"


def stored_pixels(header: Any, file: str) -> np.ndarray:
    """Frames × rows × columns × samples."""
    header.file_meta.setdefault("TransferSyntaxUID", ImplicitVRLittleEndian)
    count = int(header.get("NumberOfFrames") or 1)
    check_frames(header, count)
    try:
        values = header.pixel_array
    except RuntimeError:  # pydicom's decoders lack JPEG Lossless, JPEG-LS and 12-bit JPEG.
        values = _by_gdcm(header, file)
    return values.reshape(count, header.Rows, header.Columns, -1)


def _by_gdcm(header: Any, file: str) -> np.ndarray:
    """GDCM would invert grey values before it rescales them, so it gets the pixels alone."""
    import SimpleITK as sitk

    with tempfile.TemporaryDirectory() as folder:
        if str(header.get("PhotometricInterpretation")).startswith("MONOCHROME"):
            bare = pydicom.Dataset()
            bare.file_meta = header.file_meta
            for key in ("SOPClassUID", *_FORM, "PixelData"):
                if key in header:
                    bare.add(header[key])
            del bare.PhotometricInterpretation
            bare.PhotometricInterpretation, bare.preamble = "MONOCHROME2", bytes(128)
            bare.save_as(file := str(Path(folder, "pixels.dcm")))
        return sitk.GetArrayFromImage(sitk.ReadImage(file, imageIO="GDCMImageIO"))


def plain_slice(file: str, first: Any, like: np.ndarray) -> tuple[Any, np.ndarray] | None:
    """The start of the header and the pixels, for an uncompressed grey slice like the `first`.

    Parsing is most of the time that a series takes. So the header is read only as far as it is
    needed, and the pixels are taken from the end of the file. Any other file gives None.
    """
    syntax = first.file_meta.TransferSyntaxUID
    grey = like.shape[-1] == 1 and first.get("PhotometricInterpretation") != "PALETTE COLOR"
    if syntax not in _PLAIN or not grey or first.BitsAllocated != 8 * like.itemsize:
        return None
    data = Path(file).read_bytes()
    start, tag = len(data) - like.nbytes, 8 if syntax.is_implicit_VR else 12
    if start < 144 + tag or data[128:140] != _GROUP_LENGTH:
        return None
    body = 144 + struct.unpack_from("<I", data, 140)[0]
    if (
        not data.startswith(_PIXEL_DATA, start - tag)
        or struct.unpack_from("<I", data, start - 4)[0] != like.nbytes
        or not any(syntax.encode() + end in data[:body] for end in (b"\0", b"\x02\0"))
    ):
        return None
    header: Any = read_dataset(
        io.BytesIO(data[body : start - tag]),
        syntax.is_implicit_VR,
        True,
        stop_when=lambda tag, *_: int(tag) > _LAST_NEEDED,
    )
    if "ImagePositionPatient" not in header or "ModalityLUTSequence" in header:
        return None
    if any(_value(header, tag) != _value(first, tag) for tag in _FORM):
        return None
    unused = first.BitsAllocated - first.BitsStored
    return header, np.frombuffer(data, like.dtype, offset=start).reshape(
        like.shape
    ) << unused >> unused


def _value(header: Any, tag: Any) -> Any:
    """Two raw bytes are an unsigned number, which is quicker to take than to have converted."""
    element = header.get_item(tag)
    if element is not None and isinstance(element.value, bytes):
        plain = tag not in _FORM[1:3]
        return int.from_bytes(element.value, "little") if plain else header[tag].value
    return element and element.value
