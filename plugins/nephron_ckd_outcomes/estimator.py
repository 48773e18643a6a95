"""Serves the four risks in numpy, from the model of each patient's setting."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nephron import Estimator, Field, Labels, Parameters, Patients, Reason, Refusal, Spec, Target
from nephron import quantities as q
from nephron.arrays import Floats
from nephron.ckd import FOUR_VARIABLES, in_setting, setting_input
from nephron.proteinuria import ACR_SOURCE, acr_from_pcr
from nephron_ckd_outcomes.hazards import HORIZONS, OutcomesParameters, Supported

INPUTS = [*FOUR_VARIABLES, Field(q.PCR, required=False, instead_of="acr")]
RISKS = [
    Field(q.probability(f"{name}_{n}y", description.format(n)), target=Target(cause, n))
    for name, cause, description in (
        ("risk", "krt", "Risk of dialysis or transplant within {} years"),
        ("death", "death", "Risk of death within {} years, before any dialysis or transplant"),
    )
    for n in HORIZONS
]
_UNSUPPORTED = Reason.UNSUPPORTED.value
_UNITS = {field.name: field.unit for field in INPUTS}


def build(parameters: Parameters) -> Estimator:
    """The estimator for one version's parameters."""
    fitted = OutcomesParameters.model_validate(parameters)
    ranges = {name: own.supported.ranges() for name, own in fitted.settings.items()}

    def score(patients: Patients) -> dict[str, Any]:
        values, converted = measurements(patients, fitted.sumida), np.isnan(patients["acr"])
        terms = fitted.knots.terms(patients["sex"] == "M", **values)
        risks = np.full((len(RISKS), len(patients)), np.nan)
        for setting, model in fitted.settings.items():
            if not (here := in_setting(patients, setting)).any():
                continue
            for name, covered in ranges[setting].items():
                if not (outside := here & covered.excludes(values[name])).any():
                    continue
                where = "" if setting == "any" else f" in {setting}"
                message = f"this model needs {name} {covered.describe(_UNITS[name])}{where}"
                if name == "acr":
                    of_pcr = f"{message}; this pcr converts to an acr outside that"
                    patients.refuse(outside & converted, Refusal(_UNSUPPORTED, "pcr", of_pcr))
                patients.refuse(outside, Refusal(_UNSUPPORTED, name, message))
            rows = slice(None) if here.all() else here
            risks[:, rows] = model.risks(terms[:, rows]).reshape(len(RISKS), -1)
        outputs = {field.name: risk for field, risk in zip(RISKS, risks, strict=True)}
        return outputs | {"acr_source": Labels(ACR_SOURCE.values, converted.astype(np.int8))}

    return Estimator(_spec(fitted), score)


def measurements(patients: Patients, sumida: Sequence[float]) -> dict[str, Floats]:
    """Age, eGFR and ACR, which is converted from PCR where it was not measured."""
    acr = patients["acr"]
    if (absent := np.isnan(acr)).any():
        acr = np.where(absent, acr_from_pcr(patients["pcr"], sumida), acr)
    return {"age": patients["age"], "egfr": patients["egfr"], "acr": acr}


def _coverage(setting: str, supported: Supported) -> str:
    ranges = supported.ranges().items()
    covered = ", ".join(f"{name} {r.describe(_UNITS[name])}" for name, r in ranges)
    return f"{'It' if setting == 'any' else f'In {setting} it'} covers {covered}."


def _example(supported: Supported) -> dict[str, Any]:
    return {
        "age": round(sum(supported.age) / 2, 1),
        "sex": "M",
        "egfr": f"{np.sqrt(np.prod(supported.egfr)):.3g} mL/min/1.73m2",
        "acr": f"{np.sqrt(np.prod(supported.acr)):.3g} mg/g",
    }


def _spec(fitted: OutcomesParameters) -> Spec:
    setting, first = next(iter(fitted.settings.items()))
    return Spec(
        title="Kidney failure, and death before it, within 2 and 5 years",
        population="Adults with eGFR below 60 who are not on dialysis or transplanted",
        citation="Nephron's own model: cause-specific proportional hazards, on the four variables "
        "of the Kidney Failure Risk Equation",
        inputs=[*setting_input(fitted.settings), *INPUTS],
        outputs=[*RISKS, Field(ACR_SOURCE, about_inputs=True)],
        example=({} if setting == "any" else {"setting": setting}) | _example(first.supported),
        notes=[
            *fitted.notes,
            *(_coverage(name, own.supported) for name, own in fitted.settings.items()),
            "Each risk allows for the other event coming first. A death after dialysis or a "
            "transplant is not counted, so the risk of death is not total mortality.",
            "Where acr is absent, pcr is converted by the crude Sumida 2020 equation, and "
            "acr_source says so.",
        ],
    )
