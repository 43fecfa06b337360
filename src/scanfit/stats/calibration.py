"""Turning scores into probabilities, by a small model fitted on cases that the network wasn't."""

import numpy as np
import scipy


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
