"""The simulator `b2m`: from a patient's physiology and prescription to their B2M levels."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nephron import (
    Category,
    Estimator,
    Field,
    Patients,
    Quantity,
    Range,
    Reason,
    Refusal,
    Series,
    Simulator,
    Spec,
    Table,
    Text,
    flag,
)
from nephron.arrays import Floats
from nephron.residual import B2M_POST, B2M_PRE, DURATION, SESSIONS, ULTRAFILTRATION, UREA_CLEARANCE
from nephron_pk_rrf import quantities as q
from nephron_pk_rrf.schedule import USUAL_DAYS, read_schedules

MOST_REMOVED = 0.15  # L/kg in a session
FASTEST_REMOVAL = 0.05  # L/kg/h

_TOO_MUCH_FLUID = Refusal(
    Reason.IMPLAUSIBLE.value,
    "fluid_gain",
    f"no session can remove over {MOST_REMOVED:.0%} of body weight, or {FASTEST_REMOVAL:.0%} an "
    "hour; lower fluid_gain, or dialyse longer or more often",
)
_SESSIONS = Category(
    SESSIONS.name, SESSIONS.description, list(USUAL_DAYS), {f"{n}.0": n for n in USUAL_DAYS}
)
# What grows with body size is given per kg, so that a population can draw it apart from weight.
_PHYSIOLOGY = [
    Quantity("generation", "B2M made by the body", "mg/kg/d", Range(0.5, 10)),
    Quantity(
        "nonrenal_clearance",
        "B2M clearance by the rest of the body, per 70 kg",
        "mL/min/{70_kg}",
        Range(0.5, 10),
    ),
    Quantity("pool_clearance", "B2M clearance between the two pools", "mL/min", Range(5, 300)),
    Quantity("volume", "Both pools after dialysis", "L/kg", Range(0.05, 0.4), {"mL/kg": 0.001}),
    Quantity("perfused_share", "Of that volume", "1", Range(0.05, 0.6), unit_implied=True),
    Quantity("fluid_gain", "Fluid to remove, averaged over the week", "mL/kg/d", Range(0, 50)),
]
_ERRORS = [
    Quantity(f"{name}_error", f"Assay error in b2m_{name}", "%", Range(-50, 50))
    for name in ("pre", "post")
]
_LEVEL = replace(B2M_PRE, plausible=Range(0, 500))
_CURVE = [
    Quantity("time", "Since the first session began", "d", Range(0, 200)),
    replace(_LEVEL, name="b2m_plasma", description="B2M in the perfused pool"),
    replace(_LEVEL, name="b2m_tissue", description="B2M in the other pool"),
]
_START = replace(
    _LEVEL, name="b2m_start", description="Where a trajectory starts, if not in the steady cycle"
)
_WEEKS = Quantity(
    "weeks", "Length of a trajectory; 1 if not given", "wk", Range(1, 26), unit_implied=True
)

SPEC = Spec(
    title="Two-pool, variable-volume kinetics of beta-2 microglobulin",
    population="Adults on high-flux haemodialysis or online haemodiafiltration",
    citation=q.CITATION,
    inputs=[
        Field(Category("modality", "Only a label: dialytic_clearance acts", ("HD", "HDF")), False),
        Field(_SESSIONS),
        Field(Text("days", "Such as Tue Thu Sat. Levels are for the first day named"), False),
        Field(DURATION),
        Field(q.DIALYTIC_CLEARANCE),
        Field(q.DRY_WEIGHT, supported=Range(25, 250)),
        Field(q.RRF),
        *map(Field, _PHYSIOLOGY),
        *(Field(kind, required=False) for kind in (q.UREA_RATIO, *_ERRORS)),
        Field(_START, required=False),
    ],
    outputs=[
        *map(Field, (B2M_PRE, B2M_POST, ULTRAFILTRATION, UREA_CLEARANCE)),
        Field(Series("curve", "True levels over time", [*map(Field, _CURVE)]), when="trajectory"),
    ],
    options=[
        Field(flag("trajectory", "Also give the levels over time"), False),
        Field(_WEEKS, False),
    ],
    example={
        "sessions_per_week": 3,
        "duration": "240 min",
        "dialytic_clearance": "49 mL/min",
        "weight": "70 kg",
        "rrf": "0 mL/min",
        "generation": "3.1 mg/kg/d",
        "nonrenal_clearance": "3.4 mL/min/70kg",
        "pool_clearance": "65 mL/min",
        "volume": "0.17 L/kg",
        "perfused_share": 0.25,
        "fluid_gain": "15.3 mL/kg/d",
    },
    notes=["The default population is tuned to published averages, and validated on no patient."],
)


def simulate(patients: Patients) -> dict[str, Any]:
    from nephron_pk_rrf.kinetics import DAY, Body, steady_cycle

    gaps, schedule = read_schedules(patients)
    sessions = np.count_nonzero(gaps, axis=1)
    longest, last = gaps.max(axis=1), gaps[np.arange(len(gaps)), sessions - 1]
    weight, duration = patients["weight"], patients["duration"]
    gain = patients["fluid_gain"] / 1000 * weight * 7 / (7 * DAY - sessions[schedule] * duration)
    most = gain * (longest[schedule] * DAY - duration) / weight
    removable = np.minimum(MOST_REMOVED, FASTEST_REMOVAL * duration / 60)
    patients.refuse(most > removable, _TOO_MUCH_FLUID)
    columns = Body(
        generation=patients["generation"] * weight / DAY,
        volume=patients["volume"] * weight,
        perfused_share=patients["perfused_share"],
        exchange=patients["pool_clearance"] / 1000,
        own_clearance=(patients["nonrenal_clearance"] * weight / 70 + patients["rrf"]) / 1000,
        dialytic_clearance=patients["dialytic_clearance"] / 1000,
        duration=duration,
        gain=gain,
    )
    bodies = np.array(columns)
    pre, post = steady_cycle(bodies, gaps, sessions, schedule.astype(np.intp))
    ratio = np.nan_to_num(patients["urea_ratio"], nan=q.PUBLISHED_UREA_RATIO)
    outputs = {
        "b2m_pre": pre * (1 + np.nan_to_num(patients["pre_error"]) / 100),
        "b2m_post": post * (1 + np.nan_to_num(patients["post_error"]) / 100),
        "ultrafiltration": gain * (last[schedule] * DAY - duration),
        "urea_clearance": ratio * patients["rrf"],
    }
    if patients.options.get("trajectory") == "yes":
        outputs["curve"] = _curves(patients, bodies.T.copy(), gaps[schedule])
    return outputs


def _curves(patients: Patients, bodies: Floats, gaps: Floats) -> Table:
    from nephron_pk_rrf.kinetics import DAY, trajectory

    weeks = int(np.ceil(patients.options.get("weeks", 1)))
    curves = [
        trajectory(body, own[own > 0], weeks, start)
        for body, own, start in zip(bodies, gaps, patients["b2m_start"], strict=True)
    ]
    time, plasma, tissue = np.concatenate(curves).T
    return Table.of([*map(len, curves)], time=time / DAY, b2m_plasma=plasma, b2m_tissue=tissue)


B2M_SIMULATOR = Simulator(Estimator(SPEC, simulate), Path(__file__).with_name("population.toml"))
