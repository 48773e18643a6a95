"""Judges a risk against who reached kidney replacement by the horizon."""

from collections.abc import Iterator

from nephron.columns import Floats, Mask
from nephron.quantities import EGFR
from nephron.spec import Field
from nephron.statistics import Figure, Figures, risk
from nephron.validation.cohort import Records
from nephron.validation.estimates import Estimates
from nephron.validation.targets.gfr import by_egfr

HEADLINE = "AUC {auc} on {patients} with {events:,} events"
NOTE = (
    "Patients who died or were lost before the horizon are left out, so the figures are for those "
    "who live, and are followed, that long. Kaplan-Meier keeps them in: the further it lies below "
    "the share with an event, the more the observed risk is overstated. "
    "Brackets hold 95% confidence intervals."
)


def figures(estimates: Estimates, outcome: Floats) -> Figures:
    cut_off, sensitivity, specificity = map(Figure, risk.youden(estimates.value, outcome == 1))
    return {
        "auc": risk.auc(estimates.value, outcome == 1),
        **risk.calibration(estimates.value, outcome == 1),
        "youden_cut_off": cut_off,
        "sensitivity": sensitivity,
        "specificity": specificity,
    }


def brief(estimates: Estimates, outcome: Floats) -> dict[str, float]:
    found = figures(estimates, outcome)
    main = ("auc", "brier", "observed_over_expected", "calibration_slope")
    return {"events": float(outcome.sum())} | {name: found[name].value for name in main}


def side_by_side(ours: Estimates, theirs: Estimates, outcome: Floats) -> list[Figures]:
    pair = (ours.value, theirs.value, outcome == 1)
    gap, *_ = risk.auc_difference(*pair, risk.NON_INFERIORITY_MARGIN)
    difference = {"auc": gap, "brier": risk.brier_difference(*pair)}
    return [figures(ours, outcome), figures(theirs, outcome), difference]


def paired_tests(ours: Estimates, theirs: Estimates, outcome: Floats) -> dict[str, float]:
    return risk.auc_tests(ours.value, theirs.value, outcome == 1)


def bands(records: Records, estimates: Estimates) -> Iterator[tuple[str, Mask]]:
    return by_egfr(records.values(Field(EGFR)))


def line(original: Floats, outcome: Floats) -> tuple[float, float]:
    intercept, slope = risk.calibration_line(original, outcome == 1)
    return intercept, slope.value
