"""What follows from a posterior: the fitted curve, and the outcome of a treatment."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from nephron import Options, Reason
from nephron.arrays import Floats
from nephron_phosphate.fields import MULTIPLE_PASS, SINGLE_PASS
from nephron_phosphate.kinetics import (
    Linear,
    MultiplePass,
    Numbers,
    SinglePass,
    Treatment,
    blood_at,
)
from nephron_phosphate.posterior import Posterior
from nephron_phosphate.record import UnfittableError
from nephron_phosphate.sessions import Samples, Session, Timeline, expected, measured, starts

Point: TypeAlias = dict[str, Any]

_REBOUND_HOURS = 1
_STEP = 0.25  # hours between a curve's points
_HOURS_AFTER = np.array(
    [0.25, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10, 12, 16, 24, 48, np.inf]
)
_SHOWN_AFTER = 6  # hours of rebound, unless a sample or the next session lies later
# For each mode: its treatment, and the dialysate's attribute there and name as an option.
_MODES: dict[str, tuple[type[Treatment], str, str]] = {
    SINGLE_PASS: (SinglePass, "cd", "what_if_dialysate_phosphate"),
    MULTIPLE_PASS: (MultiplePass, "vd", "what_if_dialysate_volume"),
}


def outcomes(
    treatment: Treatment, ks: Numbers, kb: Numbers, cs: Numbers, start: Numbers
) -> dict[str, Floats]:
    return {
        "removed": treatment.removed(ks, kb, cs, start),
        "lowest": treatment.lowest(ks, kb, cs, start),
        "rebound": blood_at(treatment, ks, kb, treatment.duration + _REBOUND_HOURS).at(cs, start),
    }


def planned_treatment(timelines: Sequence[Timeline], options: Options) -> Treatment:
    """The last session's, with the changes that the options ask for."""
    past = [session.treatment for timeline in timelines for session in timeline]
    last = past[-1]
    last_mode = SINGLE_PASS if isinstance(last, SinglePass) else MULTIPLE_PASS
    mode = options.get("what_if_mode", last_mode)
    for other, (_, _, option) in _MODES.items():
        if other != mode and option in options:
            message = f"option {option} is for {other} treatment; add what_if_mode={other}"
            raise UnfittableError(Reason.CONFLICTING_VALUES, option, message)
    kind, attribute, option = _MODES[mode]
    known = [getattr(treatment, attribute) for treatment in past if isinstance(treatment, kind)]
    if not known and option not in options:
        message = f"option {option} is required, as this patient has had no {mode} session"
        raise UnfittableError(Reason.MISSING, option, message)
    dialysate = options[option] if option in options else known[-1]
    return kind(options.get("what_if_duration", last.duration), last.vb, dialysate)


def predict(
    timelines: Sequence[Timeline], p: Posterior, treatment: Treatment, kb: float | None
) -> dict[str, float]:
    """For a treatment that begins at the level at which the last session began."""
    *_, last = starts(timelines[-1], p.ks, p.kb)
    draws = outcomes(treatment, p.ks, kb or p.kb, p.cs, last.at(p.cs, p.starts[-1]))
    return {k: v for name in draws for k, v in p.estimate(name, draws[name]).items()}


def rmse(timelines: Sequence[Timeline], p: Posterior) -> float:
    gaps = [
        measured(timeline) - p.mean(expected(timeline, p.ks, p.kb).at(p.cs, start))
        for timeline, start in zip(timelines, p.starts, strict=True)
    ]
    return float(np.sqrt(np.mean(np.concatenate(gaps) ** 2)))


def curve_and_residuals(timelines: Sequence[Timeline], p: Posterior) -> dict[str, list[Point]]:
    curve, residuals = [], []
    for timeline, first in zip(timelines, p.starts, strict=True):
        ends = [*(session.start for session in timeline[1:]), None]
        for session, start, end in zip(timeline, starts(timeline, p.ks, p.kb), ends, strict=True):
            level, begins = start.at(p.cs, first), session.start - timeline[0].start
            for site, at, times, samples in _sites(session, end):
                taken = dict(zip(samples.times, samples.levels, strict=True))
                for time in np.union1d(times, samples.times):
                    place = {"time": begins + time, "session": session.name, "site": site}
                    fitted = p.estimate("phosphate", at(p.ks, p.kb, time).at(p.cs, level))
                    curve.append(place | fitted | {"phosphate_measured": taken.get(time, np.nan)})
                    if time in taken:
                        residuals.append(place | {"residual": taken[time] - fitted["phosphate"]})
    return {"curve": curve, "residuals": residuals}


def _sites(
    session: Session, next_start: float | None
) -> Iterator[tuple[str, Callable[..., Linear], Floats, Samples]]:
    """The blood and any bath, each with its level in time, the times to show, and its samples."""
    treatment, duration = session.treatment, session.treatment.duration
    during = np.append(np.arange(0, duration, _STEP), duration)
    last = session.blood.times.max(initial=duration + _SHOWN_AFTER)
    last = last if next_start is None else next_start - session.start
    after = np.minimum(duration + _HOURS_AFTER, last)
    yield "blood", partial(blood_at, treatment), np.append(during, after), session.blood
    if isinstance(treatment, MultiplePass):
        yield "bath", treatment.bath, during, session.bath
