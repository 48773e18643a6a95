"""Logistic regression of the event by the horizon, with censoring weights."""

import numpy as np

from nephron.arrays import expit
from nephron.contract.columns import Floats
from nephron.contract.followup import FollowUp

_MOST_STEPS = 50  # reached only where the predictors tell events from the rest without fault


def fit_logistic(predictors: Floats, followup: FollowUp) -> Floats:
    """A coefficient for each row of `predictors`, by iteratively reweighted least squares."""
    logits = np.where(followup.event, 1.0, -1.0)
    coefficients: Floats = np.zeros(len(predictors))
    for _ in range(_MOST_STEPS):
        fitted = expit(logits)
        variance = fitted * (1 - fitted)
        working = followup.weights * (variance * logits + followup.event - fitted)
        information = (predictors * (followup.weights * variance)) @ predictors.T
        before = coefficients
        coefficients = np.asarray(np.linalg.lstsq(information, predictors @ working)[0], float)
        logits = (coefficients @ predictors).clip(-30, 30)
        if np.allclose(before, coefficients, rtol=1e-7, atol=1e-9):
            break
    return coefficients


def covariance(predictors: Floats, logits: Floats, followup: FollowUp) -> Floats:
    """The sandwich estimate, for the coefficients that gave these fitted `logits`."""
    fitted = expit(logits.clip(-30, 30))
    information = (predictors * (followup.weights * fitted * (1 - fitted))) @ predictors.T
    scores = predictors * (followup.weights * (followup.event - fitted))
    influences = np.linalg.pinv(information) @ np.array(list(map(followup.influence, scores)))
    return np.asarray(influences @ influences.T)
