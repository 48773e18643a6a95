"""What codes mean, beyond the LOINC codes that each quantity lists for itself."""

import re
from collections.abc import Iterable

from nephron.units import unit_key
from nephron.v1 import model_pb2

# A specimen is scored for the sake of one of these. Other inputs only go with them.
MARKERS = frozenset({"creatinine", "cystatin_c", "b2m", "b2m_pre", "btp", "egfr"})
# Every other input must come from blood.
NOT_FROM_BLOOD = frozenset(
    {"acr", "pcr", "urine_protein", "egfr", "age", "height", "weight", "bmi", "bsa", "systolic_bp"}
)

# The quantity has no code of its own, as each of these names an equation.
_REPORTED = {"egfr": ("98979-8", "98980-6", "62238-1", "94677-2", "50210-4", "33914-3", "77147-7")}
# For outputs that list none, by model and output.
RESULT_LOINC = {
    (model, output): code
    for model in ("kfre-4", "kfre-6", "kfre-8")
    for output, code in (("risk_2y", "85624-5"), ("risk_5y", "85625-2"))
}
URINE_LOINC = frozenset({"2161-8", "14683-7"})

_BY_MASS = {"2160-0", "38483-4", "33863-2", "2777-1", "17861-6", "718-7", "2731-8"}
_BY_MASS |= {"9318-7", "14959-1", "2890-2", "4548-4"}
_BY_MOLES = {"14682-9", "59826-8", "14879-1", "2000-8", "59260-0"}

# From HL7 tables 0070 and 0487, and SNOMED CT.
_BLOOD_CODES = {"SER", "PLAS", "BLD", "BLDA", "BLDC", "BLDV", "WB", "SERPL", "SER/PLAS"}
_BLOOD_CODES |= {"119364003", "119361006", "119297000", "122555007"}
_OTHER_CODES = {"UR", "URC", "URT", "URNS", "CSF", "DIAF", "FLU", "PRT", "PLR", "122575003"}
_BLOOD_WORDS = re.compile(r"\b(serum|plasma|blood)\b", re.IGNORECASE)
_OTHER_WORDS = re.compile(
    r"\burin|urin\b|\(u\)|\bu[- ]?[ck]rea|crea\w*[ ,-]+u$|\b(ur|orina|harn|csf|fld)\b"
    r"|fluid|dialys?ate|effluent|drain|ascit|pleura",
    re.IGNORECASE,
)


def loinc_of(field: model_pb2.Field) -> Iterable[str]:
    return field.quantity.loinc or _REPORTED.get(field.name, ())


def disagree(loinc: str, unit: str) -> bool:
    """Whether a code for mass has a unit in moles, or the reverse."""
    return loinc in (_BY_MASS if "mol" in unit_key(unit) else _BY_MOLES)


def names_blood(text: str) -> bool:
    return text.upper() in _BLOOD_CODES or bool(_BLOOD_WORDS.search(text))


def names_other_fluid(text: str) -> bool:
    return text.upper() in _OTHER_CODES or bool(_OTHER_WORDS.search(text))
