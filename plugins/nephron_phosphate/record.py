"""Reads one patient's samples into sessions, or says why they cannot be fitted."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nephron import Labels, Range, Reason, Refusal, Table
from nephron_phosphate.fields import CD, MULTIPLE_PASS
from nephron_phosphate.kinetics import MultiplePass, SinglePass
from nephron_phosphate.sessions import Samples, Session, Timeline

Lines: TypeAlias = Mapping[str, NDArray[Any]]  # by field, a value for each sample

MIN_BLOOD_SAMPLES = 4
MAX_SAMPLES, MAX_SESSIONS = 200, 12
_FRESH_BATH = 0.1  # mmol/L: what an assay may read in a bath without phosphate
_LEAST_FALL, _MOST_FALL_AFTER = 0.1, 0.25
# Extracellular volume is about 0.2 L/kg, and total body water about 0.5.
_MOST_VOLUME, _MOST_VOLUME_PER_KG = 30, 0.35
_ROUNDING = 1e-6  # hours: 250 min and 4.1666667 h are one time


class UnfittableError(Exception):
    """One patient's samples cannot be fitted. It holds their refusal."""

    def __init__(self, reason: str, field: str, message: str) -> None:
        self.refusal = Refusal(str(reason), field, message)


def lines_by_patient(samples: Table) -> Iterator[Lines]:
    columns = {name: samples[name] for name in samples.columns}
    columns |= {n: c.expand(c.levels, object) for n, c in columns.items() if isinstance(c, Labels)}
    return ({name: values[own] for name, values in columns.items()} for own in samples.slices())


def read_timelines(lines: Lines, first_sample: Range) -> list[Timeline]:
    labels = lines["session"]
    names = dict.fromkeys(labels[: MAX_SAMPLES + 1].tolist())
    if len(labels) > MAX_SAMPLES or len(names) > MAX_SESSIONS:
        message = f"a patient may have {MAX_SAMPLES} samples, in {MAX_SESSIONS} sessions"
        raise UnfittableError("too_many_samples", "samples", message)
    if "" in names and len(names) > 1:
        raise UnfittableError(Reason.MISSING, "session", "give session on every sample, or on none")
    sessions = [
        _read_session({field: values[labels == name] for field, values in lines.items()}, lines)
        for name in names
    ]
    _check_volume(lines)
    timelines: list[Timeline] = (
        [_in_order(sessions)] if len(_given(lines["session_start"])) else [[s] for s in sessions]
    )
    for timeline in timelines:
        _check_first_sample(timeline[0], first_sample)
    falls = [
        1 - level / timeline[0].blood.levels[0]
        for timeline in timelines
        for session in timeline
        for time, level in zip(session.blood.times, session.blood.levels, strict=True)
        if time > 0 and _is_treated(time, session.treatment.duration)
    ]
    if sum(len(session.blood.times) for session in sessions) < MIN_BLOOD_SAMPLES or not falls:
        message = (
            f"it takes {MIN_BLOOD_SAMPLES} blood samples, with one at time 0 and one during the "
            "treatment or at its end"
        )
        raise UnfittableError("too_few_samples", "samples", message)
    # A small Kb would fit these, and hide a copied or mislabelled column.
    if max(falls) < _LEAST_FALL:
        message = (
            f"phosphate never falls by {_LEAST_FALL:.0%} during the treatment; check the samples "
            "and their times"
        )
        raise UnfittableError("misfit", "samples", message)
    return timelines


