"""A small file with a huge header is refused before any decoder takes the memory for it."""

import gzip

import made
import nibabel
import numpy as np
import pydicom
import pytest
from pydicom.data import get_testdata_file

from scanfit import ScanfitError


def nifti(shape=(1024, 1024, 1023)):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_offset(352)
    return header.binaryblock + bytes(104)


FILES = {
    "a.nii": nifti(),
    "a.nii.gz": gzip.compress(nifti()),
    "a.nrrd": b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 1024 1024 1023\nencoding: raw\n\n123",
    "a.mha": b"NDims = 3\nDimSize = 1024 1024 1023\nElementType = MET_SHORT\n"
    b"ElementDataFile = LOCAL\n123",
}


@pytest.mark.parametrize("name", FILES)
def test_a_volume_that_cant_hold_its_claim(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name])
    with pytest.raises(
        ScanfitError, match=f"1024×1024×1023 voxels, which {len(FILES[name])} bytes"
    ):
        made.read(tmp_path / name)


@pytest.mark.parametrize(("side", "frames"), [(1024, 1023), (32000, 1)])
def test_compressed_dicom_that_cant_hold_its_claim(side, frames, tmp_path):
    file = pydicom.dcmread(get_testdata_file("MR_small_RLE.dcm", download=False))
    file.Rows, file.Columns, file.NumberOfFrames = side, side, frames
    file.save_as(tmp_path / "a.dcm")
    with pytest.raises(ScanfitError, match=r"header claims .* cut short"):
        made.read(tmp_path / "a.dcm")


def test_a_short_file_says_so_and_an_almost_empty_one_is_read(tmp_path):
    (tmp_path / "short.nii").write_bytes(nifti((10, 10, 10)))
    with pytest.raises(ScanfitError, match="Expected 4000 bytes, got 100"):
        made.read(tmp_path / "short.nii")
    mask = np.zeros((256, 256, 128), np.uint8)
    mask[0, 0, 0] = 1
    packed = gzip.compress(nibabel.Nifti1Image(mask, np.eye(4)).to_bytes(), 9)
    (tmp_path / "mask.nii.gz").write_bytes(packed)
    assert len(packed) < mask.size / 1000 and made.read(tmp_path / "mask.nii.gz").pixels.sum() == 1


def test_a_header_may_name_another_file_for_its_voxels(tmp_path):
    (np.arange(64**3, dtype=np.uint16) % 7).tofile(tmp_path / "a.raw")
    header = (
        FILES["a.mha"].replace(b"1024 1024 1023", b"64 64 64").replace(b"LOCAL\n123", b"a.raw\n")
    )
    (tmp_path / "a.mha").write_bytes(header)
    assert made.read(tmp_path / "a.mha").shape == (64, 64, 64)
