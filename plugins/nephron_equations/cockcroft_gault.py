"""Cockcroft-Gault: mL/min = (140 - age) x weight in kg / (72 x creatinine in mg/dL) x female."""

from nephron import Estimator, Field, Parameters, Patients, Range, Spec
from nephron.arrays import Floats
from nephron.gfr import STEADY_STATE
from nephron.quantities import CLEARANCE, SEX, WEIGHT
from nephron_equations.egfr import ADULT_CREATININE, EXAMPLE, adult

PUBLISHED: dict[str, Parameters] = {
    "cockcroft-gault": {
        "about": {
            "title": "Cockcroft-Gault creatinine clearance",
            "population": "Adults",
            "citation": "Cockcroft DW, Gault MH. Prediction of creatinine clearance from serum "
            "creatinine. Nephron 1976;16:31-41",
        },
        "age_limit": 140,
        "divisor": 72,
        "female": 0.85,
    },
}


def build(parameters: Parameters) -> Estimator:
    def score(patients: Patients) -> dict[str, Floats]:
        clearance = (
            (parameters["age_limit"] - patients["age"])
            * patients["weight"]
            / (parameters["divisor"] * patients["creatinine"])
            * patients["sex"].pick({"F": parameters["female"], "M": 1})
        )
        return {"clearance": clearance}

    weight = Field(WEIGHT, supported=Range(at_least=25), otherwise="use ckd-epi-2021-cr")
    inputs = [adult("from age 1, use ckid-u25-cr"), Field(SEX), weight, ADULT_CREATININE]
    spec = Spec(
        **parameters["about"],
        inputs=inputs,
        outputs=[Field(CLEARANCE)],
        example={field.name: EXAMPLE[field.name] for field in inputs},
        notes=[
            "It uses the weight as given; choose actual, ideal or adjusted weight yourself.",
            "A clearance is not an indexed eGFR, so it has no GFR category.",
            STEADY_STATE,
        ],
    )
    return Estimator(spec, score)
