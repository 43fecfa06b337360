"""No command replaces a user's file, and a bad input costs no other input its result."""

from dataclasses import replace
from pathlib import Path

import made
import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from stored_inputs import KINDS

import scanfit
from scanfit import ScanfitError, files
from scanfit.pipeline.stream import InputsFailed
from scanfit.workflows import publish

RUNS = Path(__file__).parents[1] / "model/kinds-2"
CLASSES, MASKS = RUNS.with_name("format-2"), RUNS / "masks-2d"
RESULTS = ["validation.csv", "history.csv", "seen.safetensors", "report.html", "metrics.json"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def mine(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
    return path


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("train", name) for name in (*RESULTS, ".unfinished/notes.txt")),
        ("train", "breastmnist_test_[AUC]0.500_[ACC]0.500@out.csv"),
        ("pretrain", "history.csv"),
        ("search", "search.csv"),
        ("evaluate", "report.html"),
        ("export", "m.onnx"),
        ("export", "m.card.md"),
    ],
)
def test_a_users_file_is_refused_before_any_work(command, name, tmp_path):
    out = tmp_path / "out"
    file = mine(out / name)
    arguments = {"evaluate": [CLASSES, "no data"], "export": [CLASSES]}.get(command, ["no data"])
    options = {"lr": "0.1,0.2"} if command == "search" else {}
    with pytest.raises(ScanfitError, match="stay as they are"):
        getattr(scanfit, command)(
            *arguments, out=out / "m.onnx" if command == "export" else out, **options
        )
    assert contents(out) == {file: b"mine"}


def test_a_file_that_appears_during_training_stays_and_the_run_resumes(tmp_path, monkeypatch):
    data, out = made.class_folders(tmp_path / "data", 20), tmp_path / "out"
    others = [mine(out / name) for name in (".partial-notes", "notes.csv")]
    write_history_and_splits = publish.write_history_and_splits
    with monkeypatch.context() as patch:
        patch.setattr(
            publish,
            "write_history_and_splits",
            lambda *a: mine(out / "report.html") and write_history_and_splits(*a),
        )
        with pytest.raises(ScanfitError, match=r"report\.html"):
            scanfit.train(data, out=out, **made.QUICK)
    others.append((out / "report.html").rename(out / "my report.html"))
    history = (out / "history.csv").read_text()
    (out / "history.csv").write_text(history + "a note")
    with pytest.raises(ScanfitError, match=r"history\.csv"):
        scanfit.train(data, out=out, resume=True, **made.QUICK)
    (out / "history.csv").write_text(history)
    assert scanfit.train(data, out=out, resume=True, **made.QUICK).metrics["test"]
    assert [file.read_text() for file in others] == ["mine"] * 3
    assert not (out / ".unfinished").exists()


