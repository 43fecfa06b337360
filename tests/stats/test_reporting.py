"""The counts, predictive values, calibration and differences that a paper reports."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn import metrics
from statsmodels.stats import proportion

from scanfit.stats.bootstrap import estimate_of, gap
from scanfit.stats.calibration import slope_and_intercept
from scanfit.stats.summary import by_level, summarise
from scanfit.tasks.classify.outcomes import ClassOutcomes


def findings(count=400, rates=(-1, -2, 0)):
    rng = np.random.default_rng(0)
    logits = rng.normal(rates, 1.5, (count, 3))
    truth, known = rng.random(logits.shape) < expit(logits), rng.random(logits.shape) < 0.9
    return ClassOutcomes("multilabel", tuple("abc"), 1, truth, expit(logits), logits > 0, known)


def test_counts_and_predictive_values_are_scikit_learns():
    found = findings()
    for at, ours in enumerate(summarise(found, np.arange(400))["classes"].values()):
        truth, said = (cells[found.known[:, at], at] for cells in (found.truth, found.decisions))
        tn, fp, fn, tp = metrics.confusion_matrix(truth, said).ravel()
        assert list(ours["counts"].values()) == [tp + fn, tn + fp, tp, fp, fn, tn]
        assert ours["ppv"]["value"] == pytest.approx(metrics.precision_score(truth, said))
        assert ours["npv"]["value"] == pytest.approx(metrics.precision_score(~truth, ~said))
        exact = proportion.proportion_confint(tp, tp + fp, method="beta")
        assert (ours["ppv"]["low"], ours["ppv"]["high"]) == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("images", [1, 4])
def test_calibration_is_statsmodels_logistic_regression(images):
    rng = np.random.default_rng(1)
    patients = np.arange(150).repeat(images)
    logits = rng.normal(0, 4, 150)[patients] + rng.normal(0, 0.3, len(patients))
    truth = rng.random(150)[patients] < expit(0.4 * logits - 1)
    ours = slope_and_intercept(truth, expit(logits), patients)
    ones, clusters = np.ones_like(logits), {"groups": patients, "use_correction": False}
    for figure, terms, offset in zip(
        ours, (np.c_[ones, logits], ones), (None, logits), strict=True
    ):
        model = sm.GLM(truth * 1, terms, sm.families.Binomial(), offset=offset)
        fits = model.fit(), model.fit(cov_type="cluster", cov_kwds=clusters)
        wider = max(fits, key=lambda fit: fit.bse[-1])
        expected = [wider.params[-1], *wider.conf_int()[-1]]
        assert list(figure.values()) == pytest.approx(expected, abs=1e-3)


def test_calibration_is_undefined_where_nothing_pins_it_down():
    chances, patients = np.linspace(0.1, 0.9, 40), np.arange(40)
    slope, intercept = slope_and_intercept(chances > 0.5, chances, patients)
    assert slope["value"] is None and intercept["value"] == pytest.approx(0, abs=1e-6)
    for truth in (patients % 10 == 0, patients < 0):
        assert [f["value"] for f in slope_and_intercept(truth, chances, patients)] == [None, None]


def test_a_gap_is_newcombes():
    one, other = (
        estimate_of(hits / count, *proportion.proportion_confint(hits, count, method="wilson"))
        for hits, count in ((12, 40), (50, 70))
    )
    ends = proportion.confint_proportions_2indep(50, 70, 12, 40, method="newcomb")
    assert list(gap(one, other).values()) == pytest.approx([50 / 70 - 12 / 40, *ends])
    assert gap(one, estimate_of(np.nan, np.nan, np.nan))["value"] is None


def test_groups_are_compared_on_the_same_findings():
    found, levels = findings(), np.repeat(["F", "M", "X"], [220, 170, 10])
    found.truth[220:, 1] = found.truth[390:, 0] = False
    women, men, few = by_level(found, np.arange(400), levels, brief=False).values()
    assert women["left_out"] == men["left_out"] == ["b"] and "differences" not in few

    def auc(level):
        rows = [(levels == level) & found.known[:, at] for at in range(3)]
        cells = ((found.truth[rows[at], at], found.probabilities[rows[at], at]) for at in (0, 2))
        return np.mean([metrics.roc_auc_score(*pair) for pair in cells])

    assert women["auc"]["value"] == pytest.approx(auc("F"))
    assert men["reference"] == "F"
    assert men["differences"]["auc"]["value"] == pytest.approx(auc("M") - auc("F"))
    assert men["differences"]["classes"]["a"]["ppv"]["low"] < 0
