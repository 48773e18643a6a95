"""What a lab reported, in its own words, whichever standard carried it."""

import json
from enum import StrEnum

from pydantic import BaseModel, ConfigDict

from nephron.lab.times import day_of, instant

LOINC = "LN"


class Status(StrEnum):
    FINAL = "final"
    CORRECTED = "corrected"  # or amended
    WITHDRAWN = "withdrawn"  # deleted, or reported for the wrong patient
    PRELIMINARY = "preliminary"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"


class _Record(BaseModel):
    """Stored with `model_dump_json`, and read back with `model_validate_json`."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class Code(_Record):
    code: str
    text: str = ""
    system: str = ""  # LOINC is always written "LN"


class Identifier(_Record):
    value: str
    authority: str = ""
    kind: str = ""


class Patient(_Record):
    identifiers: tuple[Identifier, ...] = ()  # the first tells patients apart
    birth_date: str = ""  # ISO 8601, as far as it is known
    sex: str = ""
    name: tuple[str, ...] = ()  # the components of PID-5
    reference: str = ""  # in FHIR


class LabResult(_Record):
    codes: tuple[Code, ...]
    value: str = ""
    comparator: str = ""
    unit: str = ""
    unit_text: str = ""  # a second statement of the unit, meant for people
    status: Status = Status.FINAL
    material: tuple[str, ...] = ()  # the codes and words that give the specimen's type
    panel: str = ""  # the name of what was ordered
    order: str = ""  # the lab's number for the order, or the Observation's id
    reference: str = ""  # in FHIR
    placer_order: str = ""
    part: str = ""  # tells repeats of one test in one order apart
    issued: tuple[str, ...] = ()  # instants that sort one version before the next
    message: str = ""
    obstacle: str = ""  # why the value cannot be taken to mean what it says


class Specimen(_Record):
    """One patient's results with one collection time, with every version of each."""

    patient: Patient
    collected: str = ""  # ISO 8601, as far as it is known
    sender: str = ""
    results: tuple[LabResult, ...] = ()
    disputed: bool = False  # whether its messages disagree on birth date or sex

    @property
    def patient_key(self) -> str:
        """Empty for a patient with no identifier. A number with no authority is its sender's."""
        if not self.patient.identifiers:
            return ""
        first = self.patient.identifiers[0]
        return json.dumps([first.value, first.authority, "" if first.authority else self.sender])

    @property
    def key(self) -> str:
        """Equal for the parts and versions of one specimen. It holds an identifier."""
        parts = [self.patient_key, instant(self.collected)]
        for first in self.results[:1]:
            if not self.patient_key:
                parts += [self.sender, first.message, first.order]
            elif not day_of(self.collected):
                parts += [self.sender, first.order or first.message]
        return json.dumps(parts)
