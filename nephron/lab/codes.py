"""What codes mean, beyond the LOINC codes that each quantity lists for itself."""

import re
from collections.abc import Iterable, Sequence

from nephron import quantities as q
from nephron.contract.spec import Field, Quantity
from nephron.contract.units import unit_key
from nephron.lab.names import is_name_of, names_race
from nephron.lab.specimens import Code

LOINC = "LN"  # as `Code.system` always spells it

# Albumin or protein over creatinine. Unlike the others, these have no like test in blood.
URINE_RATIOS = frozenset({*q.ACR.loinc, *q.PCR.loinc})
RATIO_NAMES = (q.ACR.name, q.PCR.name)
URINE_LOINC = URINE_RATIOS | {
    *("2161-8", "14683-7", "2162-6"),  # creatinine
    *("14957-5", "1754-1", "2888-6", "2889-4"),  # albumin and protein
    *("20454-5", "5804-0", "50561-0", "57735-3"),  # protein by test strip
    *("2955-3", "2828-2", "2078-4", "2695-5"),  # sodium, potassium, chloride and osmolality
    *("3092-4", "3095-7"),  # urea and urea nitrogen
}
OTHER_FLUID_LOINC = URINE_LOINC | {"12190-5"}  # creatinine in body fluid
_SHARED = [kind for kind in vars(q).values() if isinstance(kind, Quantity)]
SHARED_NAMES = frozenset(kind.name for kind in _SHARED)
BLOOD_LOINC = frozenset(code for kind in _SHARED if not kind.specimen for code in kind.loinc)
_KNOWN = URINE_LOINC.union(*({*kind.loinc, *kind.lab.read_from} for kind in _SHARED))
# Few tests but these have such a unit, so it is a sign of them whatever a result is called.
TELLING_UNITS = frozenset(map(unit_key, (*q.ACR.units, *q.EGFR.units, *q.BMI.units)))
# A shared quantity by another method, or in whole blood. The site says whether it may stand in.
NEAR_LOINC = {
    q.ALBUMIN.name: ("2862-1", "54347-0"),
    q.PHOSPHATE.name: ("2774-8", "24519-1"),
    q.CALCIUM.name: ("49765-1", "1996-8"),
}
# Units whose meaning is certain. Any other may be a lab's own spelling of an input's unit.
KNOWN_UNITS = frozenset(unit_key(unit) for kind in _SHARED for unit in kind.units)
KNOWN_UNITS |= {"u/l", "iu/l", "u/ml", "/hpf", "/lpf", "/ul"}
KNOWN_UNITS -= {"meq/l"}  # which any ion may be given in
_RACE_FACTOR = ("48643-1", "88293-6")  # eGFR "among blacks", by MDRD and by CKD-EPI

_BY_MASS = {"2160-0", "38483-4", "33863-2", "2777-1", "17861-6", "718-7", "2731-8"}
_BY_MASS |= {"9318-7", "14959-1", "2890-2", "4548-4", "17856-6", "13705-9"}
_BY_MOLES = {"14682-9", "59826-8", "14879-1", "2000-8", "59260-0", "77140-2", "59261-8"}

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
    r"\b(csf|fld)\b|fluid|dialys?ate|effluent|drain|ascit|pleura|peritone(um|al(?! dialysis))"
    r"|pericardial|synovial|amniotic|cerebrospinal",
    re.IGNORECASE,
)
_WITH_BLOOD = re.compile(r"clearance|crcl|fractional|(with|and|[&+]) ?(spot )?urin", re.IGNORECASE)
# In an order's name, "Ur" in a list with electrolytes is urea, and this "fluid" is the patient's.
_AND, _LYTES = r" ?(?:[/&+]|and) ?", r"(?:elec|lytes|e\b)"
_NO_FLUID = re.compile(
    rf"\bur(?={_AND}(cr\w*{_AND})?{_LYTES})|\b{_LYTES}\w*/ur(?=/)"
    rf"|^fluids? ?(&|and) ?{_LYTES}|\bfluid (balance|status)",
    re.IGNORECASE,
)
_SOURCE_LOINC = ("31208-2", "66746-9")  # specimen source and specimen type
_SOURCE_NAME = re.compile(r"((specimen|sample|fluid) )?(source|type)|specimen", re.IGNORECASE)


def loinc_of(field: Field) -> Sequence[str]:
    """The LOINC codes that an input is read from."""
    return field.loinc or field.lab.read_from


def is_code_of(code: Code, field: Field) -> bool:
    """Whether it is one of the input's LOINC codes. With no system, its words must agree."""
    is_listed = code.code in loinc_of(field) or (code.code in _RACE_FACTOR and _is_egfr(field))
    if not is_listed or code.system:
        return is_listed and code.system == LOINC
    return code.text in ("", code.code) or is_name_of(field.name, code.text)


def is_known(code: Code, fields: Iterable[Field]) -> bool:
    """Whether it is the LOINC code of one of these inputs, or of another test that is known."""
    is_shared = code.system == LOINC and code.code in _KNOWN
    return is_shared or any(is_code_of(code, field) for field in fields)


def has_race_factor(codes: Iterable[Code], field: Field) -> bool:
    """Whether a result for this input is an eGFR that was multiplied for Black patients."""
    return _is_egfr(field) and any(c.code in _RACE_FACTOR or names_race(c.text) for c in codes)


def is_ratio(field: Field) -> bool:
    return not URINE_RATIOS.isdisjoint(field.loinc)


def _is_egfr(field: Field) -> bool:
    return q.EGFR.lab.read_from[0] in field.lab.read_from


def disagree(loinc: str, unit: str) -> bool:
    """Whether a LOINC code for a mass has a unit in moles, or the reverse."""
    return loinc in (_BY_MASS if "mol" in unit_key(unit) else _BY_MOLES)


def stated_material(test: Sequence[str], answer: Sequence[str]) -> list[str]:
    """The specimen type that a result gives, from the codes and words of its test and its value.

    A test that is known only by its name can raise a doubt, and so counts only for another fluid.
    """
    is_named = any(map(_SOURCE_NAME.fullmatch, test)) and any(map(names_other_fluid, answer))
    is_source = is_named or any(word in _SOURCE_LOINC for word in test)
    return list(filter(None, answer)) if is_source else []


def fluid_of_order(name: str) -> str:
    """The fluid that the name of an order, panel or report says: `urine`, `other` or none."""
    name = _NO_FLUID.sub("", name)
    return "other" if _names_neither(name) else "urine" if names_urine(name) else ""


def orders_blood_too(name: str) -> bool:
    """Whether the name of a urine order says that it has blood tests too, as a clearance does."""
    return names_blood(name) or bool(_WITH_BLOOD.search(name))


def names_blood(text: str) -> bool:
    return text.upper() in _BLOOD_CODES or bool(_BLOOD_WORDS.search(text))


def names_urine(text: str) -> bool:
    return text.upper() in _URINE_CODES or bool(_URINE_WORDS.search(text))


def names_other_fluid(text: str) -> bool:
    """Whether it names any fluid but blood."""
    return names_urine(text) or _names_neither(text)


def _names_neither(text: str) -> bool:
    """Whether it names a fluid that is neither blood nor urine."""
    return text.upper() in _OTHER_CODES or bool(_OTHER_WORDS.search(text))
