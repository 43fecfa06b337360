"""The formats that name their structures, each against a mask that is worked out another way."""

import base64
import io
import json

import made
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom.pixels import pack_bits
from skimage.draw import polygon2mask

from scanfit import ScanfitError
from scanfit.io.annotations import Annotation, read_annotations
from scanfit.io.annotations.drawing import NO_AREA, OVERLAP, filled
from scanfit.io.geometry import on_grid
from scanfit.io.readers import read_image
from scanfit.io.scan import Scan, Source

AXIAL, SAGITTAL, OBLIQUE = (1, 0, 0, 0, 1, 0), (0, 1, 0, 0, 0, -1), (0.8, 0.6, 0, -0.36, 0.48, 0.8)
SHAPE = 5, 13, 15
PICTURE = Scan(np.zeros((1, 20, 30), np.uint8))


def read(path, image, kind="raster", **fields):
    return read_annotations((Annotation(Source.file(path), kind, **fields),), image)


def by_name(labels, image=PICTURE):
    """For a series, as slices × rows × columns."""
    values = on_grid(labels.values, image.grid).T if image.grid else labels.values
    return {segment.name: values == value for value, segment in labels.legend.items()}


def box(*sides, shape=SHAPE):
    inside = np.zeros(shape, bool)
    inside[tuple(slice(*side) for side in sides)] = True
    return inside


def item(**attributes):
    header = pydicom.Dataset()
    header.update(attributes)
    return header


def save(path, **attributes):
    header = item(SOPClassUID="1.2.3", SOPInstanceUID="1.2.4", **attributes)
    header.file_meta = pydicom.dataset.FileMetaDataset()
    header.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    header.save_as(path, enforce_file_format=True)
    return path


def series(folder, orientation=AXIAL):
    made.series(folder, made.volume(0, (10, 24, 16))[0][:5, :13, :15].astype("u2"), orientation)
    return read_image(Source("scan", tuple(map(str, folder.iterdir())), series=True))


def place(orientation, index, row, column):
    across, down = np.reshape(orientation, (2, 3))
    point = np.cross(across, down) * 2 * index + down * 0.5 * row + across * 0.8 * column
    return point.round(4).tolist()


def contour(orientation, index, rows, columns, kind="CLOSED_PLANAR"):
    corners = [(rows[a] - 0.5, columns[b] - 0.5) for a, b in ((0, 0), (0, 1), (1, 1), (1, 0))]
    points = [number for corner in corners for number in place(orientation, index, *corner)]
    return item(ContourGeometricType=kind, ContourData=points)


def rtstruct(path, rois, **attributes):
    return save(
        path,
        StructureSetROISequence=[item(ROINumber=n, ROIName=name) for n, name in enumerate(rois)],
        ROIContourSequence=[
            item(ReferencedROINumber=n, ContourSequence=own) for n, own in enumerate(rois.values())
        ],
        **attributes,
    )


def test_outlines_are_filled_as_scikit_image_does():
    rng = np.random.default_rng(0)
    for _ in range(50):
        points, found = rng.uniform(-8, 36, (7, 2)), np.zeros((20, 30), bool)
        (top, left), inside = filled([points], found.shape)
        found[top : top + len(inside), left : left + inside.shape[1]] = inside
        np.testing.assert_array_equal(found, polygon2mask(found.shape, points))


@pytest.mark.parametrize("way", [AXIAL, SAGITTAL, OBLIQUE])
def test_rtstruct_with_a_hole_an_island_and_an_overlap(tmp_path, way):
    image = series(tmp_path / "scan", way)
    sides = ((1, 9), (2, 10)), ((3, 5), (4, 6)), ((10, 12), (11, 14))
    rois = {
        "GTV": [contour(way, 1, (6, 8), (7, 9))],
        "Body": [contour(way, 1, *side) for side in sides],
        "Wire": [contour(way, 2, (1, 9), (2, 10), "OPEN_PLANAR")],
    }
    labels = read(rtstruct(tmp_path / "rs.dcm", rois), image, "rtstruct")
    found, tumour = by_name(labels, image), box((1, 2), (6, 8), (7, 9))
    outer, hole, island = (box((1, 2), *side) for side in sides)
    np.testing.assert_array_equal(found["GTV"], tumour)
    np.testing.assert_array_equal(found["Body"], outer & ~hole & ~tumour | island)
    assert not found["Wire"].any() and set(labels.notes) == {NO_AREA, OVERLAP}


