import functools
import hashlib
import http.server
import json
import threading

import made
import numpy as np
import pytest

from scanfit import ScanfitError
from scanfit.dataset.classes import class_target
from scanfit.io.layouts import arrays, find
from scanfit.io.manifest import Case, Manifest
from scanfit.io.scan import Source


def files(root, *names):
    for number, name in enumerate(names):
        made.save(root / name, made.picture(number), format="PNG")
    return root


def test_litter_and_other_spellings_of_splits_change_nothing(tmp_path):
    files(tmp_path, "Train/a/1.PNG", "valid/a/x é.png", "Testing/b/3.png", "auto_test/b/3.png")
    files(tmp_path, "__MACOSX/Train/a/1.png", "Train/a/._1.png", "Train/.ipynb_checkpoints/1.png")
    files(tmp_path, "Train/a/Thumbs.db", ".DS_Store")
    found = {(case.split, *case.labels) for case in find([tmp_path]).cases}
    assert found == {("train", "a"), ("val", "a"), ("test", "b")}


def test_an_image_outside_the_class_folders_is_not_dropped_silently(tmp_path):
    (finding,) = find([files(tmp_path, "a/1.png", "b/2.png", "loose.png")]).findings
    assert (finding.kind, finding.files) == ("unused", (str(tmp_path / "loose.png"),))


def test_tuberculosis_sets_as_they_unpack_and_flat(tmp_path):
    names = [
        "MontgomerySet/CXR_png/MCUCXR_0001_0.png",
        "ChinaSet_AllFiles/CXR_png/CHNCXR_0001_1.png",
    ]
    files(tmp_path / "tb", *names, "MontgomerySet/ManualMask/leftMask/MCUCXR_0001_0.png")
    files(tmp_path / "flat", "MCUCXR_0001_0.png", "CHNCXR_0001_1.png")
    files(tmp_path / "DatasetA", "Training/nx1.jpg", "Testing/px12.jpg")
    for folder in ("tb", "flat"):
        found = [(case.site, *case.labels) for case in find([tmp_path / folder]).cases]
        assert found == [("CH", "tb"), ("MC", "normal")]
    indian = find([tmp_path / "DatasetA"])
    assert [(c.site, c.split, *c.labels) for c in indian.cases] == [
        ("IN", "test", "tb"),
        ("IN", "train", "normal"),
    ]
    assert class_target(indian).classes[class_target(indian).positive] == "tb"


def test_tuberculosis_files_sorted_by_hand_keep_their_folders(tmp_path):
    files(tmp_path / "same", "ill/MCUCXR_0001_1.png", "well/MCUCXR_0002_0.png")
    files(tmp_path / "parts", "part1/MCUCXR_0001_1.png", "part2/MCUCXR_0002_1.png")
    assert [case.labels for case in find([tmp_path / "same"]).cases] == [("tb",), ("normal",)]
    assert [case.labels for case in find([tmp_path / "parts"]).cases] == [("tb",), ("tb",)]
    names = "cavity/MCUCXR_0001_1.png", "clear/MCUCXR_0002_0.png", "clear/MCUCXR_0003_1.png"
    files(tmp_path / "own", *names)
    assert [c.labels[0] for c in find([tmp_path / "own"]).cases] == ["cavity", "clear", "clear"]


def test_nih_as_it_unpacks(tmp_path):
    files(tmp_path, "images_001/images/a.png", "images_002/images/b.png")
    rows = "Image Index,Finding Labels,Patient ID\n"
    rows += "a.png,Mass|Edema,1\nb.png,No Finding,2\nc.png,Mass,3"
    (tmp_path / "Data_Entry_2017_v2020.csv").write_text(rows)
    (tmp_path / "train_val_list.txt").write_text("a.png\nc.png\n")
    (tmp_path / "test_list.txt").write_text("b.png\n")
    manifest = find([tmp_path])
    assert [(c.labels, c.patient, c.split) for c in manifest.cases] == [
        (("Mass", "Edema"), "1", "train"),
        ((), "2", "test"),
    ]
    assert len(class_target(manifest).classes) == 14


@pytest.mark.parametrize(
    ("labels", "structures"),
    [
        ({"0": "background", "1": "edema", "4": "core"}, {"edema": (1,), "core": (4,)}),
        ({"background": 0, "whole": [1, 4], "core": 4}, {"whole": (1, 4), "core": (4,)}),
    ],
)
def test_decathlon_and_nnunet_folders(tmp_path, labels, structures):
    image, mask = made.volume(0)
    for name in ("imagesTr/a_0000.nii.gz", "imagesTr/a_0001.nii.gz", "imagesTs/b_0000.nii.gz"):
        made.nifti(tmp_path / name, image)
    made.nifti(tmp_path / "labelsTr/a.nii.gz", mask)
    (tmp_path / "dataset.json").write_text(
        json.dumps({"labels": labels, "channel_names": {"0": "CT", "1": "T2"}})
    )
    manifest = find([tmp_path])
    assert [len(case.image.files) for case in manifest.cases] == [2]
    assert (manifest.cases[0].declared, manifest.modalities) == (structures, ("ct", "t2"))


