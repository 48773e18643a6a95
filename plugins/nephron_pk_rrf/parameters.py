"""What a version of PK-RRF holds, and the predictors that it gives."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from nephron.arrays import Floats
from nephron.contract.strict import Strict
from nephron_pk_rrf.smooth import Smooth, Terms, linear

Ends = tuple[float, float]


class ErrorInterval(Strict):
    """At each of `estimates`, the 5% and 95% points of the error over the estimate's root."""

    estimates: list[float]
    below: list[float]
    above: list[float]

    def around(self, estimate: Floats) -> tuple[Floats, Floats]:
        low, high = (
            estimate + np.sqrt(estimate) * np.interp(estimate, self.estimates, side)
            for side in (self.below, self.above)
        )
        return np.maximum(low, 0), high


class Local(Strict):
    """A site's line on each predictor, with a Gaussian process if it has further markers."""

    smooth: Smooth | None
    log_clearance: Terms
    logit_preserved: Terms


class PkParameters(Strict):
    equation: Literal["basic", "clearance"]
    sessions_per_week: str
    smooth: Smooth
    log_clearance: Terms  # of the mean urea clearance
    logit_preserved: Terms
    log_dialytic_clearance: Terms | None = None
    local: Local | None = None
    interval: ErrorInterval
    prevalence_low: float  # the share of patients under 2 mL/min that all of these assume
    urea_ratio: float
    supported: dict[str, Ends]
    # Of the basic equation: the lowest b2m_pre that it takes without b2m_post.
    lowest_alone: float | None = None
    # Of the clearance-based equation: which sessions it knows.
    reduction_ratio: Ends | None = None
    farthest: float | None = None  # Mahalanobis distance

    def predictors(self, values: Mapping[str, Floats]) -> list[Floats]:
        """Log urea clearance, the logit of p_preserved and, if fitted, log dialytic clearance."""
        dialytic = [self.log_dialytic_clearance] if self.log_dialytic_clearance else []
        terms = [self.log_clearance, self.logit_preserved, *dialytic]
        places = self.smooth.place(values)
        found = [linear(places, each) for each in terms] + self.smooth.radial(places, terms)
        if local := self.local:
            terms = [local.log_clearance, local.logit_preserved]
            found[:2] = [linear(found[n, :, None], each) for n, each in enumerate(terms)]
            if local.smooth:
                found[:2] += local.smooth.radial(local.smooth.place(values), terms)
        return list(found)
