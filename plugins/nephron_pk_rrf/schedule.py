"""A week of dialysis, as the days from each session to the next."""

import re

import numpy as np

from nephron import Patients, Reason, Refusal
from nephron.arrays import Floats, Indices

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
    """A row of gaps for each distinct schedule, and which row is each patient's."""
    counts, days = patients["sessions_per_week"], patients["days"]
    usual = [USUAL_DAYS.get(count, "") for count in counts.levels]
    gaps = np.array([_gaps(text) for text in (*usual, *days.levels)])
    if not (named := days != "").any():
        return gaps, counts.codes
    sessions, own = np.count_nonzero(gaps, axis=1), days.codes + np.intp(len(usual))
    agree = sessions[own] == sessions[counts.codes]
    patients.refuse(named & ~agree, _BAD_DAYS)
    return gaps, np.where(agree, own, counts.codes)


def _gaps(days: str) -> Floats:
    """From the first day named, padded with zeros. All zero unless they are different weekdays."""
    gaps, found = np.zeros(7), [_DAYS.get(word, -1) for word in re.findall(r"\w+", days.casefold())]
    if found and -1 not in found and len(set(found)) == len(found):
        gaps[: len(found)] = np.diff([*sorted((day - found[0]) % 7 for day in found), 7])
    return gaps
