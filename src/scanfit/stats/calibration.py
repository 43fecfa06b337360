"""Turning scores into probabilities, and measuring how well probabilities hold."""

import numpy as np
import scipy

from scanfit.stats.bootstrap import FEWEST_PATIENTS, Estimate, count_patients, estimate_of


def probabilities(logits: np.ndarray, independent: bool) -> np.ndarray:
    """`independent` is for multi-label tasks."""
    logits = logits.astype(float)
    return scipy.special.expit(logits) if independent else scipy.special.softmax(logits, axis=1)


def log_losses(
    logits: np.ndarray, truth: np.ndarray, independent: bool, known: np.ndarray | bool = True
) -> np.ndarray:
    """Each case's log loss. `known` is false where a finding wasn't recorded."""
    if independent:
        return ((np.logaddexp(0, logits) - truth * logits) * known).sum(axis=1)
    return -(truth * scipy.special.log_softmax(logits, axis=1)).sum(axis=1)


def calibrate(
    logits: np.ndarray,
    truth: np.ndarray,
    independent: bool,
    known: np.ndarray | bool = True,
    *,
    mix: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """A matrix and a bias for `logits @ matrix + bias`.

    The matrix is a positive temperature (one per label if `independent`), so the ranking stays.
    With `mix` it is free, and one class's score may speak for its neighbours. A weak prior keeps
    the result near the identity when cases are few or perfectly separated.
    """
    logits, classes = logits.astype(float), truth.shape[1]
    temperatures = classes if independent else 1

    def unpack(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bias, logs, free = np.split(values, [classes, classes + temperatures])
        return np.eye(classes) * np.exp(logs) + (free.reshape(classes, -1) if mix else 0), bias

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        matrix, bias = unpack(values)
        scaled = logits @ matrix + bias
        error = (probabilities(scaled, independent) - truth) * known
        slope = logits.T @ error
        by_log = slope.diagonal() * np.exp(values[classes : classes + temperatures])
        parts = [error.sum(axis=0), by_log if independent else [by_log.sum()]]
        gradient = np.concatenate(parts + [slope.ravel()] * mix)
        total = log_losses(scaled, truth, independent, known).sum()
        return total + prior @ values**2 / 2, gradient + prior * values

    prior = np.repeat([0.5, 2.0, 20.0], [classes, temperatures, classes**2 * mix])
    limits = [(-8, 8)] * len(prior)
    return unpack(scipy.optimize.minimize(loss, np.zeros(len(prior)), jac=True, bounds=limits).x)


def slope_and_intercept(
    truth: np.ndarray, chances: np.ndarray, patients: np.ndarray
) -> tuple[Estimate, Estimate]:
    """Of a logistic regression of the labels on the logits. Ideal are 1 and 0.

    The intercept is that at a slope of 1. Both are undefined with too few positive or negative
    patients, and so is the slope where the probabilities separate the labels completely.
    """
    slope = intercept = estimate_of(np.nan, np.nan, np.nan)
    if len(truth) and count_patients(np.c_[truth, ~truth], patients).min() >= FEWEST_PATIENTS:
        logits, ones = scipy.special.logit(chances.clip(1e-12, 1 - 1e-12)), np.ones(len(truth))
        intercept = _last_coefficient(ones[:, None], logits, truth, patients)
        if (
            logits[truth].min() < logits[~truth].max()
            and logits[truth].max() > logits[~truth].min()
        ):
            slope = _last_coefficient(np.c_[ones, logits], 0 * ones, truth, patients)
    return slope, intercept


def _last_coefficient(
    terms: np.ndarray, offset: np.ndarray, truth: np.ndarray, patients: np.ndarray
) -> Estimate:
    """By Newton's method. The Wald interval takes the larger of two variances: the model's, and
    the sandwich estimate by patient, which allows for their images being alike."""
    fitted = np.zeros(terms.shape[1])
    for _ in range(100):
        chances = scipy.special.expit(terms @ fitted + offset)
        inverse = np.linalg.pinv(terms.T * (chances * (1 - chances)) @ terms)
        pulls = (terms * (truth - chances)[:, None]) @ inverse
        if np.abs(step := pulls.sum(axis=0)).max() < 1e-7:
            by_patient = np.bincount(np.unique(patients, return_inverse=True)[1], pulls[:, -1])
            reach = 1.96 * np.sqrt(max(inverse[-1, -1], by_patient @ by_patient))
            return estimate_of(fitted[-1], fitted[-1] - reach, fitted[-1] + reach)
        fitted += step / max(1, np.abs(step).max())
    return estimate_of(np.nan, np.nan, np.nan)
