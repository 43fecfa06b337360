"""From a file to the answer: the exported graph and the manual's snippet agree with `predict`."""

import json
import re
import shutil
from pathlib import Path

import made
import nibabel
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from stored_inputs import KINDS

import scanfit

RUNS = Path(__file__).with_name("kinds-2")
MANUAL = (Path(__file__).parents[2] / "docs/commands.md").read_text()
(SNIPPET,) = (b for b in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if "onnx" in b)


def exported(kind, folder, **preprocessing):
    run = shutil.copytree(RUNS / kind, folder / "run")
    record = json.loads((run / "run.json").read_text())
    record["preprocessing"] |= preprocessing
    (run / "run.json").write_text(json.dumps(record))
    onnx.checker.check_model(scanfit.export(run, out=folder / "model.onnx"), full_check=True)
    return scanfit.load(run, precision="fp32"), onnxruntime.InferenceSession(folder / "model.onnx")


def pictures(folder):
    """Smaller and larger than the model's size and than the size to which pictures first shrink."""
    rng = np.random.default_rng(0)
    for height, width in ((17, 23), (90, 21), (30, 42), (363, 360), (1403, 1777)):
        pixels = rng.integers(70, 170, (height, width, 3), dtype=np.uint8)
        pixels[height // 4 : height // 2, width // 8 : width // 2] += 80
        pixels[: height // 9], pixels[:, -width // 7 :] = 0, 0
        yield made.save(folder / f"{height}.png", pixels, compress_level=0)
        if height < 1000:
            yield made.save(folder / f"{height}-grey.png", pixels[..., 0])
            yield made.save(folder / f"{height}-deep.png", pixels[..., 0].astype(np.uint16) * 16)
            Image.fromarray(pixels).quantize().save(palette := folder / f"{height}-palette.png")
            yield palette


@pytest.mark.parametrize(
    ("kind", "preprocessing"),
    [("findings-colour", {}), ("findings-colour", {"crop": True}), ("masks-2d", {})],
)
def test_the_manuals_snippet_gives_predicts_answer(kind, preprocessing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, session = exported(kind, tmp_path, **preprocessing)
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda _: session)
    for file in pictures(tmp_path):
        exec(SNIPPET.replace("new-xrays/normal/100.png", file.name), found := {})
        ours = model.predict(file)
        if kind == "masks-2d":
            assert found["decisions"][0].shape == ours[0].shape
            assert (found["decisions"][0] == ours[0]).mean() > 0.9999, file.name
        else:
            np.testing.assert_allclose(found["probabilities"], ours.filter(like="p_"), atol=1e-4)
            said = np.array(model.target.classes)[found["decisions"][0]]
            assert ["|".join(said) or "No Finding"] == list(ours["prediction"])


def test_volumes_of_other_sizes_and_spacings_give_predicts_answer(tmp_path):
    for kind in ("classes-3d", "masks-ct"):
        model, session = exported(kind, tmp_path / kind)
        voxels = nibabel.load(KINDS[kind](tmp_path / kind / "data")[1][1]).get_fdata(dtype="f4")
        finer, coarser = voxels.repeat(7, axis=0).repeat(2, axis=2), voxels[1:, ::2]
        for volume, spacing in ((finer, (0.8 / 7, 0.8, 2.5)), (coarser, (0.8, 1.6, 5))):
            file = made.nifti(tmp_path / "new.nii", volume, np.diag([*spacing, 1]))
            ours, inputs = model.predict(file), {"image": volume[None, None]}
            if kind == "masks-ct":
                (mask,) = session.run(["decisions"], inputs | {"spacing": np.array(spacing)})[0]
                assert mask.any() and (mask == ours[0]).mean() > 0.9999
            else:
                chances, _ = session.run(None, inputs)
                np.testing.assert_allclose(chances, ours.filter(like="p_"), atol=1e-4)
