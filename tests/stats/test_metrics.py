import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics as sk

from scanfit.stats.bootstrap import estimate
from scanfit.stats.calibration import calibrate
from scanfit.stats.segmentation import MaskOutcomes, score_mask
from scanfit.stats.summary import summarise
from scanfit.stats.thresholds import choose_threshold
from scanfit.tasks.classify.outcomes import ClassOutcomes


def outcomes(kind, classes, seed=0, count=120, positive=1):
    """Scores are rounded, so that there are ties."""
    rng = np.random.default_rng(seed)
    several = kind == "multilabel"
    truth = (
        rng.random((count, classes)) < 0.3
        if several
        else np.eye(classes, dtype=bool)[np.arange(count) % classes]
    )
    logits = (truth + rng.normal(size=truth.shape)).round(1)
    chances = expit(logits) if several else softmax(logits, axis=1)
    said = chances > 0.5 if several else np.eye(classes, dtype=bool)[chances.argmax(1)]
    return ClassOutcomes(kind, tuple("abcde"[:classes]), positive, truth, chances, said)


@pytest.mark.parametrize(
    ("kind", "classes", "task"),
    [
        ("binary", 2, "binary-class"),
        ("multiclass", 4, "multi-class"),
        ("ordinal", 5, "ordinal-regression"),
        ("multilabel", 3, "multi-label, binary-class"),
    ],
)
def test_auc_and_accuracy_equal_medmnist(kind, classes, task):
    from medmnist.evaluator import getACC, getAUC

    found = outcomes(kind, classes)
    labels = found.truth.astype(int) if kind == "multilabel" else found.truth.argmax(1)
    ours = summarise(found, np.arange(120))
    assert ours["auc"]["value"] == pytest.approx(getAUC(labels, found.probabilities, task))
    assert ours["medmnist_accuracy"]["value"] == pytest.approx(
        getACC(labels, found.probabilities, task)
    )


@given(st.integers(0, 1000))
def test_weighted_metrics_equal_scikit_learn(seed):
    weights = np.random.default_rng(seed).integers(0, 4, 120).astype(float)
    two, grades = outcomes("binary", 2, seed, positive=0), outcomes("ordinal", 5, seed)
    truth, said, chance = two.truth[:, 0], two.decisions[:, 0], two.probabilities[:, 0]
    expected = {
        "auc": sk.roc_auc_score(truth, chance, sample_weight=weights),
        "average_precision": sk.average_precision_score(truth, chance, sample_weight=weights),
        "sensitivity": sk.recall_score(truth, said, sample_weight=weights),
        "specificity": sk.recall_score(~truth, ~said, sample_weight=weights),
        "f1": sk.f1_score(truth, said, sample_weight=weights),
        "balanced_accuracy": sk.balanced_accuracy_score(truth, said, sample_weight=weights),
        "brier": sk.brier_score_loss(truth, chance, sample_weight=weights),
    }
    ours = two.measure(weights[None])
    assert {name: ours[name][0] for name in expected} == pytest.approx(expected)
    pair = grades.truth.argmax(1), grades.decisions.argmax(1)
    kappa = sk.cohen_kappa_score(*pair, weights="quadratic", sample_weight=weights)
    assert grades.measure(weights[None])["kappa"][0] == pytest.approx(kappa)


def test_repeating_a_patients_image_does_not_narrow_the_interval():
    found, rows = outcomes("binary", 2), np.arange(120).repeat(5)
    once = estimate(found.measure, np.arange(120))["auc"]
    assert estimate(found[rows].measure, rows)["auc"] == pytest.approx(once)
    naive = estimate(found[rows].measure, np.arange(600))["auc"]
    assert naive["high"] - naive["low"] < 0.6 * (once["high"] - once["low"])


def test_auc_of_one_class_is_undefined():
    assert (
        summarise(outcomes("binary", 2)[np.arange(0, 120, 2)], np.arange(60))["auc"]["value"]
        is None
    )


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("youden", 0.65),
        ("f1", 0.25),
        ("eer", 0.45),
        ("sens@1", 0.25),
        ("sens@0.5", 0.65),
        ("spec@0.7", 0.45),
    ],
)
def test_thresholds_by_hand(rule, expected):
    truth = np.array([1, 1, 1, 0, 1, 0, 1, 0, 0], dtype=bool)
    scores = np.array([0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1])
    assert choose_threshold(truth, scores, rule) == pytest.approx(expected)


def test_calibration_recovers_a_known_temperature():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (20000, 2))
    matrix, bias = calibrate(
        3 * logits + 3, rng.random(logits.shape) < expit(logits), independent=True
    )
    np.testing.assert_allclose(matrix, np.eye(2) / 3, atol=0.02)
    np.testing.assert_allclose(bias, -1, atol=0.08)


def test_surface_distances_equal_monai():
    from monai.metrics import compute_hausdorff_distance, compute_surface_dice

    x, y, z = np.ogrid[:24, :24, :12]
    truth, found = (
        (x - at) ** 2 + (y - 12) ** 2 + 4 * (z - 6) ** 2 < r**2 for at, r in ((11, 7), (13, 8))
    )
    pair, spacing = [torch.from_numpy(mask)[None, None] for mask in (found, truth)], (0.5, 0.8, 2.0)
    dice, hd95, surface, _ = score_mask(truth, found, spacing)
    assert dice == pytest.approx(sk.f1_score(truth.ravel(), found.ravel()))
    assert hd95 == pytest.approx(
        compute_hausdorff_distance(*pair, True, percentile=95, spacing=spacing).item()
    )
    assert surface == pytest.approx(
        compute_surface_dice(*pair, [1.0], True, spacing=spacing).item()
    )


def test_empty_masks_count_as_false_positives_and_not_in_dice():
    full, empty = np.ones((3, 3), bool), np.zeros((3, 3), bool)
    pairs = [(full, full), (full, empty), (empty, full), (empty, empty), (empty, empty)]
    found = MaskOutcomes(("a",), np.array([[score_mask(*pair, (1, 1))] for pair in pairs]))
    figures = summarise(found, np.arange(5))
    assert (figures["dice"]["value"], figures["false_positive_rate"]["value"]) == pytest.approx(
        (0.5, 1 / 3)
    )