def _read_session(own: Lines, everything: Lines) -> Session:
    times = own["time"]
    if (np.diff(times) <= 0).any():
        message = "time must rise from each sample of a session to the next; check session too"
        raise UnfittableError("out_of_order", "time", message)
    mode, duration, vb = (_one(own, n) for n in ("mode", "duration", "distribution_volume"))
    start = _one(own, "session_start") if len(_given(everything["session_start"])) else 0
    taken = ~np.isnan(own["phosphate"])
    blood = Samples(times[taken], own["phosphate"][taken])
    after = blood.levels[~_is_treated(blood.times, duration)]
    falls_again = (after < (1 - _MOST_FALL_AFTER) * np.maximum.accumulate(after)).any()
    if falls_again or (start > 0 and times[0] >= max(start, duration)):
        message = (
            "samples after the end of the treatment look like another treatment's; give each "
            "session a name, and count time from its own start"
        )
        raise UnfittableError("out_of_order", "time", message)
    # The dialysate means nothing once the treatment has ended.
    dialysate = np.where(_is_treated(times, duration), own[CD.name], np.nan)

    if mode != MULTIPLE_PASS:
        cd = _one({CD.name: dialysate}, CD.name, "single-pass session")
        if CD.plausible.excludes(cd) or (cd >= blood.levels).any():
            message = (
                f"in a single pass, {CD.name} must be {CD.plausible.describe(CD.unit)} and below "
                "every blood sample; check its unit, and the mode"
            )
            raise UnfittableError(Reason.IMPLAUSIBLE, CD.name, message)
        return Session(SinglePass(duration, vb, cd), blood, start=start, name=own["session"][0])

    vd = _one(own, "dialysate_volume", "multiple-pass session")
    if times[0] == 0 and dialysate[0] > _FRESH_BATH:
        message = f"a multiple pass needs a fresh bath: at time 0, {_FRESH_BATH} mmol/L at most"
        raise UnfittableError(Reason.UNSUPPORTED, CD.name, message)
    if len(bath := _given(dialysate)) > 2 and not np.ptp(bath):
        message = f"in a multiple pass, {CD.name} is the bath's sample, which rises; check the mode"
        raise UnfittableError(Reason.IMPLAUSIBLE, CD.name, message)
    taken = ~np.isnan(dialysate) & (times > 0)
    sampled = Samples(times[taken], dialysate[taken])
    return Session(MultiplePass(duration, vb, vd), blood, sampled, start, own["session"][0])


def _one(own: Lines, field: str, whole: str = "session") -> Any:
    """The value that describes a session, from whichever of its samples hold it."""
    values = _given(own[field])
    if not len(values):
        raise UnfittableError(Reason.MISSING, field, f"{field} is required for each {whole}")
    if (values != values[0] if values.dtype == object else abs(values - values[0]) > 1e-9).any():
        message = f"{field} must be the same on all samples of a {whole}"
        raise UnfittableError(Reason.CONFLICTING_VALUES, field, message)
    return values[0]


def _given(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(values[values != "" if values.dtype == object else ~np.isnan(values)])


def _is_treated(times: NDArray[Any], duration: float) -> NDArray[np.bool_]:
    return times <= duration + _ROUNDING


def _in_order(sessions: list[Session]) -> Timeline:
    timeline = sorted(sessions, key=lambda session: session.start)
    for earlier, later in pairwise(timeline):
        last = earlier.blood.times.max(initial=earlier.treatment.duration)
        if last >= later.start - earlier.start:
            message = "a session must start after the one before has ended, and after its samples"
            raise UnfittableError("out_of_order", "session_start", message)
    return timeline


def _check_volume(lines: Lines) -> None:
    """Refuses a volume like total body water, which fits well and overstates removal."""
    weights = _given(lines["weight"])
    most = _MOST_VOLUME_PER_KG * weights.max() if len(weights) else _MOST_VOLUME
    if (lines["distribution_volume"] > most).any():
        message = (
            "distribution_volume is the extracellular volume, not total body water: at most "
            f"{_MOST_VOLUME} L or, if weight is given, {_MOST_VOLUME_PER_KG} L/kg"
        )
        raise UnfittableError(Reason.IMPLAUSIBLE, "distribution_volume", message)


def _check_first_sample(session: Session, supported: Range) -> None:
    if 0 not in session.blood.times:
        message = "phosphate is required at time 0 of each session that does not follow another"
        raise UnfittableError(Reason.MISSING, "phosphate", message)
    if supported.excludes(session.blood.levels[0]):
        message = (
            f"this model needs phosphate {supported.describe('mmol/L')} at time 0; check its unit"
        )
        raise UnfittableError(Reason.UNSUPPORTED, "phosphate", message)
