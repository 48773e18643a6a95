"""Faults in a cohort's follow-up that would give a believable wrong risk."""

import numpy as np

from nephron.contract.columns import Mask
from nephron.contract.followup import FollowUp
from nephron.contract.refusals import Refusals, unusable

_MAX_UNKNOWN = 0.05
_MAX_LUMP = 0.1  # of the events, at one instant
_LEAST_TO_JUDGE = 10  # events


def check_known(unknown: Refusals, rows: Mask, who: str) -> None:
    """Stops if many of `rows` have no outcome, as that is seldom blank or invalid by chance."""
    causes = unknown.counts(rows)
    if (count := sum(causes.values())) > max(2, _MAX_UNKNOWN * rows.sum()):
        raise unusable(
            f"the outcome is unknown in {count:,} of the {rows.sum():,} {who}, and leaving those "
            f"out would bias the risk. The commonest cause is {next(iter(causes))}"
        )


def check_times(followup: FollowUp, period: str) -> None:
    """Stops if the times cannot say which events came between the start and the horizon."""
    times = followup.time[followup.event]
    if len(times) < _LEAST_TO_JUDGE or (times == followup.horizon).all():
        return  # the file says only whether, and gives the horizon as everyone's follow-up

    def is_lump(at: float) -> bool:
        count = np.isclose(times, at, rtol=0.001, atol=0).sum()
        return bool(count - 3 * np.sqrt(count) > _MAX_LUMP * len(times))

    if not (times % 1).any():
        raise unusable("followup is in whole years, which is too coarse for a risk; give days")
    if is_lump(followup.horizon):
        raise unusable(
            f"many events fall at exactly {period}, so followup is rounded too coarsely or was "
            "capped there; give each event's own time, in days"
        )
    if is_lump(0):
        raise unusable(
            "many events have a followup of 0; remove the patients who had the event before they "
            "entered, or give the time in days"
        )
