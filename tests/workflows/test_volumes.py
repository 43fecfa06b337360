import json

import fake_cuda
import made
import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import torch
from PIL import Image

import scanfit
from scanfit.engine.step import RecordedStep


def dice(one, other):
    return 2 * ((one == other) & (one > 0)).sum() / ((one > 0).sum() + (other > 0).sum())


def test_masks_come_back_on_the_inputs_grid_with_the_users_values(mask_run, tmp_path):
    assert mask_run.metrics["test"]["dice"]["value"] > 0.8
    image, mask = (
        nibabel.Nifti1Image(v.repeat(2, axis=0), np.diag([0.5, 1, 1.5, 1])).as_reoriented(
            [[2, -1], [0, -1], [1, 1]]
        )
        for v in made.volume(99)
    )
    nibabel.save(image, tmp_path / "new.nii.gz")
    scanfit.predict(mask_run, tmp_path / "new.nii.gz", out=tmp_path / "masks")
    found = nibabel.load(tmp_path / "masks/new.nii.gz")
    np.testing.assert_allclose(found.affine, image.affine)
    assert set(np.unique(found.dataobj)) == {0, 1, 4}
    assert dice(np.asarray(found.dataobj), np.asarray(mask.dataobj)) > 0.8
    with pytest.raises(scanfit.ScanfitError, match="stay as they are"):
        scanfit.predict(mask_run, tmp_path / "new.nii.gz", out=tmp_path)


def test_a_large_scan_is_predicted_in_windows(mask_run):
    image, mask = (np.tile(voxels, (2, 2, 2)) for voxels in made.volume(7))
    assert dice(scanfit.load(mask_run).predict(image)[0], mask) > 0.6


def test_the_mask_of_a_series_lies_on_its_slices(mask_run, tmp_path):
    made.series(tmp_path / "scan", made.volume(3)[0].astype(np.uint16), (0, 1, 0, 0, 0, -1))
    scanfit.predict(mask_run, tmp_path / "scan", out=tmp_path / "masks")
    series = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "scan")))
    mask = sitk.ReadImage(tmp_path / "masks/scan.nii.gz")
    for part in ("GetSize", "GetOrigin", "GetSpacing", "GetDirection"):
        np.testing.assert_allclose(getattr(mask, part)(), getattr(series, part)(), atol=1e-5)


def test_2d_masks(tmp_path):
    for number in range(20):
        at = (3 + number, 25 - number)
        plain, marked = (made.picture(number, lesion, side=40, at=at) for lesion in (False, True))
        made.save(tmp_path / f"data/images/{number}.jpg", marked[:36], quality=95)
        made.save(
            tmp_path / f"data/masks/{number}_mask.png", (marked != plain)[:36] * np.uint8(255)
        )
    run = scanfit.train(tmp_path / "data", out=tmp_path / "run", epochs=15, upsample="dense")
    assert run.metrics["test"]["dice"]["value"] > 0.8
    scanfit.predict(run, tmp_path / "data/images/0.jpg", out=tmp_path / "masks")
    mask = np.asarray(Image.open(tmp_path / "masks/0.png"))
    assert (mask.shape, set(mask.ravel())) == ((36, 40), {0, 255})


def test_ct_keeps_its_units_without_being_named(tmp_path):
    for number in range(40):
        voxels = np.random.default_rng(number).normal(40 + 200 * (number % 2), 20, (12, 12, 12))
        voxels[0] = voxels[1] - 1040
        made.nifti(tmp_path / f"data/{number % 2}/{number}.nii", voxels.astype(np.int16))
    run = scanfit.train(tmp_path / "data", out=tmp_path / "run", epochs=8)
    assert scanfit.load(run).preprocessing.windows[0] is not None
    assert run.metrics["test"]["auc"]["value"] == 1


