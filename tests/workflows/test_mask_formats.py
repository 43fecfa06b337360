"""Masks in each format lie over their scan, for other libraries and for scanfit's own readers."""

from dataclasses import replace
from pathlib import Path

import highdicom
import made
import nibabel
import nrrd
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import slicerio
from PIL import Image
from pydicom.uid import DigitalXRayImageStorageForPresentation, MRImageStorage, generate_uid
from scipy.spatial.transform import Rotation

import scanfit
from scanfit import ScanfitError
from scanfit.clock import Clock
from scanfit.dataset.survey import survey
from scanfit.io.annotations import Annotation, read_annotations
from scanfit.io.layouts import find
from scanfit.io.readers import read_image
from scanfit.io.scan import Source
from scanfit.io.segments import Structure
from scanfit.io.writers import SUFFIX_OF, write_mask

RUNS = Path(__file__).parents[1] / "model"
MASKS = RUNS / "kinds-2/masks-2d"
APART = [Structure("Läsion 肝", (1,), "#ff8000"), Structure("vein", (4,), "#0000ff")]
NESTED = [Structure("organ", (1, 4), "#ff8000"), APART[1]]
TURN = Rotation.from_euler("xyz", (100, 15, -160), degrees=True).as_matrix()


def blocks(*shape):
    """Each value of the image is 100 times that of its mask."""
    values = np.zeros(shape, np.uint16)
    values[..., 1:4, 2:9], values[..., 5:7, 1:3] = 100, 400
    if len(shape) == 3:
        values[0], values[-1, :3] = 0, 0
    return values


def series(folder, heights=(0, 2, 4, 6, 8), slant=0.0):
    uid = generate_uid()
    for name, (height, pixels) in enumerate(zip(heights, blocks(5, 9, 11), strict=True)):
        place = TURN @ [3, 5 + slant * height, height]
        made.dicom(
            folder / f"{name * 3 % 5}.dcm",
            pixels,
            Modality="MR",
            SOPClassUID=MRImageStorage,
            SeriesInstanceUID=uid,
            PixelSpacing=[0.5, 0.8],
            SliceThickness=2,
            ImageOrientationPatient=TURN.T[:2].ravel().round(8).tolist(),
            ImagePositionPatient=place.round(6).tolist(),
        )
    return Source(str(folder), tuple(map(str, sorted(folder.iterdir()))), series=True)


def scan_of(kind, folder):
    if kind in ("series", "slice"):
        found = series(folder / "mr")
        return found if kind == "series" else Source.file(found.files[1])
    if kind == "nifti":
        affine = nibabel.affines.from_matvec(TURN * [-0.5, 0.8, 2], [3, -4, 5])
        return Source.file(made.nifti(folder / "a.nii.gz", blocks(5, 9, 11), affine))
    if kind == "picture":
        return Source.file(made.save(folder / "a.png", blocks(9, 11)))
    tags = {"Modality": "DX", "SOPClassUID": DigitalXRayImageStorageForPresentation}
    tags |= {"ImagerPixelSpacing": [0.2, 0.3], "PatientOrientation": ["L", "F"]}
    tags |= {"SeriesInstanceUID": generate_uid()}
    return Source.file(made.dicom(folder / "a.dcm", blocks(9, 11), **tags))


def written(source, format, folder, structures=APART, empty=False):
    """The file, the mask in it, and what scanfit reads from it."""
    scan, path = read_image(source), folder / f"mask{SUFFIX_OF[format]}"
    mask = np.where(np.isin(scan.pixels[0], (100, 400)), scan.pixels[0] // 100, 0).astype("u1")
    write_mask(path, mask := mask * (not empty), source, scan, None, structures)
    kind = "dicom-seg" if format == "dicom-seg" else "raster"
    return path, mask, read_annotations((Annotation(Source.file(path), kind),), scan)


def as_itk_shows(source):
    names = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(source.name) if source.series else None
    image = sitk.ReadImage(names or source.name)
    return sitk.JoinSeries(image) if image.GetDimension() == 2 else image


@pytest.mark.parametrize("format", ["nifti", "slicer"])
@pytest.mark.parametrize("kind", ["series", "slice", "nifti", "picture", "radiograph"])
def test_itk_shows_the_mask_over_its_scan(tmp_path, kind, format):
    source = scan_of(kind, tmp_path)
    path, mask, labels = written(source, format, tmp_path)
    image = as_itk_shows(source)
    over = sitk.Resample(sitk.ReadImage(path), image, interpolator=sitk.sitkNearestNeighbor)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(over), sitk.GetArrayFromImage(image) / 100)
    np.testing.assert_array_equal(labels.values, mask)


def test_slicer_gets_names_colours_and_layers(tmp_path):
    source = scan_of("nifti", tmp_path)
    path, mask, labels = written(source, "slicer", tmp_path, NESTED)
    found, voxels = slicerio.read_segmentation(str(path)), blocks(5, 9, 11) // 100
    for segment, structure in zip(found["segments"], NESTED, strict=True):
        assert segment["name"] == structure.name
        assert np.multiply(segment["color"], 255) == pytest.approx(structure.rgb, abs=0.01)
        inside = found["voxels"][segment["layer"]] == segment["labelValue"]
        np.testing.assert_array_equal(inside, np.isin(voxels, structure.values))
    affine = nibabel.load(source.name).affine
    np.testing.assert_allclose(found["ijkToLPS"], np.diag([-1, -1, 1, 1]) @ affine, atol=1e-6)
    np.testing.assert_array_equal(labels.values, mask)


