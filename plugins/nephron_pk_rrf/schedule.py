"""A week of dialysis, as the days from each session to the next."""

import re

import numpy as np

from nephron import Labels, Patients, Reason, Refusal
from nephron.columns import Floats, Indices

USUAL_DAYS = {
    "2": "Mon Thu",
    "3": "Mon Wed Fri",
    "4": "Mon Tue Thu Fri",
    "5": "Mon Tue Wed Thu Fri",
    "6": "Mon Tue Wed Thu Fri Sat",
    "7": "Mon Tue Wed Thu Fri Sat Sun",
}
_WEEK = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAYS = {day[:length]: n for n, day in enumerate(_WEEK) for length in range(2, len(day) + 1)}
_BAD_DAYS = Refusal(
    Reason.CONFLICTING_VALUES.value,
    "days",
    "days must name as many different weekdays as sessions_per_week, such as Tue Thu Sat",
)


def read_schedules(patients: Patients) -> tuple[Floats, Indices]:
    """Each patient's gaps, padded with zeros to seven, and how many sessions they have."""
    counts, days = patients["sessions_per_week"], patients["days"]
    sessions = counts.expand([int(count or 0) for count in counts.levels], np.intp)
    gaps = _gaps(Labels([USUAL_DAYS.get(count, "") for count in counts.levels], counts.codes))
    if (named := days != "").any():
        own = _gaps(days)
        agree = np.count_nonzero(own, axis=1) == sessions
        patients.refuse(named & ~agree, _BAD_DAYS)
        gaps[agree] = own[agree]
    return gaps, sessions


def _gaps(days: Labels) -> Floats:
    """From the first day named. All zero for a text that is no list of different weekdays."""
    gaps = np.zeros((len(days.levels), 7))
    for row, text in zip(gaps, days.levels, strict=True):
        found = [_DAYS.get(word, -1) for word in re.findall(r"\w+", text.casefold())]
        if found and -1 not in found and len(set(found)) == len(found):
            row[: len(found)] = np.diff([*sorted((day - found[0]) % 7 for day in found), 7])
    return gaps.take(days.codes, axis=0)
