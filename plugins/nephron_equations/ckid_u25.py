"""CKiD U25: eGFR = K x height / creatinine, or K / cystatin C, with K set by age and sex.

Height is in m, creatinine in mg/dL and cystatin C in mg/L. K is `k` at age `knot`, changes by
`before` or `after` for each year from there, and is `adult` from 18.
"""

import numpy as np

from nephron import Estimator, Field, Parameters, Patients, Range
from nephron.arrays import Floats
from nephron.quantities import AGE, CREATININE, CYSTATIN_C, HEIGHT, SEX
from nephron_equations.egfr import egfr_estimator, refuse_unlikely_creatinine

_ABOUT = {
    "population": "Ages 1 to 25; fitted on young people with chronic kidney disease",
    "citation": "Pierce CB et al. Age- and sex-dependent clinical equations to estimate "
    "glomerular filtration rates in children and young adults with chronic kidney disease. "
    "Kidney Int 2021;99:948-956",
}

PUBLISHED: dict[str, Parameters] = {
    "ckid-u25-cr": {
        "about": {"title": "CKiD U25, creatinine", **_ABOUT},
        "marker": "creatinine",
        "knot": {"F": 12, "M": 12},
        "k": {"F": 36.1, "M": 39.0},
        "before": {"F": 1.008, "M": 1.008},
        "after": {"F": 1.023, "M": 1.045},
        "adult": {"F": 41.4, "M": 50.8},
    },
    "ckid-u25-cys": {
        "about": {"title": "CKiD U25, cystatin C", **_ABOUT},
        "marker": "cystatin_c",
        "knot": {"F": 12, "M": 15},
        "k": {"F": 79.9, "M": 87.2},
        "before": {"F": 1.004, "M": 1.011},
        "after": {"F": 0.974, "M": 0.960},
        "adult": {"F": 68.3, "M": 77.1},
    },
}


def build(parameters: Parameters) -> Estimator:
    def coefficient(patients: Patients) -> Floats:
        age, sex = patients["age"], patients["sex"]
        knot, k, before, after, adult = (
            sex.pick(parameters[name]) for name in ("knot", "k", "before", "after", "adult")
        )
        growing: Floats = k * np.where(age < knot, before, after) ** (age - knot)
        return np.where(age < 18, growing, adult)

    def from_creatinine(patients: Patients) -> Floats:
        refuse_unlikely_creatinine(patients)
        return np.asarray(coefficient(patients) * patients["height"] / 100 / patients["creatinine"])

    def from_cystatin(patients: Patients) -> Floats:
        return np.asarray(coefficient(patients) / patients["cystatin_c"])

    if parameters["marker"] == "creatinine":
        height = Field(HEIGHT, supported=Range(at_least=55), otherwise="use ckid-u25-cys")
        measured, egfr, for_adults = [height, Field(CREATININE)], from_creatinine, "ckd-epi-2021-cr"
    else:
        measured, egfr, for_adults = [Field(CYSTATIN_C)], from_cystatin, "ckd-epi-2012-cys"
    advice = f"use {for_adults} for older patients; no model here covers infants"
    age = Field(AGE, supported=Range(at_least=1, below=26), otherwise=advice)
    return egfr_estimator(parameters, [age, Field(SEX), *measured], egfr, example_age=11)
