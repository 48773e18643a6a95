"""What codes mean, beyond the LOINC codes that each quantity lists for itself."""

import re
from collections.abc import Iterable

from nephron import quantities as q
from nephron.spec import Quantity
from nephron.units import unit_key
from nephron.v1 import model_pb2

# Albumin or protein over creatinine. Unlike the others, these have no like test in blood.
URINE_RATIOS = frozenset({*q.ACR.loinc, *q.PCR.loinc})
URINE_LOINC = URINE_RATIOS | {
    *("2161-8", "14683-7", "2162-6"),  # creatinine
    *("14957-5", "1754-1", "2888-6", "2889-4"),  # albumin and protein
    *("2955-3", "2828-2", "2078-4", "2695-5"),  # sodium, potassium, chloride and osmolality
    *("3092-4", "3095-7"),  # urea and urea nitrogen
}
BLOOD_LOINC = frozenset(
    code
    for kind in vars(q).values()
    if isinstance(kind, Quantity) and not kind.specimen
    for code in kind.loinc
)

_BY_MASS = {"2160-0", "38483-4", "33863-2", "2777-1", "17861-6", "718-7", "2731-8"}
_BY_MASS |= {"9318-7", "14959-1", "2890-2", "4548-4"}
_BY_MOLES = {"14682-9", "59826-8", "14879-1", "2000-8", "59260-0"}

# From HL7 tables 0070 and 0487, and SNOMED CT.
_BLOOD_CODES = {"SER", "PLAS", "BLD", "BLDA", "BLDC", "BLDV", "WB", "SERPL", "SER/PLAS"}
_BLOOD_CODES |= {"119364003", "119361006", "119297000", "122555007"}
_URINE_CODES = {"UR", "URC", "URT", "URNS", "122575003"}
_OTHER_CODES = {"CSF", "DIAF", "FLU", "PRT", "PLR"}
_BLOOD_WORDS = re.compile(r"\b(serum|plasma|blood)\b", re.IGNORECASE)
_URINE_WORDS = re.compile(
    r"\burin|urin\b|\(u\)|\bu[- ]?[ck]rea|crea\w*[ ,-]+u$|\b(ur|orina|harn)\b", re.IGNORECASE
)
_OTHER_WORDS = re.compile(
    r"\b(csf|fld)\b|fluid|dialys?ate|effluent|drain|ascit|pleura", re.IGNORECASE
)


def loinc_of(field: model_pb2.Field) -> Iterable[str]:
    return field.quantity.loinc or field.quantity.lab.read_from


def disagree(loinc: str, unit: str) -> bool:
    """Whether a code for mass has a unit in moles, or the reverse."""
    return loinc in (_BY_MASS if "mol" in unit_key(unit) else _BY_MOLES)


def names_blood(text: str) -> bool:
    return text.upper() in _BLOOD_CODES or bool(_BLOOD_WORDS.search(text))


def names_urine(text: str) -> bool:
    return text.upper() in _URINE_CODES or bool(_URINE_WORDS.search(text))


def names_other_fluid(text: str) -> bool:
    """Whether it names any fluid but blood."""
    return names_urine(text) or text.upper() in _OTHER_CODES or bool(_OTHER_WORDS.search(text))
