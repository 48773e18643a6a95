"""The reference: the model in masses and real time, integrated by LSODA as the paper does."""

import numpy as np
from scipy.integrate import odeint

WEEK = 10_080


def rates(t, state, generation, share, exchange, clearance, flow):
    """Of the two pools' masses, the volume, and the mass cleared so far."""
    plasma, tissue = state[0] / (share * state[2]), state[1] / ((1 - share) * state[2])
    carried = (1 - share) * flow * (plasma if flow > 0 else tissue)
    moved = exchange * (tissue - plasma) - carried
    cleared = clearance * plasma
    return share * generation + moved - cleared, (1 - share) * generation - moved, flow, cleared


def by_odeint(state, minutes, arguments, tolerance=1e-9, function=rates):
    settings = {"tfirst": True, "rtol": tolerance, "atol": tolerance, "mxstep": 5000}
    return odeint(function, state, (0, minutes), arguments, **settings)[-1]


def dialyse(patient, days, weeks=13, start=25.0, integrate=by_odeint, settled=0):
    """The plasma level before and after the last week's first session.

    `patient` has the simulator's inputs as numbers in its units, and `days` start from 0.
    It stops early once a week changes the level by less than the share `settled`.
    """
    weight, share, duration = patient["weight"], patient["perfused_share"], patient["duration"]
    dry = patient["volume"] * weight
    body = (patient["generation"] * weight / 1440, share, patient["pool_clearance"] / 1000)
    own = (patient["nonrenal_clearance"] * weight / 70 + patient["rrf"]) / 1000
    on = own + patient["dialytic_clearance"] / 1000
    gain = 7 * patient["fluid_gain"] * weight / 1000 / (WEEK - len(days) * duration)
    intervals = np.diff([*days, 7]) * 1440 - duration
    volume = dry + gain * intervals[-1]
    state = (start * share * volume, start * (1 - share) * volume, volume, 0)
    levels = []
    for session, interval in enumerate([*intervals] * weeks):
        after = integrate(state, duration, (*body, on, (dry - state[2]) / duration))
        if session % len(days) == 0:
            levels.append([mass / (share * litres) for mass, _, litres, _ in (state, after)])
            if session and abs(levels[-1][0] / levels[-2][0] - 1) < settled:
                break
        state = integrate(after, interval, (*body, own, gain))
    return levels[-1]