def test_contours_fill_the_thickness_of_unevenly_spaced_slices(tmp_path):
    places = [0, 1, 2, 3, 4, 7, 10, 13, 16]
    for at in places:
        made.dicom(
            tmp_path / f"scan/{at}.dcm",
            made.picture(at)[:13, :15],
            PixelSpacing=[0.5, 0.8],
            SliceThickness=2 if at < 5 else 6,
            ImageOrientationPatient=list(AXIAL),
            ImagePositionPatient=place(AXIAL, at, 0, 0),
        )
    image = read_image(Source("scan", tuple(map(str, tmp_path.glob("scan/*"))), series=True))
    rois = {"GTV": [contour(AXIAL, at, (1, 9), (2, 10)) for at in (3, 4, 7, 10)]}
    found = by_name(read(rtstruct(tmp_path / "rs.dcm", rois), image, "rtstruct"), image)["GTV"]
    heights = np.linspace(0, 16, len(found))
    np.testing.assert_array_equal(found[:, 4, 4], (heights > 2.5) & (heights < 11.5))


def test_finer_contours_do_not_cancel_and_names_lose_the_patient(tmp_path):
    image = series(tmp_path / "scan")
    rois = {"GTV_Doe_A123": [contour(AXIAL, at, (1, 9), (2, 10)) for at in (1, 1, 1.3)]}
    file = rtstruct(tmp_path / "rs.dcm", rois, PatientName="Doe^Jo", PatientID="A123")
    found = by_name(read(file, image, "rtstruct"), image)
    np.testing.assert_array_equal(found["GTV"], box((1, 2), (1, 9), (2, 10)))


@pytest.mark.parametrize(
    ("drawn", "cause"),
    [
        (contour(AXIAL, 40, (1, 9), (2, 10)), "outside"),
        (contour(AXIAL, 1, (101, 109), (2, 10)), "outside"),
        (contour(OBLIQUE, 1, (1, 12), (2, 10)), "at an angle"),
    ],
)
def test_contours_of_another_series_are_refused(tmp_path, drawn, cause):
    with pytest.raises(ScanfitError, match=f"rs.dcm: .*{cause}"):
        read(rtstruct(tmp_path / "rs.dcm", {"GTV": [drawn]}), series(tmp_path / "s"), "rtstruct")


def seg(path, frames, groups, kind="BINARY", **attributes):
    frames, bits = np.array(frames, np.uint8), 1 if kind == "BINARY" else 8
    return save(
        path,
        SegmentationType=kind,
        SegmentSequence=[item(SegmentNumber=n, SegmentLabel=s) for n, s in ((1, "a"), (2, "b"))],
        PerFrameFunctionalGroupsSequence=groups,
        NumberOfFrames=len(frames),
        Rows=frames.shape[1],
        Columns=frames.shape[2],
        BitsAllocated=bits,
        BitsStored=bits,
        SamplesPerPixel=1,
        PixelRepresentation=0,
        PhotometricInterpretation="MONOCHROME2",
        PixelData=pack_bits(frames) if bits == 1 else frames.tobytes(),
        **attributes,
    )


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("turned", [False, True])
def test_seg_frames_are_placed_by_their_own_headers(tmp_path, kind, turned):
    image = series(tmp_path / "scan", OBLIQUE)
    truth = {"a": box((3, 5), (1, 4), (2, 9)), "b": box((1, 2), (6, 12), (0, 3))}
    across, down = np.reshape(OBLIQUE, (2, 3))
    frames, groups = [], []
    for number, index in ((1, 4), (2, 1), (1, 3)):
        frame = truth["ab"[number - 1]][index]
        frame = {"BINARY": frame, "FRACTIONAL": frame * 150 + 50, "LABELMAP": frame * number}[kind]
        frames.append(frame[::-1].T if turned else frame)
        plane = item(
            ImagePositionPatient=place(OBLIQUE, index, 12 * turned, 0),
            ImageOrientationPatient=[*-down, *across] if turned else list(OBLIQUE),
            PixelSpacing=[0.8, 0.5] if turned else [0.5, 0.8],
        )
        which = [item(ReferencedSegmentNumber=number)]
        groups.append(item(PlanePositionSequence=[plane], SegmentIdentificationSequence=which))
    file = seg(tmp_path / "seg.dcm", frames, groups, kind, MaximumFractionalValue=255)
    np.testing.assert_equal(by_name(read(file, image, "dicom-seg"), image), truth)


def test_seg_on_one_radiograph(tmp_path):
    image = made.read(made.dicom(tmp_path / "x.dcm", made.picture(0)[:20, :30]))
    truth = box((2, 5), (3, 20), shape=(20, 30))
    groups = [item(SegmentIdentificationSequence=[item(ReferencedSegmentNumber=2)])]
    found = by_name(read(seg(tmp_path / "seg.dcm", [truth], groups), image, "dicom-seg"))
    np.testing.assert_array_equal(found["b"], truth)


