"""Images with gaps, odd geometry or odd containers."""

import json
import struct
import zlib

import made
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

from scanfit import ScanfitError
from scanfit.io.annotations.raster import read_raster
from scanfit.io.readers import read_image, stored_in
from scanfit.io.scan import Source
from scanfit.io.writers import mask_path, output_names, write_mask

VOXELS = np.random.default_rng(0).integers(1, 1000, (6, 8, 10)).astype(np.uint16)


def predicted(folder, source, scan, mask):
    path = mask_path(folder / "out", *output_names([source]), source, mask.ndim)
    write_mask(path, mask.astype(np.uint8), source, scan)
    return path


def test_nan_is_background_but_not_a_whole_image(tmp_path):
    voxels = np.where(VOXELS > 300, VOXELS - 900.0, np.nan)
    scan = made.read(made.nifti(tmp_path / "a.nii", voxels))
    np.testing.assert_array_equal(scan.pixels[0], np.nan_to_num(voxels, nan=np.nanmin(voxels)))
    for bad, cause in ((voxels * np.nan, "only NaN"), (voxels * 0, "every pixel")):
        with pytest.raises(ScanfitError, match=cause):
            made.read(made.nifti(tmp_path / "b.nii", bad))


@pytest.mark.parametrize(
    ("kind", "name"),
    [(nibabel.AnalyzeImage, "a.hdr"), (nibabel.Nifti1Pair, "a.hdr"), (nibabel.MGHImage, "a.mgz")],
)
def test_pairs_and_mgz_are_read_and_give_nifti_masks(tmp_path, kind, name):
    nibabel.save(kind(VOXELS.astype(np.int16), np.diag([-2, 3, 4, 1])), file := tmp_path / name)
    scan = read_image(source := Source.file(file))
    np.testing.assert_array_equal(scan.pixels[0], VOXELS[::-1])
    assert sorted(stored_in(source)) == sorted(map(str, tmp_path.iterdir()))
    mask = nibabel.load(path := predicted(tmp_path, source, scan, scan.pixels[0] > 500))
    assert path.name == "a.nii.gz"
    np.testing.assert_array_equal(mask.dataobj, VOXELS > 500)
    np.testing.assert_allclose(mask.affine, nibabel.load(file).affine)


@pytest.mark.parametrize(
    ("stored", "shape"),
    [
        ((8, 9), (1, 8, 9)),
        ((8, 9, 3), (3, 8, 9)),
        ((3, 8, 9), (3, 8, 9)),
        ((7, 8, 9), (1, 7, 8, 9)),
        ((7, 8, 9, 2), (2, 7, 8, 9)),
        ((2, 7, 8, 9), (2, 7, 8, 9)),
    ],
)
def test_an_array_file_has_its_channels_at_either_end(tmp_path, stored, shape):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random(stored))
    assert made.read(tmp_path / "a.npy").pixels.shape == shape


def test_an_array_file_is_not_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}, {}]]))
    with pytest.raises(ScanfitError, match="objects"):
        made.read(tmp_path / "a.npy")


@pytest.mark.parametrize("first", [True, False])
def test_a_thumbnail_page_is_left_out(tmp_path, first):
    pages = [VOXELS[0], VOXELS[0, ::2, ::2].astype(np.uint8)]
    one, other = map(Image.fromarray, pages[::-1] if first else pages)
    one.save(tmp_path / "a.tif", save_all=True, append_images=[other])
    np.testing.assert_array_equal(made.read(tmp_path / "a.tif").pixels, VOXELS[:1])


def test_deep_grey_with_alpha_is_grey(tmp_path):
    both = np.dstack([VOXELS[0], VOXELS[0] * 0 + 65535])
    tifffile.imwrite(tmp_path / "a.tif", both, photometric="minisblack", extrasamples=[2])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in both)
    chunks = b"IHDR" + struct.pack(">2I5B", 10, 8, 16, 4, 0, 0, 0), b"IDAT" + zlib.compress(rows)
    (tmp_path / "a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + b"".join(
            struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
            for chunk in (*chunks, b"IEND")
        )
    )
    for name in ("a.tif", "a.png"):
        np.testing.assert_array_equal(made.read(tmp_path / name).pixels, VOXELS[:1])