@pytest.mark.parametrize("structures", [APART, NESTED])
@pytest.mark.parametrize("kind", ["series", "slice", "radiograph"])
def test_each_frame_of_a_dicom_seg_fits_the_image_that_it_names(tmp_path, kind, structures):
    source = scan_of(kind, tmp_path)
    path, mask, labels = written(source, "dicom-seg", tmp_path, structures)
    seg, images = highdicom.seg.segread(path), list(map(highdicom.imread, source.files))
    frames = seg.get_pixels_by_source_instance(
        [image.SOPInstanceUID for image in images], assert_missing_frames_are_empty=True
    )
    values = np.array([image.pixel_array // 100 for image in images])
    for number, structure in enumerate(structures, 1):
        np.testing.assert_array_equal(frames[..., number - 1], np.isin(values, structure.values))
        assert labels.legend[number].name == structure.name
        shown = seg.get_segment_description(number).RecommendedDisplayCIELabValue
        colour = highdicom.color.CIELabColor.from_dicom_value(shown).to_rgb()
        assert colour == pytest.approx(structure.rgb, abs=1)
    np.testing.assert_array_equal(np.array([0, 1, 4])[labels.values], mask)


@pytest.mark.parametrize("format", ["slicer", "dicom-seg"])
@pytest.mark.parametrize("case", ["tilted", "uneven", "empty"])
def test_odd_masks_are_labels_again(tmp_path, case, format):
    heights = (0, 2, 4, 7, 10) if case == "uneven" else (0, 2, 4, 6, 8)
    source = series(tmp_path / "mr", heights, slant=0.3 * (case == "tilted"))
    numbers = [replace(structure, name=str(*structure.values)) for structure in APART]
    _, mask, labels = written(source, format, tmp_path, numbers, empty=case == "empty")
    stored = [0, 1, 2, 4, 5] if case == "uneven" and format == "dicom-seg" else slice(None)
    grid = read_image(source).grid
    on_grid = scanfit.io.geometry.on_grid
    np.testing.assert_array_equal(*(on_grid(m, grid)[..., stored] for m in (labels.values, mask)))
    assert [segment.name for segment in labels.legend.values()] == ["1", "4"]


def test_predict_writes_each_format_and_measures_a_corrected_one(tmp_path):
    tags = {"SeriesInstanceUID": generate_uid(), "PixelSpacing": [2, 3], "Modality": "OT"}
    scan = made.dicom(tmp_path / "in/a.dcm", made.picture(1, lesion=True), **tags)
    model, out = scanfit.load(MASKS), tmp_path / "in"
    for format in ("same", *SUFFIX_OF):
        scanfit.predict(model, scan, out=tmp_path / "out", format=format)
    table = pd.read_csv(tmp_path / "out/measurements.csv").groupby("structure")
    assert list(table.get_group(1)["mask"]) == ["a.png", "a.nii.gz", "a.seg.nrrd", "a.seg.dcm"]
    assert (table["size"].nunique() == 1).all() and table["size"].max().any()
    lines = (tmp_path / "out/itksnap-labels.txt").read_text().splitlines()
    assert lines[-2:] == ['1 0 114 178 1 1 1 "1"', '4 213 94 0 1 1 1 "4"']

    scanfit.predict(model, scan, out=out, format="dicom-seg")
    (case,) = find([out]).cases
    assert case.annotations[0].format == "dicom-seg"

    voxels, header = nrrd.read(path := str(tmp_path / "out/a.seg.nrrd"))
    voxels[:] = 0
    voxels[:5, :1] = voxels[9, 9] = 4
    nrrd.write(path, voxels, header)
    scanfit.predict(model, scan, out=tmp_path / "out", format="slicer")
    rows = pd.read_csv(tmp_path / "out/measurements.csv").query("mask == 'a.seg.nrrd'")
    assert rows[["size", "diameter", "objects"]].values.tolist() == [[0, 0, 0], [36, 15, 2]]


def test_impossible_formats_are_refused(tmp_path):
    picture, out = made.save(tmp_path / "a.png", made.picture(1)), tmp_path / "out"
    (exif := Image.Exif())[0x0112] = 6
    turned = made.save(tmp_path / "b.jpg", made.picture(1), exif=exif)
    for run, scan, options, cause in (
        (MASKS, picture, {"out": out, "format": "dicom-seg"}, "is not DICOM"),
        (MASKS, turned, {"out": out, "format": "slicer"}, "EXIF"),
        (MASKS, picture, {"out": out, "format": "stl"}, "must be same or nifti"),
        (MASKS, picture, {"format": "nifti"}, "Name their folder"),
        (RUNS / "format-3", picture, {"out": out, "format": "nifti"}, "is for masks"),
    ):
        with pytest.raises(ScanfitError, match=cause):
            scanfit.predict(run, scan, **options)
    assert not list(out.glob("*"))


def test_a_structure_that_a_file_does_not_list_is_asked_about(tmp_path):
    for number in range(4):
        source = series(folder := tmp_path / f"one/patient{number}/mr")
        scan = read_image(source)
        mask = (scan.pixels[0] // 100).astype("u1") * (scan.pixels[0] == 100 if number > 2 else 1)
        file, listed = folder.parent / "mask.seg.dcm", APART[: 1 if number > 2 else 2]
        write_mask(file, mask, source, scan, None, listed)

    def unknown(*folders):
        return survey(find(list(folders)), 224, Clock()).structures.unknown

    with pytest.raises(ScanfitError, match=r"(?s)Most cases have `vein`.*patient3"):
        unknown(tmp_path / "one")
    (declared := tmp_path / "one/dataset.json").write_text('{"labels": {"vein": 1}}')
    assert unknown(tmp_path / "one") == [()] * 4
    declared.unlink()
    (tmp_path / "one/patient3").rename(tmp_path / "two")
    assert unknown(tmp_path / "one", tmp_path / "two") == [(), (), (), ("vein",)]
