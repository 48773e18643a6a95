"""A patient's age and sex, as a model's inputs."""

import re
from collections.abc import Container, Iterable, Sequence
from datetime import date
from functools import lru_cache
from typing import Any

from nephron.engine import ages
from nephron.errors import Reason, Refusal
from nephron.lab.site_map import IN_MAP, SiteMap
from nephron.lab.specimens import Patient, Specimen
from nephron.lab.times import day_of, span

# What may be stated beside the administrative sex. The first outranks the second. The last, such
# as a legal sex, is never used: it stops the score if it is all there is and it disagrees.
FOR_CLINICAL_USE, RECORDED, UNPLACED = "sex for clinical use", "recorded sex", "other sex"
_UNSETTLED = "unsettled"

Statement = tuple[str, list[str]]  # its kind, and its value's codes and words

_KINDS = {  # by the LOINC or SNOMED CT code of what was asked
    "99501-9": FOR_CLINICAL_USE,
    **dict.fromkeys(("76689-9", "1515311000168102"), RECORDED),
    "46098-0": UNPLACED,
}
_SEX_NAME = re.compile(
    r"((patient|legal|birth|biological) )?sex( (assigned )?at birth| .*clinical use)?",
    re.IGNORECASE,
)
_SEXES = {  # from HL7, SNOMED CT and LOINC's answers
    **dict.fromkeys(("f", "female", "female-typical", "248152002", "la3-6"), "F"),
    **dict.fromkeys(("m", "male", "male-typical", "248153007", "la2-8"), "M"),
}
_UNKNOWN = {"", "u", "unk", "unknown", "asku", "asked-declined", "asked-unknown", "261665006"}
_MEN = ("H", "V")  # beside hombre or varón, M may mean mujer


def kind_of_sex(question: Sequence[str]) -> str:
    """The kind of sex that a test's codes and words ask for. Empty for any other test."""
    kind = next((_KINDS[word] for word in question if word in _KINDS), "")
    return kind or (UNPLACED if any(map(_SEX_NAME.fullmatch, question)) else "")


def stated_sex(statements: Iterable[Statement]) -> dict[str, Any]:
    """A `Patient`'s `stated_sex` and `stated_as`, from the statements of the highest kind."""
    said: dict[str, set[str]] = {FOR_CLINICAL_USE: set(), RECORDED: set(), UNPLACED: set()}
    for kind, words in statements:
        known = {_SEXES[word.casefold()] for word in words if word.casefold() in _SEXES}
        if known or (words and words[0].casefold() not in _UNKNOWN):
            said[kind] |= known or {words[0] if kind == UNPLACED else _UNSETTLED}
    for kind, sexes in said.items():
        if sexes:
            return {"stated_sex": min(sexes) if len(sexes) == 1 else _UNSETTLED, "stated_as": kind}
    return {}


def is_within(time: str, start: str, end: str) -> bool:
    """Whether a period may hold the time. An end that is empty or unreadable is open."""
    day, first, last = day_of(time), span(start), span(end)
    return not (day and ((first and day < first[0]) or (last and day > last[1])))


def ambiguous_coding(used: Container[str], site: SiteMap) -> Refusal | None:
    """A refusal if M is among the codes for sex, and another code says that it may mean a woman."""
    for man in _MEN if "M" in used and "M" not in site.sex else ():
        if man in used or man in site.sex:
            message = (
                f"sex is coded as both {man} and M, which is ambiguous; say what each means "
                f'under [sex] {IN_MAP}, in the form {man} = "M" and M = "F"'
            )
            return Refusal("ambiguous_coding", "sex", message)
    return None


def about_patient(
    specimen: Specimen, site: SiteMap, wanted: set[str], given: Container[str]
) -> dict[str, Any] | Refusal:
    """Those of age and sex that are wanted and known. `given` names what the user has supplied."""
    patient = specimen.patient
    if not (specimen.patient_key or any(result.order for result in specimen.results)):
        message = "the patient needs an identifier, or the order a number"
        return Refusal(Reason.MISSING.value, "patient", message)
    if patient.is_absent and any(name not in given for name in wanted & {"age", "sex"}):
        message = "the Observation's Patient is not in the input; add it, or give age and sex"
        return Refusal(Reason.MISSING.value, "patient", message)
    if specimen.disputed:
        message = "the specimen's messages disagree on the patient's birth date or sex"
        return Refusal(Reason.CONFLICTING_VALUES.value, "patient", message)
    if not (day := day_of(specimen.collected)):
        reason = "not_a_date" if specimen.collected else Reason.MISSING.value
        return Refusal(reason, "collected", "the specimen needs the full date of its collection")
    if day > date.today() and ages.is_future(day):
        return ages.FUTURE_COLLECTION
    about: dict[str, Any] = {}
    if "sex" in wanted and (patient.sex or patient.stated_sex):
        about["sex"] = _sex(patient, site)
    if "age" in wanted and patient.birth_date:
        about["age"] = _age(patient.birth_date, day)
        if about["age"] is ages.PLACEHOLDER_BIRTH and "age" in given:
            del about["age"]
    return next((value for value in about.values() if isinstance(value, Refusal)), about)


def sex_notes(patient: Patient, site: SiteMap) -> list[str]:
    """Says so if the sex that is used is not the administrative one."""
    if not patient.stated_sex or _agree(patient, site):
        return []
    return [f"the {patient.stated_as} was used in place of the administrative sex"]


def _agree(patient: Patient, site: SiteMap) -> bool:
    """Whether the stated sex is the administrative one. The site map explains local codes."""
    own, stated = site.sex.get(patient.sex.upper(), patient.sex), patient.stated_sex
    if stated not in _SEXES.values():
        stated = site.sex.get(stated.upper(), stated)
    return _SEXES.get(own.casefold(), own) == stated


def _sex(patient: Patient, site: SiteMap) -> str | Refusal:
    if patient.stated_as == UNPLACED:
        if not _agree(patient, site):
            message = (
                "a sex is stated that is not the administrative one, and is not coded as for "
                "clinical use (LOINC 99501-9) or at birth (76689-9); the sender must give either"
            )
            return Refusal(Reason.CONFLICTING_VALUES.value, "sex", message)
    elif patient.stated_sex == _UNSETTLED:
        message = f"the {patient.stated_as} must be either female or male, and only one of them"
        return Refusal(Reason.UNKNOWN_CATEGORY.value, "sex", message)
    elif patient.stated_sex:
        return patient.stated_sex
    code = patient.sex.upper()
    return ambiguous_coding({code}, site) or site.sex.get(code, patient.sex)


@lru_cache(4096)
def _age(birth_date: str, day: date) -> float | Refusal:
    if not (born := span(birth_date)):
        return Refusal("not_a_date", "age", "the birth date is not a valid date")
    if ages.is_placeholder(born[0], day):
        return ages.PLACEHOLDER_BIRTH
    age = float(ages.age_at(born[0], day))
    if born[0] != born[1] and age != ages.age_at(born[1], day):
        return Refusal("incomplete_date", "age", "the birth date is too incomplete to give the age")
    return age
