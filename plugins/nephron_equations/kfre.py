"""The Kidney Failure Risk Equation: risk = 1 - S0^exp(sum of beta x (term - centre)).

ACR and PCR are in mg/g, albumin in g/dL, phosphate and calcium in mg/dL, bicarbonate in mmol/L.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nephron import Category, Estimator, Field, Labels, Parameters, Patients, Spec, Target
from nephron import quantities as q
from nephron.ckd import FOUR_VARIABLES
from nephron.proteinuria import ACR_SOURCE, SUMIDA, acr_from_pcr

_SPELLINGS = {"north america": "north-america", "north_america": "north-america"}

_LOINC = {2: "85624-5", 5: "85625-2"}  # by horizon, in years


class _Variable(NamedTuple):
    """An input, with how it becomes a term, and that term's published centre."""

    field: Field
    example: int | str
    centre: float
    scale: Callable[[Any], Any] = np.asarray


_AGE, _SEX, _EGFR, _ACR = FOUR_VARIABLES
VARIABLES = {
    "age": _Variable(_AGE, 65, 7.036, lambda age: age / 10),
    "sex": _Variable(_SEX, "M", 0.5642, lambda sex: sex == "M"),
    "egfr": _Variable(_EGFR, "25 mL/min/1.73m2", 7.222, lambda egfr: egfr / 5),
    "acr": _Variable(_ACR, "300 mg/g", 5.137, np.log),
    "diabetes": _Variable(Field(q.DIABETES), "yes", 0.5106, lambda flag: flag == "yes"),
    "hypertension": _Variable(Field(q.HYPERTENSION), "yes", 0.8501, lambda flag: flag == "yes"),
    "albumin": _Variable(Field(q.ALBUMIN), "3.8 g/dL", 3.997),
    "phosphate": _Variable(Field(q.PHOSPHATE), "4.2 mg/dL", 3.916),
    "bicarbonate": _Variable(Field(q.BICARBONATE), "22 mmol/L", 25.57),
    "calcium": _Variable(Field(q.CALCIUM), "9.1 mg/dL", 9.355),
}


def _published(
    betas: dict[str, float], baselines: dict[str, list[float]], notes: list[str]
) -> Parameters:
    """`baselines` has each region's survival at two and five years."""
    return {
        "about": {
            "title": f"Kidney Failure Risk Equation, {len(betas)} variables",
            "population": "Adults with eGFR below 60 who are not on dialysis or transplanted",
            "citation": "Tangri N et al. Multinational assessment of accuracy of equations for "
            "predicting risk of kidney failure. JAMA 2016;315:164-174",
            "notes": notes,
        },
        "terms": {n: {"beta": beta, "centre": VARIABLES[n].centre} for n, beta in betas.items()},
        "survival": {
            horizon: {region: survival[i] for region, survival in baselines.items()}
            for i, horizon in enumerate(("risk_2y", "risk_5y"))
        },
        "sumida": SUMIDA,
    }


PUBLISHED: dict[str, Parameters] = {
    "kfre-4": _published(
        {"age": -0.2201, "sex": 0.2467, "egfr": -0.5567, "acr": 0.4510},
        {"north-america": [0.9750, 0.9240], "other": [0.9832, 0.9365], "uk": [0.9878, 0.9570]},
        notes=[
            "The region 'uk' is the recalibration to UK primary care by Major et al. 2019. Its "
            "two-year baseline rests on a single source, the Renalware record system."
        ],
    ),
    "kfre-6": _published(
        {"age": -0.2218, "sex": 0.2553, "egfr": -0.5541, "acr": 0.4562}
        | {"diabetes": -0.1475, "hypertension": 0.1426},
        {"north-america": [0.9750, 0.9240], "other": [0.9830, 0.9370]},
        notes=["All its coefficients rest on a single source, the kfre package."],
    ),
    "kfre-8": _published(
        {"age": -0.1992, "sex": 0.1602, "egfr": -0.4919, "acr": 0.3364}
        | {"albumin": -0.3441, "phosphate": 0.2604, "bicarbonate": -0.07354, "calcium": -0.2228},
        {"north-america": [0.9780, 0.9301], "other": [0.9827, 0.9245]},
        notes=[
            "Its two-year baseline for the region 'other' rests on a single source, the kfre "
            "package.",
            "Its North American five-year baseline is the original 0.9301. Some calculators "
            "use the regional 0.9096, and give a higher risk.",
        ],
    ),
}


def _region(parameters: Parameters) -> Category:
    """The input that picks a baseline. Its values are the regions that have one at each horizon."""
    two, five = (parameters["survival"][horizon] for horizon in ("risk_2y", "risk_5y"))
    regions = tuple(region for region in two if region in five)
    spellings = {text: region for text, region in _SPELLINGS.items() if region in regions}
    return Category("region", "Which calibration to use", regions, spellings)


def _risk(parameters: Parameters, years: int) -> Field:
    """One horizon's output. Its LOINC code names the published equation, and no other numbers."""
    horizon = f"risk_{years}y"
    is_published = any(
        parameters["terms"] == own["terms"]
        and parameters["survival"][horizon].items() <= own["survival"][horizon].items()
        for own in PUBLISHED.values()
    )
    risk = q.probability(horizon, f"Risk of dialysis or transplant within {years} years")
    loinc = [_LOINC[years]] if is_published else []
    return Field(replace(risk, loinc=loinc), target=Target("krt", years))


def build(parameters: Parameters) -> Estimator:
    terms, about, region = parameters["terms"], parameters["about"], _region(parameters)

    def score(patients: Patients) -> dict[str, Any]:
        values = {name: patients[name] for name in terms}
        converted = np.isnan(patients["acr"])
        estimated = acr_from_pcr(patients["pcr"], parameters["sumida"])
        values["acr"] = np.where(converted, estimated, patients["acr"])
        predictor = sum(
            term["beta"] * (VARIABLES[name].scale(values[name]) - term["centre"])
            for name, term in terms.items()
        )
        hazard_ratio = np.exp(predictor)
        risks = {
            horizon: 1 - patients["region"].pick(survival) ** hazard_ratio
            for horizon, survival in parameters["survival"].items()
        }
        return risks | {"acr_source": Labels(ACR_SOURCE.values, converted.astype(np.int8))}

    spec = Spec(
        title=about["title"],
        population=about["population"],
        citation=about["citation"],
        inputs=[
            *(variable.field for name, variable in VARIABLES.items() if name in terms),
            Field(q.PCR, required=False, instead_of="acr"),
            Field(region, stratifies=True),
        ],
        outputs=[_risk(parameters, 2), _risk(parameters, 5), Field(ACR_SOURCE, about_inputs=True)],
        example={name: VARIABLES[name].example for name in terms} | {"region": region.values[0]},
        ignored=[name for name in VARIABLES if name not in terms],
        notes=[
            *about["notes"],
            "Where acr is absent, pcr is converted by the crude Sumida 2020 equation, and "
            "acr_source says so.",
            "It does not allow for death before kidney failure, so it overstates the risk of "
            "the old and frail. The region 'other' is not the UK recalibration.",
        ],
    )
    return Estimator(spec, score)
