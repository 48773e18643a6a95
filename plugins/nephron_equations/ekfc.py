"""EKFC: eGFR = scale x two slopes in marker / Q x age_factor^(years over 40).

Q is the marker's median in healthy people: creatinine in umol/L, cystatin C in mg/L.
"""

import numpy as np

from nephron import Estimator, Field, Parameters, Patients, Range
from nephron.arrays import Floats
from nephron.quantities import AGE, CREATININE, CYSTATIN_C, SEX, UMOL_L_PER_MG_DL
from nephron_equations.egfr import egfr_estimator, refuse_unlikely_creatinine, two_slopes

_CURVE = {"scale": 107.3, "below": -0.322, "above": -1.132, "age_factor": 0.990, "ageing_from": 40}

PUBLISHED: dict[str, Parameters] = {
    "ekfc-cr": {
        "about": {
            "title": "EKFC, creatinine",
            "population": "Ages 2 to 100",
            "citation": "Pottel H et al. Development and validation of a modified full age "
            "spectrum creatinine-based equation to estimate glomerular filtration rate. "
            "Ann Intern Med 2021;174:183-192",
            "notes": [
                "Q is the European one: 62 and 80 umol/L over age 25. Calculators that use "
                "0.70 and 0.90 mg/dL differ by up to 0.6%."
            ],
        },
        **_CURVE,
        "marker": "creatinine",
        "adult_q": {"F": 62, "M": 80},
        # ln Q up to age 25, on 1, age, ln age, age^2 and age^3.
        "young_ln_q": {
            "F": [3.080, 0.177, -0.223, -0.00596, 0.0000686],
            "M": [3.200, 0.259, -0.543, -0.00763, 0.0000790],
        },
    },
    "ekfc-cys": {
        "about": {
            "title": "EKFC, cystatin C",
            "population": "Ages 18 to 100",
            "citation": "Pottel H et al. Cystatin C-based equation to estimate GFR without the "
            "inclusion of race and sex. N Engl J Med 2023;388:333-343",
            "notes": [
                "It has no sex term. No independent calculator's results were available to "
                "test it against; it shares its curve with ekfc-cr, for which they were."
            ],
        },
        **_CURVE,
        "marker": "cystatin_c",
        "q": 0.83,
        "q_per_year_over_50": 0.005,
    },
}


def build(parameters: Parameters) -> Estimator:
    def curve(ratio: Floats, age: Floats) -> Floats:
        ageing = np.maximum(age - parameters["ageing_from"], 0) * np.log(parameters["age_factor"])
        slopes = two_slopes(ratio, parameters["below"], parameters["above"])
        return np.asarray(parameters["scale"] * np.exp(slopes + ageing))

    def from_creatinine(patients: Patients) -> Floats:
        age, sex = patients["age"], patients["sex"]
        q = sex.pick(parameters["adult_q"])
        for level, (a, b, c, d, e) in parameters["young_ln_q"].items():
            young = (sex == level) & (age <= 25)
            years = age[young]
            q[young] = np.exp(a + b * years + c * np.log(years) + d * years**2 + e * years**3)
        refuse_unlikely_creatinine(patients)
        return curve(patients["creatinine"] * UMOL_L_PER_MG_DL / q, age)

    def from_cystatin(patients: Patients) -> Floats:
        age = patients["age"]
        q = parameters["q"] + parameters["q_per_year_over_50"] * np.maximum(age - 50, 0)
        return curve(patients["cystatin_c"] / q, age)

    if parameters["marker"] == "creatinine":
        advice = "use ckid-u25-cr from age 1, and ckd-epi-2021-cr over 100"
        age = Field(AGE, supported=Range(at_least=2, below=101), otherwise=advice)
        return egfr_estimator(parameters, [age, Field(SEX), Field(CREATININE)], from_creatinine)
    advice = "use ckid-u25-cys from age 1, and ckd-epi-2012-cys over 100"
    age = Field(AGE, supported=Range(at_least=18, below=101), otherwise=advice)
    return egfr_estimator(parameters, [age, Field(CYSTATIN_C)], from_cystatin, ignored=["sex"])
