"""Finds the bands of patients who are lost at different rates, as when the well are discharged."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nephron.contract.columns import Floats
from nephron.contract.followup import FollowUp
from nephron.quantities import ACR, AGE, EGFR
from nephron.statistics.influence import weighted_mean

BANDS = ((EGFR, (15, 30, 45, 60)), (AGE, (65, 80)), (ACR, (30, 300)))
_MATTERS, _STANDARD_ERRORS = 0.03, 3  # of the observed risk; and of the change in it


def with_bands(followup: FollowUp, values: Mapping[str, Floats]) -> tuple[FollowUp, list[str]]:
    """Splits the strata by each quantity whose bands change the observed risk, and names those."""
    used: list[str] = []
    for quantity, cuts in BANDS if followup.lost.any() else ():
        band = np.where(
            np.isnan(own := values[quantity.name]), len(cuts) + 1, np.digitize(own, cuts)
        )
        split = replace(followup, strata=followup.strata * (len(cuts) + 2) + band)
        change = weighted_mean(split.event, split) - weighted_mean(followup.event, followup)
        if abs(change.value) > max(_MATTERS * followup.risk, _STANDARD_ERRORS * change.error):
            followup, used = split, [*used, quantity.name]
    return followup, used
