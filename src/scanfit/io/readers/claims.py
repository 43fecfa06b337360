"""A header's claim against its file's size. Decoders take the memory before they read."""

import math
import re
from pathlib import Path
from typing import Any

from scanfit.errors import ScanfitError
from scanfit.io.readers import ITK, NIFTI, companion
from scanfit.io.scan import check_size, sides

#: The most bytes that one byte of gzip or zlib unpacks to. Run lengths reach less.
_DEFLATE = 1032
_CAUSE = "It is cut short or damaged"
_ELSEWHERE = re.compile(rb"^(ElementDataFile *= *+(?!LOCAL)|data ?file:)", re.I | re.M)
_DETACHED = (".hdr", ".hdr.gz", ".mhd", ".nhdr")


def check_claim(file: str, shape: tuple[int, ...], bytes_each: int) -> None:
    check_size(shape)
    if file.lower().endswith(NIFTI + ITK) and (voxels := _voxel_file(file)):
        _require_room(shape, bytes_each, voxels.stat().st_size)


def _voxel_file(file: str) -> Path | None:
    """None where a header names many files, or names one although its suffix says otherwise."""
    if file.lower().endswith(_DETACHED):
        return companion(file)
    with Path(file).open("rb") as stream:
        return None if _ELSEWHERE.search(stream.read(1 << 16)) else Path(file)


def check_frames(header: Any, count: int) -> None:
    """Compressed DICOM has a fragment or more for each frame. pydicom checks the uncompressed."""
    from pydicom.encaps import parse_fragments
    from pydicom.uid import RLELossless

    check_size(shape := (header.Columns, header.Rows, count))
    syntax = header.file_meta.TransferSyntaxUID
    if syntax.is_transfer_syntax and syntax.is_compressed and "PixelData" in header:
        if (found := parse_fragments(header.PixelData)[0] - 1) < count:  # less the offset table
            raise ScanfitError(f"its header claims {count} frames, and it holds {found}. {_CAUSE}")
        if syntax == RLELossless:
            _require_room(shape, header.BitsAllocated / 8, len(header.PixelData))


def _require_room(shape: tuple[int, ...], bytes_each: float, size: int) -> None:
    if math.prod(map(int, shape)) * bytes_each > _DEFLATE * size:
        claim = sides(shape[:-1] if shape[-1] == 1 else shape)
        raise ScanfitError(
            f"its header claims {claim} voxels, which {size:,} bytes can't hold. {_CAUSE}"
        )