def test_regions_and_channels_of_an_nnunet_folder(tmp_path):
    for number in range(6):
        image, mask = made.volume(number)
        made.nifti(tmp_path / f"imagesTr/c{number}_0000.nii", image)
        made.nifti(tmp_path / f"imagesTr/c{number}_0001.nii", image**2)
        made.nifti(tmp_path / f"labelsTr/c{number}.nii", mask)
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"whole": [1, 4], "core": 4}}))
    run = scanfit.train(tmp_path, out=tmp_path / "run", epochs=1)
    assert list(run.metrics["test"]["classes"]) == ["whole", "core"]
    scanfit.predict(run, tmp_path / "imagesTr", out=tmp_path / "masks")
    assert (tmp_path / "masks/c0.nii").exists()


def site(root, numbers, labels, one, four):
    """`one` and `four` are this site's values for the bright and the dark box."""
    for number in numbers:
        image, mask = made.volume(number)
        made.nifti(root / f"imagesTr/c{number}.nii", image, np.diag([1, 1, 1.5, 1]))
        own = np.array([0, one, 0, 0, four], np.uint8)[mask]
        made.nifti(root / f"labelsTr/c{number}.nii", own, np.diag([1, 1, 1.5, 1]))
    (root / "dataset.json").write_text(json.dumps({"labels": labels}))
    return root


def test_sites_that_each_mark_one_structure_teach_both(tmp_path):
    one = site(tmp_path / "one", range(6), {"bright": 1}, 1, 0)
    other = site(tmp_path / "other", range(6, 12), {"dark": 1}, 0, 1)
    run = scanfit.train(one, other, out=tmp_path / "run", epochs=12, report_images=False)
    third = site(tmp_path / "third", range(20, 23), {"Dark": 7, "Bright": 9}, 9, 7)
    scored = scanfit.evaluate(run, third, out=tmp_path / "scored", report_images=False)
    classes = scored.metrics["test"]["classes"]
    assert min(classes[name]["dice"]["value"] for name in ("bright", "dark")) > 0.7


def test_the_loss_with_ignored_voxels_can_be_recorded(tmp_path, monkeypatch):
    if not torch.cuda.is_available():
        fake_cuda.install(monkeypatch)
    steps = []

    def make_step(network, loss, optimisers, recipe, device):
        steps.append(RecordedStep(network, loss, optimisers, device))
        return steps[-1]

    monkeypatch.setattr("scanfit.engine.loop.make_step", make_step)
    data = site(tmp_path / "data", range(6), {"bright": 1, "ignore": 2}, 1, 2)
    run = scanfit.train(data, out=tmp_path / "run", precision="fp32", **made.QUICK | {"epochs": 3})
    assert steps[-1].graphs and list(run.metrics["test"]["classes"]) == ["bright"]


@pytest.mark.parametrize("method", ["rubik", "masked"])
def test_training_inherits_weights_and_the_test_split(volumes, pictures, tmp_path, method, capsys):
    first = scanfit.pretrain(
        volumes / "images", out=tmp_path / "first", method=method, epochs=1, seed=5
    )
    second = scanfit.train(volumes, out=tmp_path / "second", init=first, epochs=1, seed=6)
    assert "tensors from" in capsys.readouterr().err
    before, after = (
        set(pd.read_csv(r.folder / "splits.csv").query("split == 'test'")["image"])
        for r in (first, second)
    )
    assert before == after and len(before) == 3
    if method == "rubik":
        assert {"val_order_accuracy", "val_turn_accuracy", "val_mask_accuracy"} < set(
            pd.read_csv(first.folder / "history.csv")
        )
    with pytest.raises(scanfit.ScanfitError, match="3D light, but this job needs a 2D"):
        scanfit.train(pictures, out=tmp_path / "third", init=first, epochs=1)
    with pytest.raises(scanfit.ScanfitError, match="predicts nothing"):
        scanfit.load(first)


def test_what_pretraining_saw_is_never_a_test_case(tmp_path):
    made.class_folders(tmp_path / "data/train", 30)
    made.class_folders(tmp_path / "data/test", 10, first=30)
    seen = made.class_folders(tmp_path / "seen", 4, first=30)
    first = scanfit.pretrain(seen, out=tmp_path / "first", epochs=1, test_fraction=0)
    run = scanfit.train(tmp_path / "data", out=tmp_path / "run", init=first, epochs=1)
    assert (run.metrics["test"]["cases"], run.metrics["leaking_cases"]) == (6, 4)
