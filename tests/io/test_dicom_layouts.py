"""Which DICOM files make a scan, and which annotation is drawn on it."""

import itertools

import made
import numpy as np
import pydicom
import pytest
from pydicom.uid import generate_uid

from scanfit.io.layouts import find
from scanfit.io.layouts.choices import Ambiguous
from scanfit.io.layouts.inputs import find_inputs

SLICE = made.picture(0).astype(np.uint16)
NUMBERS = itertools.count(300)


def series(folder, heights=range(0, 8, 2), uid=None, **tags):
    uid = uid or f"1.2.3.{next(NUMBERS)}"
    for height in heights:
        plane = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "SliceThickness": 2}
        plane |= {"ImagePositionPatient": [0, 0, height], "Modality": "CT"}
        made.dicom(
            folder / f"{uid[-3:]}-{height}.dcm", SLICE, SeriesInstanceUID=uid, **plane | tags
        )
    return uid


def seg(path, uid):
    named = pydicom.Dataset()
    named.SeriesInstanceUID = uid
    return made.dicom(path, SLICE, Modality="SEG", ReferencedSeriesSequence=[named])


def test_an_annotation_goes_to_the_series_that_it_names_wherever_it_lies(tmp_path):
    uids = [series(tmp_path / f"scans/{n}") for n in range(3)]
    for n, uid in enumerate(reversed(uids)):
        seg(tmp_path / f"drawn/{n}.dcm", uid)
    dose = made.dicom(tmp_path / "scans/0/RD.dcm", np.stack([SLICE] * 2), Modality="RTDOSE")
    manifest = find([tmp_path])
    found = [(c.image.name[-1], c.annotations[0].source.name[-5]) for c in manifest.cases]
    assert found == [("0", "2"), ("1", "1"), ("2", "0")]
    assert [finding.files for finding in manifest.findings] == [(str(dose),)]
    assert len(find_inputs([tmp_path], 3, 1)) == 3


@pytest.mark.parametrize("named", [True, False])
def test_several_modalities_stop_and_each_can_be_chosen(tmp_path, named):
    for n in range(3):
        for at, modality in enumerate(("CT", "PT")):
            folder = tmp_path / f"P{n}" / (modality if named else f"{(at + n) % 2}")
            seg(folder / "seg.dcm", series(folder, Modality=modality))
    with pytest.raises(Ambiguous) as error:
        find([tmp_path])
    (_, _), (option, value) = error.value.readings.values()
    assert option == ("--images" if named else "--modality")
    manifest = find([tmp_path], **{option[2:]: (value,) if named else value})
    assert [made.read(case.image.files[0]).modality for case in manifest.cases] == ["pt"] * 3
    assert len(find_inputs([tmp_path], 3, 1, manifest.channels)) == 3


@pytest.mark.parametrize("heights", [(0, 40), (0, 30, 94)])
def test_key_slices_of_one_series_are_not_a_volume(tmp_path, heights):
    for n in range(6):
        series(tmp_path / "ab"[n % 2], heights)
    cases = find([tmp_path]).cases
    assert len(cases) == 6 * len(heights) and not any(case.image.series for case in cases)


def test_slices_with_labels_or_masks_of_their_own_are_pictures(tmp_path):
    uid = series(tmp_path / "sorted/a")
    series(tmp_path / "sorted/b", range(8, 16, 2), uid)
    assert len(find([tmp_path / "sorted"]).cases) == 8
    for kind in ("table", "masks"):
        series(tmp_path / kind / "one", uid="1.2.3.100")
        series(tmp_path / kind / "two", uid="1.2.3.200")
    files = sorted((tmp_path / "table").glob("*/*.dcm"))
    rows = [f"{file.stem},{at % 2}" for at, file in enumerate(files)]
    (tmp_path / "table/t.csv").write_text("\n".join(["id,label", *rows]))
    assert [case.labels[0] for case in find([tmp_path / "table"]).cases] == list("01010101")
    for file in files:
        made.save(tmp_path / "masks/ground" / f"{file.stem}.png", np.uint8(SLICE > 90) * 255)
    cases = find([tmp_path / "masks"], task="segment").cases
    assert len(cases) == 8
    assert all(c.image.name[-9:-4] == c.annotations[0].source.name[-9:-4] for c in cases)


def test_a_report_among_pictures_is_named_and_is_no_input(tmp_path, capsys):
    for n in range(3):
        made.dicom(tmp_path / f"{n}.dcm", SLICE, Modality="CR")
    made.dicom(tmp_path / "report.dcm", SLICE, Modality="SR")
    seg(tmp_path / "seg.dcm", generate_uid())
    for inputs in ([tmp_path], sorted(tmp_path.iterdir())):
        assert len(find_inputs(inputs, 2, 1)) == 3
        said = capsys.readouterr().err
        assert "report.dcm" in said and "seg.dcm" in said
