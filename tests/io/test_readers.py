import struct
from pathlib import Path

import made
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image

from scanfit import ScanfitError
from scanfit.dataset.survey import shrunk
from scanfit.io.annotations.raster import read_raster
from scanfit.io.layouts import find
from scanfit.io.readers import read_image, read_scan
from scanfit.io.scan import Source
from scanfit.pipeline.preprocessing import Preprocessing

PICTURE = made.picture(0, lesion=True, side=48)
WIDE = PICTURE.astype(np.uint16)


def palette(path):
    image = Image.fromarray(255 - PICTURE, "P")
    image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    image.save(path)


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    made.save(path, np.rot90(PICTURE), exif=exif)


def gdcm(path, pixels, photometric, compressor):
    """SimpleITK compresses; the header is then set to what the pixels mean."""
    writer = sitk.ImageFileWriter()
    writer.SetImageIO("GDCMImageIO")
    writer.SetFileName(str(path))
    writer.UseCompressionOn()
    writer.SetCompressor(compressor)
    writer.Execute(sitk.GetImageFromArray(pixels))
    header = pydicom.dcmread(path)
    assert header.file_meta.TransferSyntaxUID.is_compressed
    header.PhotometricInterpretation = photometric
    header.save_as(path)


FORMS = {
    "16.png": lambda p: made.save(p, WIDE * 257),
    "12in16.png": lambda p: made.save(p, WIDE * 16),
    "palette.png": palette,
    "rgb.PNG": lambda p: made.save(p, np.dstack([PICTURE] * 3)),
    "rgba.png": lambda p: made.save(p, np.dstack([PICTURE] * 3 + [PICTURE * 0 + 255])),
    "rgb12in16.png": lambda p: sitk.WriteImage(
        sitk.GetImageFromArray(np.dstack([WIDE * 16] * 3), isVector=True), p
    ),
    "big-endian.tif": lambda p: Image.frombytes(
        "I;16B", (48, 48), (WIDE * 200).astype(">u2").tobytes()
    ).save(p),
    "float.tif": lambda p: made.save(p, PICTURE.astype(np.float32) / 255),
    "exif.png": rotated,
    "plain.dcm": lambda p: made.dicom(p, WIDE * 16, bits=12),
    "no-suffix": lambda p: made.dicom(p, PICTURE),
    "inverted.dcm": lambda p: made.dicom(
        p, 4095 - WIDE * 16, "MONOCHROME1", 12, PresentationLUTShape="INVERSE"
    ),
    "signed.dcm": lambda p: made.dicom(p, PICTURE.astype(np.int16) * 4 - 500),
    "slope.dcm": lambda p: made.dicom(p, 255 - WIDE, RescaleSlope=-2, RescaleIntercept=600),
    "rle.dcm": lambda p: made.dicom(p, WIDE, compress=pydicom.uid.RLELossless),
    "colour.dcm": lambda p: made.dicom(p, np.dstack([PICTURE] * 3), "RGB"),
    "lossless.dcm": lambda p: gdcm(p, WIDE * 16, "MONOCHROME2", "JPEG"),
    "lossless-inverted.dcm": lambda p: gdcm(p, 65535 - WIDE * 16, "MONOCHROME1", "JPEG"),
    "j2k-inverted.dcm": lambda p: gdcm(p, 65535 - WIDE * 16, "MONOCHROME1", "JPEG2000"),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("limit", [224, 32])
def test_one_picture_in_any_form_is_the_same_to_the_network(tmp_path, name, limit):
    steps = Preprocessing(2, 1, limit, "stretch", shape=(32, 32))
    FORMS[name](tmp_path / name)
    files = (made.save(tmp_path / "clean.png", PICTURE), tmp_path / name)
    clean, other = (steps(shrunk(made.read(file), limit), "").astype(int) for file in files)
    assert np.abs(clean - other).max() <= 1
    assert (clean != other).mean() < 0.05


def test_jpeg_is_turned_as_a_viewer_shows_it(tmp_path):
    rotated(tmp_path / "a.jpg")
    assert np.corrcoef(made.read(tmp_path / "a.jpg").pixels.ravel(), PICTURE.ravel())[0, 1] > 0.9


def test_ct_values_come_out_in_hounsfield_units(tmp_path):
    file = made.dicom(
        tmp_path / "a.dcm", WIDE, Modality="CT", RescaleSlope=2, RescaleIntercept=-1024
    )
    np.testing.assert_array_equal(made.read(file).pixels[0], WIDE * 2.0 - 1024)


SLICES = np.random.default_rng(0).integers(0, 1000, (6, 8, 10)).astype(np.uint16)
TILT = (np.cos(0.3), np.sin(0.3), 0, -np.sin(0.3), np.cos(0.3), 0)


@pytest.mark.parametrize("orientation", [(1, 0, 0, 0, 1, 0), (0, 1, 0, 0, 0, -1), TILT])
def test_series_equals_what_itk_reads(tmp_path, orientation):
    made.series(tmp_path, SLICES, orientation)
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path))
    expected = sitk.DICOMOrient(sitk.ReadImage(files), "RAS")
    (case,) = find([tmp_path], labelled=False).cases
    scan = read_image(case.image)
    np.testing.assert_array_equal(scan.pixels[0], sitk.GetArrayFromImage(expected).T)
    assert scan.spacing == pytest.approx(expected.GetSpacing(), abs=1e-4)


