"""Recalibrates a risk: a line in its logit and, where the patients call for one, a shift by age.

A model that ignores death overstates the risk of the old above all, which no line can mend.
"""

import numpy as np

from nephron.arrays import logit
from nephron.contract.columns import Floats
from nephron.contract.followup import FollowUp
from nephron.engine.calibration import Line
from nephron.statistics.logistic import covariance, fit_logistic
from nephron.statistics.risk import calibration_line

_PIVOT = 70  # years of age, where the shift is 0 and may bend
_EVENTS_EACH_SIDE = 20
_CLEAR = 9.21  # chi-squared with two degrees of freedom, at p = 0.01


def fit_line(risk: Floats, followup: FollowUp, age: Floats | None) -> Line:
    if age is not None and (line := _with_age(risk, followup, age)):
        return line
    intercept, slope = calibration_line(risk, followup)
    return Line(intercept=intercept, slope=slope.value)


def _with_age(risk: Floats, followup: FollowUp, age: Floats) -> Line | None:
    sides = (age < _PIVOT, age > _PIVOT)
    if min((side & followup.event).sum() for side in sides) < _EVENTS_EACH_SIDE:
        return None
    youngest, oldest = np.quantile(age, [0.01, 0.99]).round()
    if not youngest < _PIVOT < oldest:
        return None
    ages = [float(youngest), _PIVOT, float(oldest)]
    shapes = [np.interp(age, ages, ends) for ends in ([1, 0, 0], [0, 0, 1])]
    predictors = np.array([np.ones(len(risk)), logit(risk), *shapes])
    found = fit_logistic(predictors, followup)
    spread = covariance(predictors, found @ predictors, followup)[2:, 2:]
    if found[2:] @ np.linalg.pinv(spread) @ found[2:] < _CLEAR:
        return None
    intercept, slope, young, old = found.tolist()
    return Line(intercept=intercept, slope=slope, by_age=[ages, [young, 0, old]])
