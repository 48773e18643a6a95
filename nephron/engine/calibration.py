"""A site's own intercept and slope on one output: on log GFR, or on the logit of a risk."""

from dataclasses import replace
from typing import Any, NotRequired, TypedDict

import numpy as np

from nephron.arrays import expit, logit
from nephron.contract.columns import Floats
from nephron.contract.plugin import Estimator, Patients
from nephron.contract.spec import Range
from nephron.errors import Reason, Refusal
from nephron.gfr import INTERVAL, gfr_outputs, is_egfr, report_gfr


class Line(TypedDict):
    """An intercept and a slope, on the log of a measurement or the logit of a risk."""

    intercept: float
    slope: float
    # Ages, and what is added to the intercept at each: straight between them, and flat beyond.
    by_age: NotRequired[list[list[float]]]


class Calibration(Line):
    """A line on one output, as a version stores it."""

    output: str
    # The adjusted estimates that the local patients covered. The line says nothing beyond them.
    covered: list[float]
    example: dict[str, Any]  # an invented patient among those covered
    # What each half of the prediction interval is multiplied by, on the log scale.
    widths: NotRequired[list[float]]
    # For each input that picks among the model's calibrations, the words that the patients had.
    strata: NotRequired[dict[str, list[str]]]


def adjust(original: Floats, line: Line, patients: Patients, is_risk: bool) -> Floats:
    ages, shifts = line.get("by_age", ([], []))
    shift = np.interp(patients["age"], ages, shifts) if ages else 0
    intercept, slope = line["intercept"] + shift, line["slope"]
    if is_risk:
        return expit(intercept + slope * logit(original))
    return np.asarray(np.exp(intercept) * original**slope)


def calibrated(estimator: Estimator, calibration: Calibration) -> Estimator:
    if unknown := calibration.keys() - Calibration.__annotations__:
        raise ValueError(f"a calibration has no {unknown.pop()!r}")
    name, spec, strata = calibration["output"], estimator.spec, calibration.get("strata", {})
    advice = "it was recalibrated on no such patients, so use the version that it was made from"
    limits = {key: f"{key} {' or '.join(words)}" for key, words in strata.items()}
    (output,) = (field for field in spec.outputs if field.name == name)

    def score(patients: Patients) -> dict[str, Any]:
        for key, words in strata.items():
            others = ~np.any([patients[key] == word for word in words], axis=0)
            message = f"this model needs {limits[key]}; {advice}"
            patients.refuse(others, Refusal(Reason.UNSUPPORTED.value, key, message))
        outputs = dict(estimator.score(patients))
        original = np.asarray(outputs[name], float)
        if output.supported:
            outside = output.supported.excludes(original)
            patients.refusals.add_where(outside, output, Reason.UNSUPPORTED)
        adjusted = adjust(original, calibration, patients, is_risk=bool(output.years))
        for end, width in zip(INTERVAL, calibration.get("widths", ()), strict=False):
            outputs[end] = adjusted * (outputs[end] / original) ** width
        return outputs | (report_gfr(adjusted, patients) if is_egfr(output) else {name: adjusted})

    own = replace(output, supported=Range(*calibration["covered"]), otherwise=advice)
    # Any other output, such as another horizon's risk or a band, would no longer agree with it.
    redone = {f.name for f in gfr_outputs(interval="widths" in calibration) if is_egfr(output)}
    kept = [f for f in spec.outputs if f is output or f.name in redone or f.about_inputs]
    outputs = [own if field is output else field for field in kept]
    title, example = f"{spec.title}, recalibrated", calibration["example"]
    notes = [*spec.notes, *(f"It was recalibrated for {limit} only." for limit in limits.values())]
    spec = replace(spec, title=title, outputs=outputs, example=example, notes=notes)
    return replace(estimator, spec=spec, score=score)
