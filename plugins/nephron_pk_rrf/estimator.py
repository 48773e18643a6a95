"""Serves the basic and the clearance-based equation, in numpy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nephron import Estimator, Field, Parameters, Patients, Range, Reason, Refusal, Spec
from nephron.arrays import Floats, expit, logit
from nephron.residual import MEASURED_CLEARANCE, P_PRESERVED, PRESERVED, UREA_CLEARANCE
from nephron_pk_rrf import quantities as q
from nephron_pk_rrf.inputs import ADVICE, equation_fields, reduction_ratio, screen, values_of
from nephron_pk_rrf.parameters import PkParameters

EXTRACELLULAR = 0.2  # L/kg after dialysis, for Leypoldt's formula

_INTERVAL = [
    replace(
        UREA_CLEARANCE,
        name=f"urea_clearance_{end}",
        description=f"{word} end of the 90% prediction interval",
        plausible=Range(0, 60),
    )
    for end, word in (("low", "Lower"), ("high", "Upper"))
]
_LEYPOLDT = replace(
    q.DIALYTIC_CLEARANCE,
    name="leypoldt_clearance",
    description="B2M clearance of the dialyser by Leypoldt's one-pool formula",
    plausible=Range(0, 2000),
)
_UNLIKE = Refusal(
    Reason.UNSUPPORTED.value,
    "b2m_post",
    "together, these levels, weight, duration and ultrafiltration are unlike any that this model "
    f"was fitted on; check them, or {ADVICE}",
)


def leypoldt(values: Mapping[str, Floats]) -> Floats:
    """Kd = Q (1 - ln(post / pre) / ln(1 + Q T / V)) in mL/min, and its limit as Q goes to 0."""
    removed, volume = values["ultrafiltration"], EXTRACELLULAR * values["weight"]
    mean_volume = np.divide(
        removed, np.log1p(removed / volume), out=volume.copy(), where=removed > 0
    )
    fall = np.log(values["b2m_pre"] / values["b2m_post"])
    return np.asarray(1000 * (removed + mean_volume * fall) / values["duration"])


def build(parameters: Parameters) -> Estimator:
    fitted = PkParameters.model_validate(parameters)

    def score(patients: Patients) -> dict[str, Any]:
        screen(patients, fitted.sessions_per_week)
        values = values_of(patients, fitted.supported)
        log_clearance, odds, *dialytic = fitted.predictors(values)
        if (prevalence := patients.options.get("prevalence_low")) is not None:
            odds = odds - np.diff(logit(np.array([fitted.prevalence_low, prevalence])))
        clearance = np.exp(log_clearance)
        low, high = fitted.interval.around(clearance)
        outputs = {
            "rrf": clearance / fitted.urea_ratio,
            "urea_clearance": clearance,
            "urea_clearance_low": low,
            "urea_clearance_high": high,
            "p_preserved": expit(odds),
        }
        if fitted.lowest_alone:
            _refuse_low_alone(fitted.lowest_alone, patients)
        if fitted.equation == "clearance":
            _refuse_unknown_sessions(fitted, patients, values)
            outputs["leypoldt_clearance"] = leypoldt(values)
        if dialytic:
            outputs["dialytic_clearance"] = np.exp(dialytic[0])
        return outputs

    return Estimator(_spec(fitted), score)


def _refuse_low_alone(lowest: float, patients: Patients) -> None:
    message = (
        f"a b2m_pre under {lowest:g} mg/L looks like a sample from after dialysis; to show that "
        "it is not, give b2m_post too"
    )
    alone = (patients["b2m_pre"] < lowest) & np.isnan(patients["b2m_post"])
    patients.refuse(alone, Refusal(Reason.MISSING.value, "b2m_post", message))


def _refuse_unknown_sessions(
    fitted: PkParameters, patients: Patients, values: Mapping[str, Floats]
) -> None:
    if ends := fitted.reduction_ratio:
        message = (
            f"this model needs b2m_post {ends[0]:.0%} to {ends[1]:.0%} below b2m_pre; {ADVICE}"
        )
        outside = Range(*ends).excludes(reduction_ratio(values))
        patients.refuse(outside, Refusal(Reason.UNSUPPORTED.value, "b2m_post", message))
    if fitted.farthest:
        distance = np.linalg.norm(fitted.smooth.place(values), axis=1)
        patients.refuse(distance > fitted.farthest, _UNLIKE)


def _spec(fitted: PkParameters) -> Spec:
    inputs = equation_fields(fitted.equation, fitted.supported)
    title = "basic" if fitted.equation == "basic" else "clearance-based"
    if fitted.local:
        names = ", ".join(name for name in q.MARKERS if name in fitted.supported)
        title += ", recalibrated" + (names and f" with {names}")
    return Spec(
        title=f"PK-RRF, {title}: residual kidney function from beta-2 microglobulin",
        population="Adults settled on high-flux haemodialysis or online haemodiafiltration, "
        f"{fitted.sessions_per_week} times a week. The caller must check the dialyser",
        citation=q.CITATION,
        inputs=inputs,
        outputs=[
            Field(q.RRF),
            Field(UREA_CLEARANCE, target=MEASURED_CLEARANCE),
            *map(Field, (*_INTERVAL, P_PRESERVED)),
            *([Field(q.DIALYTIC_CLEARANCE)] if fitted.log_dialytic_clearance else []),
            *([Field(_LEYPOLDT)] if fitted.equation == "clearance" else []),
        ],
        options=[Field(q.PREVALENCE_LOW, required=False)],
        example=_example(fitted, inputs),
        ignored=[k.name for k in q.INPUTS["clearance"] if all(k.name != f.name for f in inputs)],
        notes=[
            "This is Nephron's own fit. The authors' is not available, and their accuracy says "
            "nothing of it.",
            f"It assumes that {fitted.prevalence_low:.0%} of patients have a urea clearance under "
            f"{PRESERVED:g} mL/min. If more do, it overstates kidney function. The option "
            "prevalence_low corrects p_preserved only; recalibrating corrects every output.",
            "A sample from after dialysis, given as b2m_pre, makes an anuric patient look healthy.",
            "It assumes a steady weekly cycle, and misleads in inflammation, myeloma or lymphoma. "
            "Confirm by urine collection before giving less dialysis.",
        ],
    )


def _example(fitted: PkParameters, inputs: list[Field]) -> dict[str, Any]:
    """The middle of the fitted patients."""
    middle = {name: float(np.sqrt(low * high)) for name, (low, high) in fitted.supported.items()}
    for name, centre in zip(fitted.smooth.inputs, fitted.smooth.centre, strict=True):
        middle[name] = centre if name == "ultrafiltration" else float(np.exp(centre))
    # A recalibration may have narrowed b2m_pre.
    scale = np.clip(middle["b2m_pre"], *fitted.supported["b2m_pre"]) / middle["b2m_pre"]
    middle |= {name: middle[name] * scale for name in ("b2m_pre", "b2m_post") if name in middle}
    units = {field.name: field.unit for field in inputs}
    example = {name: f"{number:.3g} {units[name]}" for name, number in middle.items()}
    return example | {"sessions_per_week": int(fitted.sessions_per_week)}
