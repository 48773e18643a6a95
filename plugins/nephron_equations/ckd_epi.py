"""CKD-EPI: eGFR = scale x age_factor^age x female, times two slopes around each marker's knot.

Creatinine is in mg/dL and cystatin C in mg/L.
"""

import numpy as np

from nephron import Estimator, Field, Parameters, Patients
from nephron.arrays import Floats
from nephron.quantities import CYSTATIN_C, SEX
from nephron_equations.egfr import ADULT_CREATININE, adult, egfr_estimator, two_slopes

_INKER_2021 = (
    "Inker LA et al. New creatinine- and cystatin C-based equations to estimate GFR without race. "
    "N Engl J Med 2021;385:1737-1749"
)


def _creatinine(below: dict[str, float], above: float) -> Parameters:
    return {"knot": {"F": 0.7, "M": 0.9}, "below": below, "above": above}


def _cystatin(below: float, above: float) -> Parameters:
    return {"knot": {"F": 0.8, "M": 0.8}, "below": {"F": below, "M": below}, "above": above}


PUBLISHED: dict[str, Parameters] = {
    "ckd-epi-2021-cr": {
        "about": {
            "title": "CKD-EPI 2021, creatinine",
            "population": "Adults",
            "citation": _INKER_2021,
            "loinc": ["98979-8"],
        },
        "scale": 142,
        "age_factor": 0.9938,
        "female": 1.012,
        "creatinine": _creatinine(below={"F": -0.241, "M": -0.302}, above=-1.2),
    },
    "ckd-epi-2021-cr-cys": {
        "about": {
            "title": "CKD-EPI 2021, creatinine and cystatin C",
            "population": "Adults",
            "citation": _INKER_2021,
            "loinc": ["98980-6"],
        },
        "scale": 135,
        "age_factor": 0.9961,
        "female": 0.963,
        "creatinine": _creatinine(below={"F": -0.219, "M": -0.144}, above=-0.544),
        "cystatin_c": _cystatin(below=-0.323, above=-0.778),
    },
    "ckd-epi-2012-cys": {
        "about": {
            "title": "CKD-EPI 2012, cystatin C",
            "population": "Adults",
            "citation": "Inker LA et al. Estimating glomerular filtration rate from serum "
            "creatinine and cystatin C. N Engl J Med 2012;367:20-29",
            "loinc": ["50210-4"],
            "notes": [
                "The age factor is 0.996. Some calculators use 0.9962, which gives 1.2% more "
                "at age 60."
            ],
        },
        "scale": 133,
        "age_factor": 0.996,
        "female": 0.932,
        "cystatin_c": _cystatin(below=-0.499, above=-1.328),
    },
    "ckd-epi-2009-cr": {
        "about": {
            "title": "CKD-EPI 2009, creatinine, without the race factor",
            "population": "Adults",
            "citation": "Levey AS et al. A new equation to estimate glomerular filtration rate. "
            "Ann Intern Med 2009;150:604-612",
            "loinc": ["62238-1"],
            "notes": [
                "This is the one-line form, 141 x 1.018 for women. The table form rounds that "
                "to 144, which gives 0.3% more."
            ],
        },
        "scale": 141,
        "age_factor": 0.993,
        "female": 1.018,
        "creatinine": _creatinine(below={"F": -0.329, "M": -0.411}, above=-1.209),
    },
}


def build(parameters: Parameters) -> Estimator:
    markers = [m for m in (ADULT_CREATININE, Field(CYSTATIN_C)) if m.name in parameters]
    scale = {"F": parameters["scale"] * parameters["female"], "M": parameters["scale"]}

    def egfr(patients: Patients) -> Floats:
        sex = patients["sex"]
        exponent = patients["age"] * np.log(parameters["age_factor"])
        for marker in markers:
            term = parameters[marker.name]
            ratio = patients[marker.name] / sex.pick(term["knot"])
            exponent += two_slopes(ratio, sex.pick(term["below"]), term["above"])
        return np.asarray(sex.pick(scale) * np.exp(exponent))

    for_children = {"creatinine": "ckid-u25-cr", "cystatin_c": "ckid-u25-cys"}
    age = adult(f"from age 1, use {' or '.join(for_children[m.name] for m in markers)}")
    return egfr_estimator(parameters, [age, Field(SEX), *markers], egfr)
