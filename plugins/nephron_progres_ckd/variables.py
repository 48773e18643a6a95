"""The variables of the paper's Table 1, with clinical bins that no data had a say in."""

from dataclasses import replace

from nephron import Category, Field, Quantity, Range, Series, Text, flag
from nephron import quantities as q

EGFR_SLOPE = Quantity(
    "egfr_slope",
    "Change in eGFR a year, over the last 12 months",
    "mL/min/{1.73_m2}/a",
    Range(-200, 200),
    {"mL/min/{1.73_m2}/year": 1.0, "mL/min/{1.73_m2}/yr": 1.0},
)
URINE_PROTEIN = Quantity(
    "urine_protein",
    "Protein in a 24-hour urine",
    "g/d",
    Range(0, 50),
    {"g/(24.h)": 1.0, "g/24h": 1.0, "mg/d": 0.001, "mg/(24.h)": 0.001, "mg/24h": 0.001},
    ("2889-4",),
    specimen="urine",
)
HOSPITALIZATIONS = Quantity(
    "hospitalizations", "Admissions in the last 12 months", "1", Range(0, 100), unit_implied=True
)
SMOKING = Category("smoking", "Smoking", ("never", "former", "current"))

# Each cut starts a bin, in the quantity's own unit.
MEASURES: list[tuple[Quantity, list[float]]] = [
    (q.AGE, [40, 50, 60, 70, 80]),
    (q.EGFR, [10, 15, 20, 25, 30, 35, 40, 45]),
    (q.ACR, [10, 30, 100, 300, 1000, 2200]),
    (EGFR_SLOPE, [-10, -5, -2, 2]),
    (q.ALBUMIN, [3.5, 4, 4.5]),
    (q.CALCIUM, [8.5, 9, 9.5]),
    (q.PHOSPHATE, [3.5, 4.5, 5.5]),
    (q.HEMOGLOBIN, [10, 11.5, 13]),
    (URINE_PROTEIN, [0.15, 0.5, 1, 3.5]),
    (q.PTH, [65, 150, 300]),
    (q.SODIUM, [135, 140, 145]),
    (q.FERRITIN, [100, 300, 500]),
    (q.BMI, [20, 25, 30, 35]),
    (q.SYSTOLIC_BP, [120, 140, 160]),
    (HOSPITALIZATIONS, [1, 2, 3]),
]
_CAUSES = {
    "diabetic_kidney_disease": "diabetes",
    "hypertensive_kidney_disease": "hypertension",
    "glomerulonephritis": "glomerulonephritis",
    "polycystic_kidney_disease": "polycystic disease",
}
DIABETES_KINDS = ("diabetes_with_organ_damage", "diabetes_without_complications")
_COMORBIDITIES = (
    "cerebrovascular_disease",
    "chronic_pulmonary_disease",
    "heart_failure",
    "connective_tissue_disorder",
    "coronary_artery_disease",
    "dementia",
    *DIABETES_KINDS,
    "hemiplegia",
    "hypertension",
    "mild_liver_disease",
    "moderate_or_severe_liver_disease",
    "peripheral_vascular_disease",
)
FLAGS = [
    *(flag(name, f"The kidney disease is caused by {cause}") for name, cause in _CAUSES.items()),
    *(flag(name, f"Has {name.replace('_', ' ')}") for name in _COMORBIDITIES),
    q.DIABETES,  # not in Table 1: it stands in where a cohort does not tell its two kinds apart
]
CUTS = {quantity.name: cuts for quantity, cuts in MEASURES}
KINDS: dict[str, Quantity | Category] = {quantity.name: quantity for quantity, _ in MEASURES}
KINDS |= {category.name: category for category in (q.SEX, SMOKING, *FLAGS)}
ONLY_AT_24_MONTHS = (
    "hypertensive_kidney_disease",
    "connective_tissue_disorder",
    "coronary_artery_disease",
    "diabetes_without_complications",
    "hemiplegia",
    "hypertension",
)

AVERAGED = (
    "egfr",
    "acr",
    "pcr",
    "albumin",
    "calcium",
    "phosphate",
    "hemoglobin",
    "urine_protein",
    "pth",
    "sodium",
    "ferritin",
)
AT_LAST_VISIT = ("age", "bmi", "systolic_bp", "hospitalizations")
LASTING = ("smoking", *(category.name for category in FLAGS))  # however old the last word on it
_DATED = {**KINDS, "pcr": q.PCR}

_OTHER_NAMES = {
    "smoking": "smoker, smokes, smoke, tobacco",
    "heart_failure": "hf, chf, ccf, cardiac failure",
    "hospitalizations": "hospitalization, hospitalisation, hospitalisations, admissions",
    "egfr_slope": "slope, gfr change, gfr decline, gfr trend, egfr change, egfr decline, "
    "egfr trend, delta gfr, delta egfr",
    "urine_protein": "proteinuria, u prot, u protein, urinary prot, urinary protein, utp, "
    "24 h protein, 24 hr protein, protein 24 h, protein 24 hr",
    "cerebrovascular_disease": "stroke, cva",
    "chronic_pulmonary_disease": "copd",
    "coronary_artery_disease": "ihd, chd, coronary heart disease, ischemic heart disease, "
    "ischaemic heart disease",
    "peripheral_vascular_disease": "pad, peripheral artery disease, peripheral arterial disease",
    "polycystic_kidney_disease": "adpkd",
    "diabetic_kidney_disease": "diabetic nephropathy",
    "glomerulonephritis": "gn",
}


def _optional(kind: Quantity | Category) -> Field:
    names = _OTHER_NAMES.get(kind.name)
    return Field(kind, required=False, other_names=names.split(", ") if names else ())


RECORD = Series(
    "record",
    "Dated results and diagnoses",
    [
        Field(Text("record_date", "As 2027-01-31")),
        *(_optional(_DATED[name]) for name in (*AVERAGED, *AT_LAST_VISIT, *LASTING)),
        Field(Text("icd10", "One or more ICD-10 codes"), required=False),
    ],
)
ADULT = q.adult_if_given("no model here gives a child's risk")
INPUTS = [
    ADULT,
    Field(replace(q.EGFR, description="Estimated GFR; required, here or in the record"), False),
    *(_optional(kind) for name, kind in KINDS.items() if name not in ("age", "egfr")),
    Field(q.PCR, required=False, instead_of="acr"),
    Field(RECORD, required=False),
    Field(
        replace(q.INDEX_DATE, description=f"{q.INDEX_DATE.description}; only with a record"), False
    ),
    Field(flag("codes_complete", "A disease that has no code in the record is absent"), False),
]