def slicer(path, mask, *segments, **header):
    for number, fields in enumerate(segments):
        header |= {f"Segment{number}_{key}": value for key, value in fields.items()}
    for key, value in header.items():
        mask.SetMetaData(key, str(value))
    sitk.WriteImage(mask, path)
    return path


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("depth", [1, 3])
def test_slicer_layers_that_are_cropped(tmp_path, old, depth):
    large, small = box((1, 1 + depth), (2, 9), (3, 12)), box((1, 2), (4, 6), (5, 7))
    scan = sitk.GetImageFromArray(large.astype("i2"))
    scan.SetSpacing((0.5, 0.7, 2))
    sitk.WriteImage(scan, tmp_path / "scan.nrrd")
    mask = sitk.GetImageFromArray(np.stack([small, large], -1).astype("u1"), isVector=True)
    mask.CopyInformation(scan)
    segments = [
        {"Name": name} | ({} if old else {"Layer": layer, "LabelValue": 1})
        for layer, name in enumerate(["Läsion", "liver"])
    ]
    image = made.read(tmp_path / "scan.nrrd")
    file = slicer(tmp_path / "a.seg.nrrd", mask[3:12, 2:9, 1 : 1 + depth], *segments)
    found = by_name(read(file, image), image)
    np.testing.assert_equal(found, {"Läsion": small, "liver": large & ~small})


def test_slicer_on_a_picture(tmp_path):
    file = slicer(
        tmp_path / "a.seg.nrrd",
        sitk.GetImageFromArray(np.full((1, 3, 5), 7, "u1")),
        {"Name": "cyst", "LabelValue": 7},
        Segmentation_ReferenceImageExtentOffset="20 4 0",
    )
    truth = box((4, 7), (20, 25), shape=(20, 30))
    np.testing.assert_array_equal(read(file, PICTURE).values, 7 * truth)


def test_labelme_shapes(tmp_path):
    stamp = io.BytesIO()
    Image.fromarray(np.eye(3, dtype="u1")).save(stamp, "PNG")
    shapes = {
        "polygon": [[1, 1], [6, 1], [6, 3], [1, 3]],
        "rectangle": [[12, 8], [9, 2]],
        "circle": [[20, 10], [23, 14]],
        "mask": [[2, 15], [4, 17]],
        "point": [[0, 0]],
    }
    mask = base64.b64encode(stamp.getvalue()).decode()
    drawn = [{"label": k, "shape_type": k, "points": v, "mask": mask} for k, v in shapes.items()]
    file = tmp_path / "a.json"
    file.write_text(json.dumps({"shapes": drawn, "imageHeight": 20, "imageWidth": 30}))
    labels, (y, x) = read(file, PICTURE, "labelme"), np.indices((20, 30))
    truth = {
        "polygon": box((1, 4), (1, 7), shape=(20, 30)),
        "rectangle": box((2, 9), (9, 13), shape=(20, 30)),
        "circle": np.hypot(y - 10, x - 20) <= 5,
        "mask": (y - 15 == x - 2) & (y >= 15) & (y < 18),
    }
    np.testing.assert_equal(by_name(labels), truth)
    assert labels.notes == (NO_AREA,)
    with pytest.raises(ScanfitError, match="20×30 pixels, but its image shows 30×20"):
        read(file, Scan(np.zeros((1, 30, 20))), "labelme")


def coco(*segmentations):
    entries = [{"category_id": 5, "segmentation": one} for one in segmentations]
    content = {"image": {}, "annotations": entries, "categories": [{"id": 5, "name": "polyp"}]}
    return by_name(read("coco.json", PICTURE, "coco", content=json.dumps(content)))["polyp"]


def test_coco_polygons_and_run_lengths():
    truth = box((2, 5), (1, 3), shape=(20, 30))
    np.testing.assert_array_equal(coco([[1, 2, 3, 2, 3, 5, 1, 5]]), truth)
    # As text, the runs are 22, 3, 17, 3 - 3 and 555 - 17.
    for counts in ([22, 3, 17, 3, 555], "f03a00j`0"):
        np.testing.assert_array_equal(coco({"size": [20, 30], "counts": counts}), truth)
    # 22, 3, 17, 2 - 3 and 556 - 17.
    assert coco({"size": [20, 30], "counts": "f03a0Ok`0"}).sum() == 5
    assert not coco().any()
    with pytest.raises(ScanfitError, match=r"coco\.json: has boxes without outlines"):
        coco([])


def test_several_files_of_one_image(tmp_path):
    one, other = (box((2, 5), side, shape=(20, 30)) for side in ((1, 3), (8, 20)))
    files = {
        name: Source.file(made.save(tmp_path / f"{name}.png", mask * np.uint8(value)))
        for name, mask, value in (("liver", one, 1), ("spleen", other, 255))
    }
    named = tuple(Annotation(file, structure=name) for name, file in files.items())
    found = by_name(read_annotations(named, PICTURE))
    np.testing.assert_equal(found, {"liver": one, "spleen": other})
    united = read_annotations(tuple(map(Annotation, files.values())), PICTURE)
    np.testing.assert_array_equal(united.values, one | other)
