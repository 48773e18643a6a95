"""What the eGFR equations share: their usual inputs, and the spec around them."""

from collections.abc import Callable, Sequence

import numpy as np

from nephron import Estimator, Field, Parameters, Patients, Range, Reason, Spec
from nephron.arrays import Floats
from nephron.gfr import ABSOLUTE, BSA_FOR_ABSOLUTE, STEADY_STATE, gfr_outputs, report_gfr
from nephron.quantities import AGE, CREATININE

# Beyond these, in mg/dL, a value has more often been given the other unit.
ADULT_CREATININE = Field(
    CREATININE, supported=Range(0.2, 30), otherwise="check its unit, or use ckd-epi-2012-cys"
)
_CHILD_CREATININE = Field(
    CREATININE, supported=Range(at_most=15), otherwise="check its unit, or use ckid-u25-cys"
)
EXAMPLE = {
    "age": 60,
    "sex": "F",
    "creatinine": "106 umol/L",
    "cystatin_c": "1.2 mg/L",
    "height": "140 cm",
    "weight": "70 kg",
}


def adult(otherwise: str) -> Field:
    return Field(AGE, supported=Range(at_least=18), otherwise=otherwise)


def refuse_unlikely_creatinine(patients: Patients) -> None:
    """For equations that take both children and adults, whose limits differ."""
    is_adult = patients["age"] >= 18
    for rows, field in ((is_adult, ADULT_CREATININE), (~is_adult, _CHILD_CREATININE)):
        assert field.supported is not None
        outside = rows & field.supported.excludes(patients["creatinine"])
        patients.refusals.add_where(outside, field, Reason.UNSUPPORTED)


def two_slopes(ratio: Floats, below: Floats | float, above: float) -> Floats:
    """min(ratio, 1)^below x max(ratio, 1)^above, as a natural log."""
    log_ratio = np.log(ratio)
    return below * np.minimum(log_ratio, 0) + above * np.maximum(log_ratio, 0)


def egfr_estimator(
    parameters: Parameters,
    inputs: Sequence[Field],
    egfr: Callable[[Patients], Floats],
    example_age: int = 60,
    ignored: Sequence[str] = (),
) -> Estimator:
    about = parameters["about"]
    spec = Spec(
        title=about["title"],
        population=about["population"],
        citation=about["citation"],
        notes=[*about.get("notes", ()), STEADY_STATE],
        inputs=[*inputs, BSA_FOR_ABSOLUTE],
        outputs=gfr_outputs(about.get("loinc", ())),
        options=[ABSOLUTE],
        ignored=ignored,
        example={field.name: EXAMPLE[field.name] for field in inputs} | {"age": example_age},
    )
    return Estimator(spec, lambda patients: report_gfr(egfr(patients), patients))