def test_links_stay_and_clearing_the_cache_spares_other_files(tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(tmp_path / "unmounted")
    with pytest.raises(ScanfitError, match="stay as they are"):
        files.write_text(tmp_path / "link", "text")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    own, cached = mine(tmp_path / "scanfit/notes.txt"), mine(tmp_path / "scanfit/arrays/shard")
    files.clear_cache()
    assert own.exists() and not cached.exists()


def scans(folder):
    """Six good inputs and five bad ones."""
    good = [made.save(folder / f"{n}.png", made.picture(n, lesion=True)) for n in range(6)]
    bad = [mine(folder / "text1.png"), mine(folder / "text2.png"), folder / "missing.png"]
    bad.append(made.nifti(folder / "volume.nii.gz", made.volume(0)[0]))
    bad.append(made.nifti(folder / "two.nii.gz", np.random.default_rng(0).random((9, 9, 1, 2))))
    return good, bad


def test_classes_survive_bad_inputs_and_an_edited_table_stays(tmp_path):
    (good, bad), out = scans(tmp_path / "in"), tmp_path / "p.csv"
    with pytest.raises(InputsFailed, match=r"5 of 11 inputs") as caught:
        scanfit.predict(CLASSES, [*bad[:3], *good, *bad[3:]], out=out)
    assert set(caught.value.failures) == set(map(str, bad))
    assert f"(2): {bad[0]}, {bad[1]}" in str(caught.value)
    written, alone = pd.read_csv(out), scanfit.predict(CLASSES, good, out=out)
    for table in (written, caught.value.results):
        pd.testing.assert_frame_equal(
            table.filter(regex="image|p_"), alone.filter(regex="image|p_")
        )
    with pytest.raises(InputsFailed, match="2 of 2"):
        scanfit.predict(CLASSES, bad[:2], out=out)
    assert len(pd.read_csv(out)) == 6
    out.write_text(edited := out.read_text().replace("False", "True", 1) + "\n")
    with pytest.raises(ScanfitError, match="changed since"):
        scanfit.predict(CLASSES, good, out=out)
    assert out.read_text() == edited


@pytest.mark.parametrize("command", ["predict", "explain"])
def test_a_rerun_finishes_the_job_and_keeps_corrections(command, tmp_path):
    (good, bad), out, call = scans(tmp_path / "in"), tmp_path / "out", getattr(scanfit, command)
    twins = [made.save(tmp_path / f"in/twin.{end}", made.picture(7)) for end in ("png", "jpg")]
    with pytest.raises(InputsFailed, match="share an output file") as caught:
        call(MASKS, [*bad, *twins, *good, good[0]], out=out)
    assert len(caught.value.results) == 6 and len(caught.value.failures) == 7
    assert sorted(path.name for path in out.glob("*.png")) == [path.name for path in good]

    corrected = made.save(out / "2.png", np.eye(32, dtype=np.uint8) * 4).read_bytes()
    left_by_a_kill = mine(out / ".partial-0123abcd-3.png")
    made.save(bad[0], made.picture(8))
    assert len(call(MASKS, [bad[0], *good], out=out)) == 7
    assert (out / "2.png").read_bytes() == corrected and (out / "text1.png").exists()
    assert not left_by_a_kill.exists()
    if command == "predict":
        sizes = pd.read_csv(out / "measurements.csv")
        assert len(sizes) == 14 and list(sizes.query("mask == '2.png'")["size"]) == [0, 32]

    before, namesake = contents(out), made.save(tmp_path / "other/1.png", made.picture(9))
    for inputs in (namesake, out / "1.png"):
        with pytest.raises(ScanfitError, match="stay as they are"):
            call(MASKS, inputs, out=out)
    assert contents(out) == before


def test_masks_come_back_in_the_colours_that_they_were_learnt_from(tmp_path):
    model, (_, (picture, *_)) = scanfit.load(MASKS), KINDS["masks-2d"](tmp_path / "data")
    model.target = replace(model.target, colours={1: "#ff0000", 4: "#00ff00"})
    scanfit.predict(model, picture, out=tmp_path)
    shown, (mask,) = np.array(Image.open(tmp_path / "0.png").convert("RGB")), model.predict(picture)
    np.testing.assert_array_equal(shown, np.dstack([mask == 1, mask == 4, mask < 0]) * 255)


def test_outputs_inside_the_input_folder_are_not_inputs_of_a_rerun(tmp_path):
    for number in range(3):
        made.save(tmp_path / f"{number}.png", made.picture(number))
    for _ in range(2):
        assert len(scanfit.explain(CLASSES, tmp_path, out=tmp_path / "overlays")) == 3


def test_measurements_have_the_scans_units_and_grow_with_each_call(tmp_path):
    _, volumes = KINDS["masks-ct"](tmp_path / "ct")
    for volume in volumes:
        scanfit.predict(RUNS / "masks-ct", volume, out=tmp_path / "ml")
    table = pd.read_csv(tmp_path / "ml/measurements.csv")
    assert list(table["image"]) == [str(volume) for volume in volumes for _ in range(2)]
    assert list(table["structure"]) == [1, 2, 1, 2] and set(table["unit"]) == {"ml"}
    for row in table.itertuples():
        voxels = (nibabel.load(tmp_path / "ml" / row.mask).get_fdata() == row.value).sum()
        assert voxels and row.size == pytest.approx(voxels * 0.8 * 0.8 * 5 / 1000)

    _, (picture, *_) = KINDS["masks-2d"](tmp_path / "2d")
    spaced = made.dicom(
        tmp_path / "2d/images/a.dcm", np.array(Image.open(picture)), PixelSpacing=[2, 3]
    )
    scanfit.predict(MASKS, picture, spaced, out=tmp_path / "flat")
    table, mask = (
        pd.read_csv(tmp_path / "flat/measurements.csv"),
        Image.open(tmp_path / "flat/0.png"),
    )
    pixels = [(np.array(mask) == value).sum() for value in (1, 4)]
    assert list(table["unit"]) == ["px", "px", "mm2", "mm2"]
    assert list(table["size"]) == [*pixels, *np.multiply(pixels, 6)]
