import tempfile
from pathlib import Path

import made
import nibabel
import numpy as np
import SimpleITK as sitk
import torch
from hypothesis import given
from hypothesis import strategies as st

from scanfit.io.geometry import resize
from scanfit.io.scan import Source
from scanfit.io.writers import write_mask

ANATOMY = np.random.default_rng(0).integers(0, 200, (4, 5, 6)).astype(np.uint8)


@given(
    order=st.permutations([0, 1, 2]),
    signs=st.tuples(*[st.sampled_from([-1, 1])] * 3),
    spacing=st.tuples(*[st.floats(0.3, 6)] * 3),
    suffix=st.sampled_from([".nii.gz", ".nrrd", ".mha"]),
)
def test_any_orientation_gives_one_anatomy_and_a_mask_returns_to_its_grid(
    order, signs, spacing, suffix
):
    upright = nibabel.Nifti1Image(
        ANATOMY, nibabel.affines.from_matvec(np.diag(spacing), [3, -7, 9])
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        nibabel.save(upright.as_reoriented(np.column_stack([order, signs])), folder / "first.nii")
        file, written = folder / f"image{suffix}", folder / f"mask{suffix}"
        sitk.WriteImage(sitk.ReadImage(folder / "first.nii"), file)
        scan = made.read(file)
        write_mask(written, scan.pixels[0], Source.file(file), scan)
        before, after = sitk.ReadImage(file), sitk.ReadImage(written)
    np.testing.assert_array_equal(scan.pixels[0], ANATOMY)
    np.testing.assert_allclose(scan.spacing, spacing, atol=1e-4)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(after), sitk.GetArrayFromImage(before))
    for part in ("GetOrigin", "GetSpacing", "GetDirection"):
        np.testing.assert_allclose(getattr(after, part)(), getattr(before, part)(), atol=1e-5)


def test_a_mask_keeps_a_qform_that_differs_from_the_sform(tmp_path):
    image = nibabel.Nifti1Image(ANATOMY, np.diag([-1, 1, 1, 1]))
    image.set_qform(np.eye(4), code=1)
    image.header["descrip"] = "Doe, J"
    nibabel.save(image, file := tmp_path / "a.nii")
    scan = made.read(file)
    write_mask(tmp_path / "m.nii", scan.pixels[0], Source.file(file), scan)
    mask = nibabel.load(tmp_path / "m.nii")
    np.testing.assert_array_equal(scan.pixels[0], ANATOMY[::-1])
    np.testing.assert_array_equal(mask.get_qform(), image.get_qform())
    np.testing.assert_array_equal(mask.get_sform(), image.get_sform())
    assert b"Doe" not in (tmp_path / "m.nii").read_bytes()


def test_enlarging_a_volume_is_trilinear():
    volume = torch.from_numpy(ANATOMY).float()[None, None]
    expected = torch.nn.functional.interpolate(volume, (9, 7, 12), mode="trilinear")[0]
    np.testing.assert_allclose(resize(ANATOMY[None], (9, 7, 12)), expected, atol=1e-3)
