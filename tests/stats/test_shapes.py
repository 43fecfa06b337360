"""Sizes, agreement and lesions, against geometry and hand-worked cases."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.special import ellipe
from skimage.measure import label, regionprops

from scanfit.stats.segmentation import MaskOutcomes, compare_objects, score_mask
from scanfit.stats.shapes import Objects
from scanfit.stats.summary import summarise


@pytest.mark.parametrize("angle", [0, 0.4, 0.8])
@pytest.mark.parametrize(("long", "spacing"), [(20, (1, 1)), (30, (0.2, 0.2)), (30, (0.3, 0.5))])
def test_an_ellipse_has_its_area_diameter_and_circumference(angle, long, spacing):
    y, x = (axis * step for axis, step in zip(np.ogrid[-170:170, -170:170], spacing, strict=True))
    turned, short = (x + 0.13 + 1j * (y - 0.07)) * np.exp(1j * angle), 0.7 * long
    mask = (turned.real / long) ** 2 + (turned.imag / short) ** 2 < 1
    found = Objects(mask).measured(np.diag(spacing))
    around = 4 * long * ellipe(1 - 0.7**2)
    assert found["size"] == pytest.approx(np.pi * long * short, rel=0.01)
    assert found["diameter"] == pytest.approx(2 * long, abs=max(spacing))
    assert found["circumference"] == pytest.approx(around, rel=0.005)
    mask[168:172, 168:172], mask[0, 0] = False, True  # a hole and a speck change no length
    others = Objects(mask).measured(np.diag(spacing))
    assert others | {"size": 0} == pytest.approx(found | {"size": 0})


def test_objects_and_diameters_are_scikit_images():
    mask = np.random.default_rng(0).random((60, 70)) > 0.7
    regions, objects = regionprops(label(mask)), Objects(mask)
    assert list(objects.sizes) == [region.area for region in regions]
    longest = max(region.feret_diameter_max for region in regions)
    assert objects.measured(None)["diameter"] == pytest.approx(longest)
    assert set(Objects(mask & False).measured(None).values()) == {0}


def test_a_slanted_volume_is_measured_as_by_brute_force():
    mask = np.random.default_rng(0).random((6, 7, 5)) > 0.3
    steps = np.array([[0.5, 0, 0], [0, 0.8, -1.0], [0, 0, 3]])
    faces = [np.argwhere(mask) + sign * half for half in np.eye(3) / 2 for sign in (1, -1)]
    expected = {"size": mask.sum() * 0.0012, "diameter": pdist(np.vstack(faces) @ steps.T).max()}
    assert Objects(mask).measured(steps) == pytest.approx(expected)
    assert Objects(np.ones((1, 1, 1), bool)).measured(np.diag([1, 2, 3]))["diameter"] == 3


def test_lesions_and_agreement_of_hand_worked_cases():
    def squares(*boxes):
        mask = np.zeros((12, 60), bool)
        for left, side in boxes:
            mask[:side, left : left + side] = True
        return mask

    pairs = [
        (squares((0, 4), (10, 4), (20, 1)), squares((0, 5), (30, 3), (40, 1))),
        (squares((0, 10), (20, 4)), squares((0, 2), (20, 4))),  # 4% of a lesion don't find it
        (squares((0, 6)), squares((0, 6))),
        (squares(), squares((0, 3))),
    ]
    scores = np.array([[score_mask(*pair, (2, 2))] for pair in pairs])
    more = np.array([[compare_objects(*pair, 2 * np.eye(2))] for pair in pairs])
    outcomes = MaskOutcomes(("a",), scores, (), more[..., :6], more[..., 6:], "mm", 2)
    figures = summarise(outcomes, np.arange(4))
    found, false, own = (figures[key] for key in ("lesion_sensitivity", "false_lesions", "classes"))
    assert (found["found"], found["missed"], found["cases_with_several"]) == (3, 2, 2)
    assert found["low"] < found["value"] == 0.6 < found["high"]
    assert (false["count"], false["value"]) == (2, 0.5)
    errors = 4 * np.array([35 - 33, 20 - 116, 0])
    limit = own["a"]["size_upper_limit"]
    assert own["a"]["size_bias"]["value"] == pytest.approx(errors.mean())
    assert limit["value"] == pytest.approx(errors.mean() + 1.96 * errors.std(ddof=1))
    assert limit["low"] < limit["value"] < limit["high"] and limit["unit"] == "mm2"
    assert figures["hd95"]["unit"] == own["a"]["circumference_mae"]["unit"] == "mm"
