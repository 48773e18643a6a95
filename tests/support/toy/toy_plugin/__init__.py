"""A stranger's plugin that uses the whole contract, with arithmetic simple enough to do by eye."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from nephron import (
    Category,
    Estimator,
    Field,
    Plugin,
    Quantity,
    Range,
    Refusal,
    Series,
    Simulator,
    Spec,
    Table,
    Text,
    flag,
)
from nephron.errors import UnusableVersionError
from nephron.quantities import DIABETES, PHOSPHATE, WEIGHT
from toy_plugin.outlook import OUTLOOK

TIME = Quantity("time", "Time since the start", "h", Range(0, 48), {"min": 1 / 60})
LEVEL = Quantity("level", "Scale times the mean phosphate", "mg/dL", Range(0, 1000))
CRASHING_WEIGHT = 66.625
SLEEPING_WEIGHT = 77.125
UNEQUIPPED_WEIGHT = 88.375
FALLING = Refusal("misfit", "samples", "samples must be in order of time")


def build(parameters):
    if parameters.get("outlook"):
        return OUTLOOK

    def score(patients):
        if CRASHING_WEIGHT in patients["weight"]:
            raise ValueError(f"cannot handle {patients['weight']}")
        if UNEQUIPPED_WEIGHT in patients["weight"]:
            raise UnusableVersionError("no_solver", "install the solver")
        if SLEEPING_WEIGHT in patients["weight"]:
            time.sleep(2)
        samples = patients["samples"]
        parts = list(samples.slices())
        patients.refuse([(np.diff(samples["time"][p]) < 0).any() for p in parts], FALLING)
        scaled = samples["phosphate"] * parameters["scale"]
        if parameters.get("leaky"):
            scaled = scaled + patients["weight"].std()
        return {
            "level": [scaled[part].mean() + patients.options.get("offset", 0) for part in parts],
            "coded": np.where(patients["code"] == "N18", "yes", "no"),
            "curve": Table.of(samples.lengths, time=samples["time"], level=scaled),
        }

    offset = Quantity("offset", "Added to the level", "mg/dL", Range(0, 10), {"mg/L": 0.1})
    spec = Spec(
        title="Toy",
        population="Nobody",
        citation="None",
        inputs=[
            Field(WEIGHT),
            Field(DIABETES, required=False),
            Field(Text("code", "A diagnosis"), required=False),
            Field(Series("samples", "Timed samples", [Field(TIME), Field(PHOSPHATE)])),
        ],
        outputs=[
            Field(LEVEL, supported=Range(at_most=500)),
            Field(flag("coded", "Whether the code is N18")),
            Field(Series("curve", "Scaled samples", [Field(TIME), Field(LEVEL)]), when="explain"),
        ],
        options=[Field(flag("explain", "Give the curve"), False), Field(offset, False)],
        example={"weight": "70 kg", "samples": [{"time": "0 h", "phosphate": "4 mg/dL"}]},
        slow=parameters.get("slow", False),
    )
    return Estimator(spec, score)


def wash_out(patients):
    """A level that falls exponentially for four hours, towards a residual one."""
    if log := patients.options.get("log"):
        with Path(log).open("a") as file:
            print(len(patients), file=file)
    time.sleep(patients.options.get("pause", 0))
    if CRASHING_WEIGHT in patients["weight"]:
        raise ValueError(f"cannot handle {patients['weight']}")
    start, rate, residual = (patients[name][:, None] for name in ("start", "rate", "residual"))
    patients.refuse(residual[:, 0] > start[:, 0], RISING)
    hours = np.arange(5.0)
    levels = (residual + (start - residual) * np.exp(-rate * hours)).ravel()
    curve = Table.of(
        np.full(len(patients), 5),
        time=np.tile(hours, len(patients)),
        level=levels,
        level_low=levels * 0.9,
        level_high=levels * 1.1,
    )
    return {"level": levels[4::5], "curve": curve}


RISING = Refusal("misfit", "residual", "residual must be below start")
BAND = [Field(replace(LEVEL, name=f"level{end}")) for end in ("", "_low", "_high")]
WASHOUT = Spec(
    title="Washout",
    population="Nobody",
    citation="None",
    inputs=[
        Field(WEIGHT),
        Field(Category("modality", "Treatment", ("HD", "HDF"))),
        Field(Quantity("visits", "A week", "1", Range(1, 7), unit_implied=True, whole=True), False),
        Field(replace(PHOSPHATE, name="start")),
        Field(Quantity("rate", "Of the fall", "/h", Range(0, 2), {"/min": 60})),
        Field(replace(LEVEL, name="residual")),
    ],
    outputs=[Field(LEVEL), Field(Series("curve", "Hourly", [Field(TIME), *BAND]), when="curve")],
    options=[
        Field(flag("curve", "Give the curve"), False),
        Field(Quantity("pause", "Sleep for each chunk", "s", Range(0, 60)), False),
        Field(Text("log", "A file that gains a line for each chunk"), False),
    ],
    example={
        "weight": "70 kg",
        "modality": "HD",
        "start": "6 mg/dL",
        "rate": {"number": 0.25, "unit": "/h"},
        "residual": "1 mg/dL",
    },
)

washout = Simulator(Estimator(WASHOUT, wash_out), Path(__file__).with_name("washout.toml"))
plugin = Plugin(build, simulators={"washout": washout})