def test_two_series_and_a_scout_make_two_volumes(tmp_path):
    made.series(tmp_path, SLICES)
    made.series(tmp_path, SLICES[:4], prefix="t")
    made.dicom(tmp_path / "scout", SLICES[0], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    cases = find([tmp_path], labelled=False).cases
    assert [read_image(case.image).shape[2] for case in cases] == [6, 4]


def test_missing_slice_is_named(tmp_path):
    (case,) = find([made.series(tmp_path, SLICES, skip=3)], labelled=False).cases
    with pytest.raises(ScanfitError, match=r"slice is missing between .*s\d and .*s\d.* 4 mm"):
        read_image(case.image)


def test_frames_of_one_file_make_a_volume(tmp_path):
    scan = made.read(made.dicom(tmp_path / "a.dcm", SLICES, SliceThickness=3))
    np.testing.assert_array_equal(scan.pixels[0], SLICES.T[::-1, ::-1])
    assert scan.spacing == (1, 1, 3)


def test_channels_come_from_a_fourth_axis_or_from_numbered_files(tmp_path):
    voxels = np.random.default_rng(0).random((4, 5, 6, 2), dtype=np.float32)
    for name in ("a_0000", "a_0001", "b_0000", "b_0001"):
        made.nifti(tmp_path / "apart" / f"{name}.nii.gz", voxels[..., int(name[-1])])
    case, _ = find([tmp_path / "apart"], labelled=False).cases
    for scan in (read_image(case.image), made.read(made.nifti(tmp_path / "a.nii", voxels))):
        np.testing.assert_array_equal(scan.pixels, np.moveaxis(voxels, -1, 0))


def test_mask_may_be_float_and_off_by_a_rounding_error(tmp_path):
    image, mask = made.volume(0)
    scan, affine = made.read(made.nifti(tmp_path / "a.nii", image)), np.eye(4)
    affine[0, 3] = 0.0003
    file = made.nifti(tmp_path / "m.nii", mask.astype(np.float32), affine)
    np.testing.assert_array_equal(read_raster(Source.file(file), scan).values, mask)
    affine[0, 3] = 7
    with pytest.raises(ScanfitError, match=r"origin \(7, 0, 0\).*origin \(0, 0, 0\)"):
        read_raster(Source.file(made.nifti(file, mask, affine)), scan)


def test_huge_header_is_refused_before_allocating(tmp_path):
    file = made.nifti(tmp_path / "a.nii", made.volume(0)[0])
    raw = file.read_bytes()
    file.write_bytes(raw[:42] + struct.pack("<3h", 30000, 30000, 30000) + raw[48:])
    with pytest.raises(ScanfitError, match="30000×30000×30000 voxels, and the limit"):
        made.read(file)


PYDICOM = Path(pydicom.__file__).parent / "data" / "test_files"
NIBABEL = Path(nibabel.__file__).parent / "tests" / "data"
#: Cut short, malformed on purpose, or in a form that only one of the two libraries reads.
ODD = ("truncated", "badVR", "nested_priv", "no_meta", "meta_missing", "embedded-sequence")
#: GDCM mixes up the bytes of these, so it reads a plainer file of the same picture.
TWINS = {
    "SC_rgb_rle_16bit.dcm": "SC_rgb_rle.dcm",
    "SC_rgb_rle_32bit.dcm": "SC_rgb_rle.dcm",
    "rtdose_expb.dcm": "rtdose.dcm",
}
#: GDCM gives these as 8-bit pictures.
RESCALED = (*list(TWINS)[:2], "examples_palette.dcm", "liver_1frame.dcm", "liver_expb_1frame.dcm")


def with_pixels(folder):
    headers = {
        f: pydicom.dcmread(f, force=True)
        for f in folder.glob("*.dcm")
        if not any(word in f.name for word in ODD)
    }
    return sorted(file.name for file, header in headers.items() if "PixelData" in header)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", with_pixels(PYDICOM))
def test_pydicom_samples_agree_with_gdcm(name):
    derived = name.startswith(("rtdose", "liver"))  # They are refused as scans.
    ours = read_scan(Source.file(PYDICOM / name), labels=derived).pixels.astype(float)
    try:
        file = PYDICOM / TWINS.get(name, name)
        theirs = sitk.GetArrayFromImage(sitk.ReadImage(file, imageIO="GDCMImageIO"))
    except RuntimeError:
        pytest.skip("read, but GDCM has no second opinion")
    if ours.ndim == 3:
        theirs = np.moveaxis(np.atleast_3d(theirs[0]), -1, 0)[: len(ours)]
    else:
        ours, theirs = np.sort(ours, axis=None), np.sort(theirs, axis=None)
    if name in RESCALED:
        ours, theirs = ours / ours.max(), theirs / theirs.max()
    assert np.abs(ours - theirs).mean() <= 0.01 * np.ptp(ours)


@pytest.mark.parametrize(
    "name",
    [
        "anatomical.nii",
        "example4d.nii.gz",
        "functional.nii",
        "standard.nii.gz",
        "reoriented_anat_moved.nii",
    ],
)
def test_nibabel_samples_agree_with_itk(name):
    image = sitk.ReadImage(NIBABEL / name)
    first = image[:, :, :, 0] if image.GetDimension() == 4 else image
    expected = sitk.GetArrayFromImage(sitk.DICOMOrient(first, "RAS")).T
    np.testing.assert_allclose(made.read(NIBABEL / name).pixels[0], expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["plain.dcm", "rle.dcm", "lossless.dcm", "j2k-inverted.dcm"])
def test_truncated_dicom_is_refused(tmp_path, name):
    FORMS[name](file := tmp_path / name)
    file.write_bytes(file.read_bytes()[:-800])
    with pytest.raises(ScanfitError, match=name):
        made.read(file)
