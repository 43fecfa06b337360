import json
import shutil
from pathlib import Path

import made
import numpy as np
import pytest

import scanfit
from scanfit.model.folder import FORMAT


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_format_opens_whole(version, tmp_path):
    folder = Path(__file__).with_name(f"format-{version}")
    images = np.stack([made.picture(number, number % 2) for number in range(40)])
    stored = scanfit.files.read_csv(folder / "predictions.csv")
    rows = stored["image"].astype(int)
    found = scanfit.load(folder, precision="fp32").predict(images[rows])
    np.testing.assert_allclose(found["p_1"], stored["p_1"], atol=1e-4)
    again = scanfit.evaluate(folder, (images, np.arange(40) % 2), out=tmp_path)
    assert again.metrics["test"]["cases"] == len(stored)
    assert len(scanfit.compare(folder, again))


def flip_a_byte(file):
    content = bytearray(file.read_bytes())
    content[-9] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", flip_a_byte, "model.safetensors is damaged"),
        ("model.safetensors", Path.unlink, "model.safetensors is damaged or missing"),
        ("run.json", lambda file: file.write_text("{"), "run.json is damaged"),
        ("run.json", Path.unlink, "not a finished run"),
        ("run.json", lambda file: file.write_text(json.dumps({"format_version": 99})), "Upgrade"),
    ],
)
def test_a_damaged_or_newer_run_gets_a_clear_message(run, tmp_path, name, damage, message):
    damage(shutil.copytree(run, tmp_path / "run") / name)
    with pytest.raises(scanfit.ScanfitError, match=message):
        scanfit.load(tmp_path / "run")


def test_paths_and_arrays_agree(run, tmp_path):
    model, pixels = scanfit.load(run), made.picture(500, lesion=True)
    by_path = model.predict(made.save(tmp_path / "a.png", pixels))
    assert list(by_path)[:4] == ["image", "prediction", "p_lesion", "p_normal"]
    for array in (pixels, pixels[None], np.dstack([pixels] * 3), pixels / 255):
        assert model.predict(array)["p_lesion"][0] == pytest.approx(
            by_path["p_lesion"][0], abs=1e-5
        )


def test_a_knee_is_unusual_to_a_chest_model(real_data, tmp_path):
    chests = sorted((real_data / "chest/images").iterdir())
    rows = [f"{file},{number % 2}" for number, file in enumerate(chests[:1200:6])]
    (tmp_path / "t.csv").write_text("\n".join(["image,label", *rows]))
    model = scanfit.load(
        scanfit.train(tmp_path / "t.csv", out=tmp_path / "run", size=64, **made.QUICK)
    )
    assert model.predict(sorted((real_data / "knee/val/2").iterdir())[:50])["unusual"].mean() > 0.9
    assert model.predict(chests[-100:])["unusual"].mean() < 0.08
