"""Residual kidney function on dialysis: scale x b2m_pre^power x male + offset, in mg/L."""

from nephron import Estimator, Field, Lab, Parameters, Patients, Quantity, Range, Reason, Spec
from nephron.arrays import Floats
from nephron.quantities import EGFR, SEX
from nephron.residual import B2M_PRE, MEASURED_CLEARANCE, UREA_CLEARANCE

RESIDUAL_GFR = Quantity(
    "residual_gfr",
    "Mean of the kidneys' urea and creatinine clearances; the unit is unverified",
    EGFR.unit,
    Range(0, 40),
    lab=Lab(decimals=1),
)
_GIVES = {kind.name: kind for kind in (RESIDUAL_GFR, UREA_CLEARANCE)}
_LOWEST = 5  # mg/L; Nephron's own limit

PUBLISHED: dict[str, Parameters] = {
    "vilar-2015": {
        "about": {
            "title": "Vilar 2015: residual GFR on dialysis from beta-2 microglobulin",
            "population": "Adults on high-flux haemodialysis or haemodiafiltration",
            "citation": "Vilar E et al. PLoS One 2015;10:e0143813",
            "notes": [
                "The coefficients are from the paper's abstract. That the result is per 1.73 m2 "
                "is unverified.",
                "It is not a urea clearance, so the limit of 2 mL/min does not apply to it.",
                "It turns negative above 38.2 mg/L. The lower limit of 5 mg/L is Nephron's own.",
                "A sample from after dialysis, given as b2m_pre, makes an anuric patient look "
                "healthy.",
            ],
        },
        "gives": "residual_gfr",
        "scale": 160.3,
        "power": -1,
        "offset": -4.2,
    },
}


def _positive(parameters: Parameters) -> tuple[float, float]:
    """Up to the level at which a negative offset takes the result to 0."""
    if not parameters.get("offset", 0) < 0:
        raise ValueError("give `supported`: the lowest and highest b2m_pre, in mg/L")
    zero = (-parameters["offset"] / parameters["scale"]) ** (1 / parameters["power"])
    return _LOWEST, round(zero, 1)


def build(parameters: Parameters) -> Estimator:
    gives = _GIVES[parameters["gives"]]
    low, high = parameters.get("supported") or _positive(parameters)
    b2m = Field(B2M_PRE, supported=Range(low, high), otherwise="collect urine to measure it")
    male = parameters.get("male")

    def score(patients: Patients) -> dict[str, Floats]:
        value = parameters["scale"] * patients["b2m_pre"] ** parameters["power"]
        if male is not None:
            value *= patients["sex"].pick({"F": 1, "M": male})
        value += parameters.get("offset", 0)
        patients.refusals.add_where(value < 0, b2m, Reason.UNSUPPORTED)  # the limit is rounded
        return {gives.name: value}

    spec = Spec(
        **parameters["about"],
        inputs=[b2m, *([] if male is None else [Field(SEX)])],
        outputs=[Field(gives, target=MEASURED_CLEARANCE)],
        example={"b2m_pre": f"{(low + high) / 2:g} mg/L"} | ({} if male is None else {"sex": "F"}),
    )
    return Estimator(spec, score)