@pytest.mark.parametrize(
    ("names", "positive", "expected"),
    [
        (["Normal", "Effusion"], (), "Effusion"),
        (["benign", "malignant"], (), "malignant"),
        (["no_tumor", "glioma"], (), "glioma"),
        (["normal", "nodule"], (), "nodule"),
        (["notumor", "glioma"], (), "glioma"),
        (["Parasitized", "Uninfected"], (), "Parasitized"),
        (["benign", "normal"], (), "benign"),
        (["normal", "nonunion"], (), "nonunion"),
        (["benign", "non-hodgkin"], (), "non-hodgkin"),
        (["control", "normal pressure hydrocephalus"], (), "normal pressure hydrocephalus"),
        (["COVID", "non-COVID"], (), "COVID"),
        (["10", "9"], (), "10"),
        (["cat", "dog"], ("cat",), "cat"),
        (["0", "1", "2", "3", "4"], ("2", "3", "4"), "2+3+4"),
    ],
)
def test_positive_class(names, positive, expected):
    target = class_target(Manifest([Case(Source(name), (name,)) for name in names]), positive)
    assert target.classes[target.positive] == expected


def test_patient_pattern_must_match_every_name(tmp_path):
    files(tmp_path, "a/p1_x.png", "b/p1_y.png")
    assert [case.patient for case in find([tmp_path], patient_pattern=r"p(\d)_").cases] == [
        "1",
        "1",
    ]
    with pytest.raises(ScanfitError, match="p1_y"):
        find([tmp_path], patient_pattern=r"p(\d)_x")


def test_every_medmnist_set_is_recognised(tmp_path):
    kinds = {"binary-class": "binary", "multi-class": "multiclass", "ordinal-regression": "ordinal"}
    assert len(arrays.catalogue()) == 18
    for name, info in arrays.catalogue().items():
        shape = (8, 8, 8) if name.endswith("3d") else (8, 8, 3)[: 2 + (info["n_channels"] == 3)]
        labels = np.eye(2, 14, dtype=int) if name == "chestmnist" else np.array([[0], [1]])
        np.savez(
            tmp_path / f"{name}_64.npz",
            train_images=np.zeros((2, *shape), "u1"),
            train_labels=labels,
        )
        manifest = find([tmp_path / f"{name}_64.npz"])
        target = class_target(manifest)
        assert (target.kind, target.classes) == (
            kinds.get(info["task"], "multilabel"),
            tuple(info["label"].values()),
        )
        assert len(manifest.cases[0].image.array) == info["n_channels"]


def test_download_is_checked(tmp_path, monkeypatch):
    np.savez(
        file := tmp_path / "set.npz", test_images=np.zeros((3, 8, 8), "u1"), test_labels=[0, 1, 0]
    )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        info = arrays.catalogue()["breastmnist"]
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setitem(info, "url_64", f"http://127.0.0.1:{server.server_port}/set.npz")
        try:
            with pytest.raises(ScanfitError, match="checksum"):
                find(["medmnist:breastmnist_64"])
            monkeypatch.setitem(info, "MD5_64", hashlib.md5(file.read_bytes()).hexdigest())
            assert len(find(["medmnist:breastmnist_64"]).cases) == 3
        finally:
            server.shutdown()


def test_a_table_in_the_folder_beats_the_folders_names(tmp_path):
    made.table(tmp_path, ["part1/a.png,x,1", "part2/b.png,x,1"], "image,label,patient")
    (tmp_path / "notes.csv").write_text("day,note\n1,none")
    assert [(case.labels, case.patient) for case in find([tmp_path]).cases] == [(("x",), "1")] * 2


def test_numbered_volumes_are_not_channels(tmp_path):
    for name in ("a/vol_0000.nii", "a/vol_0001.nii", "b/vol_0000.nii", "b/vol_0001.nii"):
        made.nifti(tmp_path / name, made.volume(0)[0])
    assert len(find([tmp_path]).cases) == 4


def test_pretraining_sees_the_splits_of_a_mask_layout(tmp_path):
    files(tmp_path, "images/train/a_0000.png", "images/test/b.png")
    files(tmp_path, "masks/train/a_0000_mask.png", "masks/test/b.png")
    for labelled in (True, False):
        assert [case.split for case in find([tmp_path], labelled=labelled).cases] == [
            "test",
            "train",
        ]
