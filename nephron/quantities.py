"""The values that models share, under the names that requests and files use.

A plausible range holds every real patient. It is there to catch a wrong unit or a slipped column.
"""

from nephron.contract.spec import Category, Field, Lab, Quantity, Range, Text, flag

UMOL_L_PER_MG_DL = 88.4  # of creatinine
_INDEXED = "mL/min/{1.73_m2}"
_MARKER = Lab(marker=True)
# eGFR has no LOINC code of its own, as nearly all of these name an equation.
_EGFR_CODES = (
    *("98979-8", "98980-6", "62238-1", "94677-2", "50210-4", "33914-3", "77147-7"),
    *("69405-9", "48642-3", "88294-4"),
)
_PER_CREATININE = {
    "ug/mg": 1.0,
    "g/g": 1000.0,
    "mg/mg": 1000.0,
    "mg/mmol": 8.84,
    "g/mol": 8.84,
    "g/mmol": 8840.0,
}

AGE = Quantity(
    "age",
    "Age when the sample was taken",
    "a",
    Range(0, 120),
    {"mo": 1 / 12, "wk": 7 / 365.25, "d": 1 / 365.25},
    unit_implied=True,
    specimen="any",
)
SEX = Category("sex", "Sex", ("F", "M"), {"female": "F", "male": "M", "woman": "F", "man": "M"})
SETTING = Category("setting", "Where the patient is seen", ("primary-care", "kidney-clinic"))
HEIGHT = Quantity(
    "height",
    "Height",
    "cm",
    Range(30, 250),
    {"m": 100, "[in_i]": 2.54},
    ("8302-2",),
    specimen="any",
)
WEIGHT = Quantity(
    "weight",
    "Body weight",
    "kg",
    Range(0.5, 400),
    {"[lb_av]": 0.45359237},
    ("29463-7", "3141-9"),
    specimen="any",
)
BMI = Quantity("bmi", "Body mass index", "kg/m2", Range(9, 100), loinc=("39156-5",), specimen="any")
BSA = Quantity("bsa", "Body surface area", "m2", Range(0.1, 4), specimen="any")
SYSTOLIC_BP = Quantity(
    "systolic_bp",
    "Systolic blood pressure",
    "mm[Hg]",
    Range(50, 300),
    loinc=("8480-6",),
    specimen="any",
)
# In a table, a birth date gives the age on this day.
INDEX_DATE = Text("index_date", "The day of the forecast, as 2027-01-31")
DIABETES = flag("diabetes", "Has diabetes")
HYPERTENSION = flag("hypertension", "Has hypertension")

