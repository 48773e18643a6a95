"""Invented patients, and the differential equations solved numerically."""

import numpy as np
from scipy.integrate import solve_ivp

MODEL = "phosphate-kinetics"
SINGLE = {
    "mode": "single-pass",
    "duration": "4 h",
    "distribution_volume": "18 L",
    "dialysate_phosphate": "0.1 mmol/L",
}
MULTIPLE = {
    "mode": "multiple-pass",
    "duration": "8 h",
    "distribution_volume": "18 L",
    "dialysate_volume": "24 L",
}
FALLING = {0: 1.81, 1: 1.3, 2: 1.12, 3: 0.97, 4: 0.99}
MISFIT = {0: 2.2, 1: 0.8, 2: 1.9, 3: 0.7, 4: 1.8}


def session(levels=FALLING, about=SINGLE, bath=None, **more):
    return [
        {**about, **more, "time": f"{time} h", "phosphate": f"{level} mmol/L"}
        | ({"dialysate_phosphate": f"{bath[time]} mmol/L"} if time in (bath or {}) else {})
        for time, level in levels.items()
    ]


def solve(times, start, *, cs, ks, kb, vb, duration, cd=0, vd=np.inf):
    """Blood, dialysate and mmol removed. A single pass is a bath too large to change."""

    def rates(_, state, kb):
        flow = kb * (state[0] - state[1])
        return [(ks * (cs - state[0]) - flow) / vb, flow / vd, flow]

    def run(span, state, kb):
        return solve_ivp(rates, span, state, args=[kb], rtol=1e-11, atol=1e-13, dense_output=True)

    during = run((0, duration), [start, cd, 0], kb)
    after = run((duration, duration + 100), during.y[:, -1], 0)
    return np.array([(during if time <= duration else after).sol(time) for time in times]).T
