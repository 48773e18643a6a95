"""Two-pool, variable-volume kinetics of B2M, solved exactly. Units are min, L and mg.

Cp is the level in the perfused pool, which is the share f of the volume V, and Cn in the rest.
G is generation, Kic the clearance between the pools, and K all clearance from the perfused one.
Fluid enters at the rate q, which is negative on dialysis, and carries B2M between the pools:

    J = (1 - f) q Cp if q > 0, else (1 - f) q Cn
    d(f V Cp)/dt       = f G       + Kic (Cn - Cp) - J - K Cp
    d((1 - f) V Cn)/dt = (1 - f) G - Kic (Cn - Cp) + J

On a clock that runs as ds = dt / V, this is dC/ds = A C + G with a constant matrix A. So each
session and each interval is an affine map of (Cp, Cn), the week is their product, and the steady
cycle is its fixed point.

Importing this module loads numba.
"""

import math
from typing import NamedTuple, TypeAlias

import numba
import numpy as np

from nephron.arrays import Floats, Indices

DAY = 1440.0
STEPS = 16  # of a trajectory, in each session and each interval

# The rows of (Cp, Cn) -> M (Cp, Cn) + b, each as two weights and a constant.
Affine: TypeAlias = tuple[float, float, float, float, float, float]
Levels: TypeAlias = tuple[float, float]

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


class Body(NamedTuple):
    """One patient's physiology and prescription."""

    generation: float
    volume: float  # when dry
    perfused_share: float
    exchange: float  # Kic
    own_clearance: float  # by the kidneys and the rest of the body
    dialytic_clearance: float
    duration: float
    gain: float  # of fluid, between sessions


@_compiled
def _body(row: Floats) -> Body:
    return Body(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7])


@_compiled
def _phase(body: Body, clearance: float, volume: float, q: float, minutes: float) -> Affine:
    f = body.perfused_share
    outward, inward = body.exchange + (1 - f) * max(q, 0), body.exchange - (1 - f) * min(q, 0)
    a, b = -(outward + clearance) / f - q, inward / f
    c, d = outward / (1 - f), -inward / (1 - f) - q
    s = math.log1p(q * minutes / volume) / q if q else minutes / volume

    # Sylvester's formula gives exp(A s), and its integral, from A's two real eigenvalues.
    gap = math.sqrt((a - d) ** 2 + 4 * b * c)
    fast, slow = (a + d - gap) / 2, (a + d + gap) / 2
    by_fast, by_slow = math.expm1(fast * s), math.expm1(slow * s)
    over_fast, over_slow = by_fast / fast, by_slow / slow if slow else s
    turn, gather = (by_slow - by_fast) / gap, (over_slow - over_fast) / gap
    return (
        1 + by_fast + turn * (a - fast),
        turn * b,
        body.generation * (over_fast + gather * (a + b - fast)),
        turn * c,
        1 + by_fast + turn * (d - fast),
        body.generation * (over_fast + gather * (c + d - fast)),
    )


@_compiled
def _session(body: Body, days_since: float, minutes: float) -> Affine:
    """Its first `minutes`. The whole of it removes the fluid gained since the last one."""
    excess = body.gain * (days_since * DAY - body.duration)
    clearance = body.own_clearance + body.dialytic_clearance
    return _phase(body, clearance, body.volume + excess, -excess / body.duration, minutes)


@_compiled
def _interval(body: Body, minutes: float) -> Affine:
    return _phase(body, body.own_clearance, body.volume, body.gain, minutes)


@_compiled
def _apply(m: Affine, levels: Levels) -> Levels:
    p, n = levels
    return m[0] * p + m[1] * n + m[2], m[3] * p + m[4] * n + m[5]


@_compiled
def _then(first: Affine, m: Affine) -> Affine:
    a, b, e, c, d, f = first
    p, n = _apply(m, (e, f))
    return m[0] * a + m[1] * c, m[0] * b + m[1] * d, p, m[3] * a + m[4] * c, m[3] * b + m[4] * d, n


@_compiled
def _steady(body: Body, gaps: Floats) -> tuple[Levels, Levels]:
    """The levels before and after the first session, which a week brings back."""
    week = turn = session = waiting = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
    for number, days in enumerate(gaps):  # a turn is an interval and the session that ends it
        if not number or days != gaps[number - 1]:
            waiting = _interval(body, days * DAY - body.duration)
            session = _session(body, days, body.duration)
            turn = _then(waiting, session)
        if number < len(gaps) - 1:
            week = _then(week, turn)
    to_the_start = _then(week, waiting)
    a, b, e, c, d, f = _then(to_the_start, session)
    determinant = (1 - a) * (1 - d) - b * c
    after = ((1 - d) * e + b * f) / determinant, (c * e + (1 - a) * f) / determinant
    return _apply(to_the_start, after), after


@_compiled
def steady_cycle(bodies: Floats, gaps: Floats, sessions: Indices, schedule: Indices) -> Floats:
    """Cp before and after the first session, as two rows.

    A column of `bodies` is a Body, and `schedule` has its row in `gaps` and `sessions`. A row of
    `gaps` starts with the days from each session to the next.
    """
    levels = np.empty((2, len(schedule)))
    for patient, own in enumerate(schedule):
        before, after = _steady(_body(bodies[:, patient]), gaps[own, : sessions[own]])
        levels[0, patient], levels[1, patient] = before[0], after[0]
    return levels


@_compiled
def trajectory(row: Floats, gaps: Floats, weeks: int, start: float) -> Floats:
    """One patient's time, Cp and Cn, from `start` in both pools, or if NaN in the steady cycle."""
    body = _body(row)
    levels = _steady(body, gaps)[0] if math.isnan(start) else (start, start)
    samples = np.empty((1 + 2 * STEPS * weeks * len(gaps), 3))
    samples[0] = 0.0, levels[0], levels[1]
    for phase in range(2 * weeks * len(gaps)):
        number, is_interval = phase // 2 % len(gaps), phase % 2
        length = gaps[number] * DAY - body.duration if is_interval else body.duration
        began, p, n = samples[phase * STEPS]
        for step in range(1, STEPS + 1):
            minutes = length * (step / STEPS) ** 2  # levels change fastest at first
            so_far = (
                _interval(body, minutes)
                if is_interval
                else _session(body, gaps[number - 1], minutes)
            )
            levels = _apply(so_far, (p, n))
            samples[phase * STEPS + step] = began + minutes, levels[0], levels[1]
    return samples