def imagej(file, voxels, axes="ZYX"):
    metadata = {"axes": axes, "spacing": 3000, "unit": "um"}
    tifffile.imwrite(file, voxels, imagej=True, resolution=(1 / 800, 1 / 500), metadata=metadata)


def ome(file, voxels, axes="ZYX"):
    sizes = {"PhysicalSizeX": 800, "PhysicalSizeY": 500, "PhysicalSizeZ": 3}
    metadata = sizes | {"axes": axes, "PhysicalSizeZUnit": "mm"}
    tifffile.imwrite(file, voxels, ome=True, metadata=metadata)


def nnunet(file, voxels):
    tifffile.imwrite(file, voxels)
    file.with_name("a.json").write_text(json.dumps({"spacing": [3, 0.5, 0.8]}))


@pytest.mark.parametrize("write", [imagej, ome, nnunet])
def test_a_tiff_stack_has_its_spacing_and_so_has_its_mask(tmp_path, write):
    write(file := tmp_path / "a_0000.tif", VOXELS)
    scan = read_image(source := Source.file(file))
    np.testing.assert_array_equal(scan.pixels[0], np.moveaxis(VOXELS, 0, -1))
    assert len(stored_in(source)) == 1 + (write is nnunet)
    path = predicted(tmp_path, source, scan, scan.pixels[0] > 500)
    assert scan.spacing == made.read(path).spacing == pytest.approx((0.5, 0.8, 3))
    mask = sitk.ReadImage(path)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(mask), VOXELS > 500)
    assert mask.GetSpacing() == sitk.ReadImage(file).GetSpacing()


