"""A table's spacing reaches the scans, the measurements and the figures."""

from dataclasses import replace
from pathlib import Path

import made
import numpy as np
import pandas as pd
import pytest
from stored_inputs import KINDS

import scanfit
from scanfit.io.layouts import find
from scanfit.io.readers import read_image
from scanfit.io.scan import Source

MASKS = Path(__file__).parents[1] / "model/kinds-2/masks-2d"


def first_case(root, title, cell):
    rows = [f"{n}.png,{n % 2},{cell}" for n in range(2)]
    return find([made.table(root, rows, f"image,label,{title}")]).cases[0]


@pytest.mark.parametrize(
    ("title", "cell", "spacing"),
    [
        ("spacing", "0.5", (0.5, 0.5)),
        ("pixel size(mm)", '"0,5"', (0.5, 0.5)),
        ("PixelSpacing", '"[0.5, 0.25]"', (0.5, 0.25)),
        ("spacing_cm", "0.5x2", (5, 20)),
        ("µm per pixel", "250", (0.25, 0.25)),
        ("mpp", "0.5 mm", (0.5, 0.5)),
        ("spacing_x,spacing_y", "2,3", (3, 2)),
        ("spacing", "", None),
    ],
)
def test_spellings_and_units(tmp_path, title, cell, spacing):
    case = first_case(tmp_path, title, cell)
    assert read_image(case.image).spacing == spacing and not case.columns


@pytest.mark.parametrize("cell", ["0", "-1", "fine", "2 inch"])
def test_a_bad_spacing_names_its_row(tmp_path, cell):
    with pytest.raises(scanfit.ScanfitError, match=r"spacing is not.*row 2"):
        first_case(tmp_path, "spacing", cell)


def test_a_header_comes_first_unless_it_has_only_defaults(tmp_path):
    def spacing(affine, given):
        file = made.nifti(tmp_path / "a.nii", made.volume(0)[0], affine)
        return read_image(replace(Source.file(file), spacing=given)).spacing

    assert spacing(np.diag([2, 2, 5, 1]), (3, 4, 6)) == (2, 2, 5)
    assert spacing(np.eye(4), (3, 4, 6)) == (3, 4, 6)
    assert spacing(np.eye(4), (3, 4)) == (1, 1, 1)


def test_evaluate_predict_and_compare_keep_units_apart(tmp_path):
    root, model = KINDS["masks-2d"](tmp_path / "data")[0], scanfit.load(MASKS)
    plain = scanfit.evaluate(MASKS, root, out=tmp_path / "px", report_images=False)
    rows = [f"images/{n}.png,{2 if n else ''}" for n in range(12)]
    (table := root / "sizes.csv").write_text("\n".join(["filename,pixel size(mm)", *rows]))
    spaced = scanfit.evaluate(MASKS, root, out=tmp_path / "mm", report_images=False)
    for run, unit in ((plain, "px"), (spaced, "mm")):
        assert run.metrics["test_all"]["hd95"]["unit"] == unit and not run.metrics["subgroups"]
        assert f"HD95 ({unit})" in (page := run.report.read_text()) and "sizes agree" in page
    for column, factor in (("hd95_1", 2), ("true_size_4", 4), ("predicted_circumference_1", 2)):
        expected = [np.nan, *plain.predictions[column][1:] * factor]
        np.testing.assert_allclose(spaced.predictions[column], expected)

    for run in (plain, spaced):  # The model has seen these cases, which compare would leave out.
        run.predictions.assign(leak=False).to_csv(run.folder / "predictions.csv", index=False)
    assert {"hd95", "lesion_sensitivity"} <= set(scanfit.compare(spaced, spaced)["metric"])
    mixed = set(scanfit.compare(plain, spaced)["metric"])
    assert "dice" in mixed and "hd95" not in mixed

    for given in (table, root):
        scanfit.predict(model, given, out=(out := tmp_path / f"of-{given.stem}"))
        sizes = pd.read_csv(out / "measurements.csv").query("structure == 1")
        assert list(sizes["unit"]) == ["px", *["mm2"] * 11]
        np.testing.assert_allclose(sizes["size"][1:], spaced.predictions["predicted_size_1"][1:])
