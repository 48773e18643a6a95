"""Judges an estimate of GFR against measured GFR."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from nephron.columns import Floats, Mask
from nephron.statistics import Figures, gfr
from nephron.validation.cohort import Records
from nephron.validation.estimates import Estimates

HEADLINE = "P30 {p30} on {patients}"
NOTE = (
    "An error is the estimate minus the measurement, in mL/min/1.73 m2. P30 is the share within "
    "30% of the measurement. Brackets hold 95% confidence intervals."
)


def figures(estimates: Estimates, outcome: Floats) -> Figures:
    return gfr.accuracy(outcome, estimates.value)[0]


def brief(estimates: Estimates, outcome: Floats) -> dict[str, float]:
    return gfr.measures(estimates.value, outcome)


def side_by_side(ours: Estimates, theirs: Estimates, outcome: Floats) -> list[Figures]:
    return gfr.accuracy(outcome, ours.value, theirs.value)


def paired_tests(ours: Estimates, theirs: Estimates, outcome: Floats) -> dict[str, float]:
    own, other = ours.value - outcome, theirs.value - outcome
    return {
        "wilcoxon_errors": gfr.wilcoxon(own, other),
        "wilcoxon_sizes": gfr.wilcoxon(abs(own), abs(other)),
        "mcnemar_p30": gfr.mcnemar(*(gfr.within(e.value, outcome, 0.3) for e in (ours, theirs))),
    }


def bands(records: Records, estimates: Estimates) -> Iterator[tuple[str, Mask]]:
    # By estimate: bands of measured GFR would show a bias that is only regression to the mean.
    return by_egfr(estimates.value)


def by_egfr(egfr: Floats) -> Iterator[tuple[str, Mask]]:
    yield "eGFR under 30", egfr < 30
    yield "eGFR 30 to 60", (egfr >= 30) & (egfr <= 60)
    yield "eGFR over 60", egfr > 60


def line(original: Floats, outcome: Floats) -> tuple[float, float]:
    fit = stats.linregress(np.log(original), np.log(outcome))
    return float(fit.intercept), float(fit.slope)
