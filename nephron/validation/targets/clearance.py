"""Judges residual kidney function against measured urea clearance: as a number, and at 2 mL/min."""

from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import PoissonRegressor

from nephron.columns import Floats, Mask
from nephron.residual import PRESERVED
from nephron.statistics import Figures, clearance, risk
from nephron.validation.cohort import Records
from nephron.validation.estimates import Estimates

HEADLINE = f"AUC {{auc}} on {{patients}}, {{events:,}} of them with {PRESERVED:g} mL/min or more"
NOTE = (
    f"An event is a urea clearance of {PRESERVED:g} mL/min or more. An error is the estimate minus "
    "the measurement, in mL/min. A mean error above 0, or observed / expected under 1, overstates "
    "kidney function and so risks too little dialysis. A model that estimates something other "
    "than urea clearance has only an AUC. Brackets hold 95% confidence intervals."
)


def figures(estimates: Estimates, outcome: Floats) -> Figures:
    found = {"auc": risk.auc(_rank(estimates), outcome >= PRESERVED)}
    if estimates.p_preserved is not None:
        found |= risk.calibration(estimates.p_preserved, outcome >= PRESERVED)
    return found | (clearance.accuracy(estimates.value, outcome) if estimates.to_scale else {})


def brief(estimates: Estimates, outcome: Floats) -> dict[str, float]:
    found = figures(estimates, outcome)
    main = ("auc", "observed_over_expected", "calibration_slope", "mean_error", "rmse")
    return {name: found[name].value for name in main if name in found}


def side_by_side(ours: Estimates, theirs: Estimates, outcome: Floats) -> list[Figures]:
    event = outcome >= PRESERVED
    gap, *_ = risk.auc_difference(_rank(ours), _rank(theirs), event, risk.NON_INFERIORITY_MARGIN)
    difference = {"auc": gap}
    if ours.p_preserved is not None and theirs.p_preserved is not None:
        difference["brier"] = risk.brier_difference(ours.p_preserved, theirs.p_preserved, event)
    if ours.to_scale and theirs.to_scale:
        difference["mae"] = risk.mean(abs(ours.value - outcome) - abs(theirs.value - outcome))
    return [figures(ours, outcome), figures(theirs, outcome), difference]


def paired_tests(ours: Estimates, theirs: Estimates, outcome: Floats) -> dict[str, float]:
    return risk.auc_tests(_rank(ours), _rank(theirs), outcome >= PRESERVED)


def bands(records: Records, estimates: Estimates) -> Iterator[tuple[str, Mask]]:
    yield "Not anuric", records.outcome > 0


def line(original: Floats, outcome: Floats) -> tuple[float, float]:
    """For the log of the mean, as a third of the clearances are 0 and have no log of their own."""
    fit = PoissonRegressor(alpha=0, solver="newton-cholesky").fit(
        np.log(original)[:, None], outcome
    )
    return float(fit.intercept_), float(fit.coef_[0])


def _rank(estimates: Estimates) -> Floats:
    return estimates.value if estimates.p_preserved is None else estimates.p_preserved
