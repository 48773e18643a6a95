"""One treatment, run forwards from a patient's parameters. It begins in the steady state."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nephron import Estimator, Field, Patients, Range, Series, Simulator, Spec, Table
from nephron_phosphate import fields
from nephron_phosphate.estimator import CITATION
from nephron_phosphate.kinetics import MultiplePass, SinglePass, Treatment, blood_at
from nephron_phosphate.prediction import outcomes

_STEPS = np.linspace(0, 1, 17)[:, None]
_HOURS_AFTER = np.array([0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6])[:, None]
_SAMPLES = {"pre": "as the treatment begins", "post": "as it ends"}


def simulate(patients: Patients) -> dict[str, Any]:
    duration, vb = patients["duration"], patients["distribution_volume"]
    single = _run(SinglePass(duration, vb, patients["dialysate_phosphate"]), patients)
    multiple = _run(MultiplePass(duration, vb, patients["dialysate_volume"]), patients)
    is_single = patients["mode"] == fields.SINGLE_PASS
    # Without its mode's dialysate a patient's outputs are NaN, so say what is lacking.
    for field, needed in ((_CD, is_single), (_VD, ~is_single)):
        patients.refusals.add_missing(needed & np.isnan(patients[field.name]), field, [])
    found: dict[str, Any] = {
        name: np.where(is_single, single[name], multiple[name]) for name in single
    }
    if "time" in found:
        points = {name: found[name].T.ravel() for name in ("time", "phosphate")}
        found["curve"] = Table.of(np.full(len(patients), len(found["time"])), **points)
    return found


def _run(treatment: Treatment, patients: Patients) -> dict[str, Any]:
    cs, ks, kb, duration = (patients[name] for name in ("cs", "ks", "kb", "duration"))
    found = outcomes(treatment, ks, kb, cs, cs)
    for name, true in (("pre", cs), ("post", treatment.blood(ks, kb, duration).at(cs, cs))):
        found[f"{name}_phosphate"] = true + patients[f"{name}_noise"]
    if patients.options.get("curve") == "yes":
        found["time"] = np.concatenate([_STEPS * duration, duration + _HOURS_AFTER])
        found["phosphate"] = blood_at(treatment, ks, kb, found["time"]).at(cs, cs)
    return found


_CD, _VD = (Field(kind, required=False) for kind in (fields.CD, fields.DIALYSATE_VOLUME))
_SPEC = Spec(
    title="Phosphate through one haemodialysis treatment",
    population="Simulated adults on single-pass or multiple-pass haemodialysis",
    citation=CITATION,
    inputs=[
        Field(replace(fields.CS, plausible=fields.PHOSPHATE.plausible)),
        *(Field(replace(kind, plausible=Range(0.1, 60))) for kind in (fields.KS, fields.KB)),
        Field(fields.MODE),
        *map(Field, (fields.DURATION, fields.DISTRIBUTION_VOLUME)),
        *(_CD, _VD),
        *(
            Field(fields.level(f"{name}_noise", f"Assay error {when}", Range(-1, 1)))
            for name, when in _SAMPLES.items()
        ),
    ],
    outputs=[
        *(
            Field(fields.level(f"{name}_phosphate", f"Blood level measured {when}"))
            for name, when in _SAMPLES.items()
        ),
        *map(Field, (fields.REMOVED, fields.LOWEST, fields.REBOUND)),
        Field(
            Series("curve", "The true blood level", [Field(fields.TIME), Field(fields.PHOSPHATE)]),
            when=fields.CURVE.name,
        ),
    ],
    options=[Field(fields.CURVE, required=False)],
    example={
        **{"cs": "1.6 mmol/L", "ks": "8 L/h", "kb": "7.5 L/h", "distribution_volume": "18 L"},
        **{"mode": "single-pass", "duration": "4 h", "dialysate_phosphate": "0.1 mmol/L"},
        **{"pre_noise": "0 mmol/L", "post_noise": "0 mmol/L"},
    },
)
SIMULATOR = Simulator(Estimator(_SPEC, simulate), Path(__file__).with_name("population.toml"))