@pytest.mark.parametrize(("write", "axes"), [(imagej, "ZCYX"), (ome, "CZYX")])
def test_a_tiff_stack_with_channels(tmp_path, write, axes):
    channels = np.stack([VOXELS, VOXELS // 2])
    write(tmp_path / "a.tif", np.moveaxis(channels, 0, axes.index("C")), axes)
    scan = made.read(tmp_path / "a.tif")
    np.testing.assert_array_equal(scan.pixels, np.moveaxis(channels, 1, -1))


def series(folder, slices, heights, orientation=(1, 0, 0, 0, 1, 0), each=lambda n: {}, **tags):
    tags |= {"ImageOrientationPatient": list(orientation), "PixelSpacing": [1, 1]}
    files = [
        made.dicom(folder / f"{n}.dcm", x, ImagePositionPatient=[3, 4, z], **tags, **each(n))
        for n, (x, z) in enumerate(zip(slices, heights, strict=True))
    ]
    return Source(str(folder), tuple(map(str, files)), series=True)


@pytest.mark.parametrize(
    "heights", [[0, 1, 2, 3, 6, 9, 12], [0, 5, 10, 15, 17, 19, 21], [0, 2, 4, 6, 8, 11, 14, 17, 20]]
)
def test_changing_slice_spacing_is_resampled(tmp_path, heights):
    source = series(tmp_path, [VOXELS[0] + 100 * z for z in heights], heights)
    scan = read_image(source)
    true = np.arange(scan.shape[2]) * scan.spacing[2]
    assert true[-1] == pytest.approx(heights[-1], abs=1e-3)
    np.testing.assert_allclose(scan.pixels[0, -1, -1], VOXELS[0, 0, 0] + 100 * true, atol=1)
    # ITK keeps the slices, and so does a mask that was drawn on its reading.
    drawn = sitk.Cast(sitk.ReadImage(source.files, sitk.sitkUInt16) >= 0, sitk.sitkUInt8)
    drawn[:, :, :4] = 0
    sitk.WriteImage(drawn, file := tmp_path / "m.nii")
    marked = read_raster(Source.file(file), scan).values[0, 0]
    np.testing.assert_array_equal(marked, true > (heights[3] + heights[4]) / 2)


@pytest.mark.parametrize(
    "heights", [[0, 1, 2, 3, 6, 9, 15, 18], [0, 2, 4, 8], [0, 1, 2, 4, 6, 7, 8], [0, 2, 3, 4]]
)
def test_a_missing_slice_is_not_taken_for_a_change_of_spacing(tmp_path, heights):
    with pytest.raises(ScanfitError, match="slice is missing"):
        read_image(series(tmp_path, [VOXELS[0]] * len(heights), heights))


def test_the_mask_of_a_tilted_gantry_lies_over_the_scan_in_itk(tmp_path):
    down = np.array([0, 0.939693, -0.34202])
    source = series(tmp_path, VOXELS, range(0, 30, 5), (1, 0, 0, *down))
    scan = read_image(source)
    mask = sitk.ReadImage(predicted(tmp_path, source, scan, scan.pixels[0] % 251))
    for k, j, i in np.ndindex(VOXELS.shape):
        index = mask.TransformPhysicalPointToIndex([3 + i, 4, 5 * k] + j * down)
        assert mask[index] == VOXELS[k, j, i] % 251


@pytest.mark.parametrize("tags", [{}, {"bits": 12}, {"compress": pydicom.uid.RLELossless}])
def test_each_slice_has_its_own_slope(tmp_path, tags):
    signed = VOXELS.astype(np.int16) - 500
    source = series(tmp_path, signed, range(6), each=lambda n: {"RescaleSlope": n + 1}, **tags)
    expected = signed.T[::-1, ::-1] * np.arange(1, 7)
    np.testing.assert_array_equal(read_image(source).pixels[0], expected)


def test_a_slice_that_is_cut_short_is_named(tmp_path):
    source = series(tmp_path, VOXELS, range(6))
    (tmp_path / "3.dcm").write_bytes((tmp_path / "3.dcm").read_bytes()[:-10])
    with pytest.raises(ScanfitError, match=r"3\.dcm"):
        read_image(source)


@pytest.mark.parametrize("lossless_jpeg", [False, True])
@pytest.mark.parametrize("table", [False, True])
def test_monochrome1_is_inverted_after_the_modality_lut(tmp_path, lossless_jpeg, table):
    stored, file = np.tile(VOXELS[0], (4, 4)), tmp_path / "a.dcm"
    if lossless_jpeg:
        image = sitk.GetImageFromArray(stored)
        sitk.WriteImage(image, file, useCompression=True, compressor="JPEG")
    header = pydicom.dcmread(file if lossless_jpeg else made.dicom(file, stored))
    header.PhotometricInterpretation = "MONOCHROME1"
    curve = (np.arange(1000) ** 2 // 20).astype("<u2")
    if table:
        header.ModalityLUTSequence = [item := pydicom.Dataset()]
        item.add_new("LUTDescriptor", "US", [1000, 0, 16])
        item.add_new("LUTData", "OW", curve.tobytes())
    else:
        header.RescaleSlope, header.RescaleIntercept = 2, -100
    header.save_as(file)
    expected = 65535 - curve[stored] if table else 2.0 * (65535 - stored) - 100
    np.testing.assert_array_equal(made.read(file).pixels[0], expected)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("rtdose.dcm", "RTDOSE"),
        ("rtstruct.dcm", "RTSTRUCT"),
        ("rtplan.dcm", "RTPLAN"),
        ("test-SR.dcm", "SR"),
        ("liver_1frame.dcm", "SEG"),
    ],
)
def test_what_is_no_scan_is_refused_by_its_kind(name, kind):
    with pytest.raises(ScanfitError, match=f"is a DICOM {kind} .*not a scan"):
        made.read(pydicom.data.get_testdata_file(name, download=False))