CREATININE = Quantity(
    "creatinine",
    "Serum or plasma creatinine, IDMS-traceable",
    "mg/dL",
    Range(0.1, 40),
    {"umol/L": 1 / UMOL_L_PER_MG_DL, "mmol/L": 1000 / UMOL_L_PER_MG_DL, "mg/L": 0.1},
    ("2160-0", "14682-9", "38483-4", "59826-8", "77140-2"),
    lab=_MARKER,
)
CYSTATIN_C = Quantity(
    "cystatin_c",
    "Serum or plasma cystatin C, standardised",
    "mg/L",
    Range(0.2, 15),
    {"ug/mL": 1.0, "mg/dL": 10.0, "nmol/L": 1 / 74.9},
    ("33863-2",),
    lab=_MARKER,
)
B2M = Quantity(
    "b2m",
    "Serum or plasma beta-2 microglobulin",
    "mg/L",
    Range(0.3, 150),
    {"ug/mL": 1.0, "mg/dL": 10.0, "ug/L": 0.001, "ng/mL": 0.001},
    ("1952-1",),
    lab=_MARKER,
)
ALBUMIN = Quantity(
    "albumin",
    "Serum albumin",
    "g/dL",
    Range(0.8, 7),
    {"g/L": 0.1},
    ("1751-7", "61151-7", "61152-5"),
)
PHOSPHATE = Quantity(
    "phosphate",
    "Serum phosphate",
    "mg/dL",
    Range(0.3, 25),
    {"mmol/L": 3.097},
    ("2777-1", "14879-1"),
)
CALCIUM = Quantity(
    "calcium",
    "Serum calcium, total and not ionised",
    "mg/dL",
    Range(3.5, 20),
    {"mmol/L": 1 / 0.2495},
    ("17861-6", "2000-8"),
)
BICARBONATE = Quantity(
    "bicarbonate",
    "Serum bicarbonate or total CO2",
    "mmol/L",
    Range(3, 60),
    {"meq/L": 1.0},
    ("1963-8", "2028-9"),
)
HEMOGLOBIN = Quantity(
    "hemoglobin",
    "Haemoglobin",
    "g/dL",
    Range(2, 25),
    {"g/L": 0.1, "mmol/L": 1.61},
    ("718-7", "59260-0"),
)
PTH = Quantity(
    "pth",
    "Intact parathyroid hormone",
    "pg/mL",
    Range(1, 6000),
    {"ng/L": 1.0, "pmol/L": 9.43},
    ("2731-8",),
)
SODIUM = Quantity(
    "sodium", "Serum sodium", "mmol/L", Range(100, 190), {"meq/L": 1.0}, ("2951-2", "2947-0")
)
FERRITIN = Quantity(
    "ferritin", "Serum ferritin", "ng/mL", Range(1, 50_000), {"ug/L": 1.0}, ("2276-4",)
)
HBA1C = Quantity(
    "hba1c",
    "Glycated haemoglobin",
    "%",
    Range(2.5, 22),
    {"mmol/mol": 0.09148},
    ("4548-4", "17856-6", "59261-8"),
    offsets={"mmol/mol": 2.152},
)
ACR = Quantity(
    "acr",
    "Urine albumin-to-creatinine ratio",
    "mg/g",
    Range(0.05, 30_000),
    _PER_CREATININE,
    ("9318-7", "14959-1", "32294-1", "30000-4", "14585-4", "13705-9"),
    specimen="urine",
)
PCR = Quantity(
    "pcr",
    "Urine protein-to-creatinine ratio",
    "mg/g",
    Range(5, 50_000),
    _PER_CREATININE,
    ("2890-2",),
    specimen="urine",
)

EGFR = Quantity(
    "egfr",
    "Estimated GFR per 1.73 m2 of body surface",
    _INDEXED,
    Range(0.5, 300),
    specimen="any",
    lab=Lab(marker=True, read_from=_EGFR_CODES),
)
EGFR_REPORTED = Quantity(
    "egfr_reported",
    "eGFR as a whole number, rounded half up",
    _INDEXED,
    Range(0, 300),
    whole=True,
    lab=Lab(decimals=0, label="eGFR", low_below=60, replaces=EGFR.name),
)
EGFR_ABSOLUTE = Quantity(
    "egfr_absolute",
    "eGFR for the patient's own body surface",
    "mL/min",
    Range(0, 500),
    lab=Lab(decimals=0),
)
EGFR_LOW = Quantity("egfr_low", "Lower end of the 90% prediction interval", _INDEXED, Range(0, 300))
EGFR_HIGH = Quantity(
    "egfr_high", "Upper end of the 90% prediction interval", _INDEXED, Range(0, 500)
)
GFR_CATEGORY = Category(
    "gfr_category",
    "KDIGO category of the reported eGFR",
    ("G1", "G2", "G3a", "G3b", "G4", "G5"),
    noted=True,
)
CLEARANCE = Quantity(
    "clearance",
    "Creatinine clearance, not indexed to body surface",
    "mL/min",
    Range(0.2, 400),
    lab=Lab(decimals=0),
)

MGFR = Quantity("mgfr", "Measured GFR per 1.73 m2 of body surface", _INDEXED, Range(1, 300))
KRT = flag("krt", "Whether follow-up ended in dialysis or a transplant")
DEATH = flag("death", "Whether follow-up ended in death")
FOLLOWUP = Quantity(
    "followup",
    "Time to kidney replacement, death or the last contact",
    "a",
    Range(0, 50),
    AGE.conversions,
)
SIMULATED = flag("simulated", "Marks a row as no real patient")


def probability(name: str, description: str) -> Quantity:
    """A quantity that is a fraction from 0 to 1, never a percentage."""
    return Quantity(name, description, "1", Range(0, 1), unit_implied=True)


def adult_if_given(otherwise: str) -> Field:
    """An optional age, so that a model without one can refuse a child, advising `otherwise`."""
    return Field(AGE, False, Range(at_least=18), otherwise)
