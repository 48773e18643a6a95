"""What a lab reported, in its own words, whichever standard carried it."""

import json
from dataclasses import dataclass, field
from enum import StrEnum

from nephron.lab.times import day_of, instant, zone_of

PRODUCTION = "P"


class Status(StrEnum):
    """A result's status, from OBX-11 or `Observation.status`."""

    FINAL = "final"
    CORRECTED = "corrected"  # or amended
    WITHDRAWN = "withdrawn"  # deleted, or reported for the wrong patient
    PRELIMINARY = "preliminary"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Code:
    """A code with its words and its coding system."""

    code: str
    text: str = ""
    system: str = ""  # LOINC is always written "LN"


@dataclass(frozen=True, slots=True)
class Identifier:
    """A patient's number, and who issued it."""

    value: str
    authority: str = ""
    kind: str = ""


@dataclass(frozen=True, slots=True)
class Patient:
    """A patient, as one message describes them."""

    identifiers: tuple[Identifier, ...] = ()  # the first tells patients apart
    birth_date: str = ""  # ISO 8601, as far as it is known
    sex: str = ""
    reference: str = ""  # in FHIR
    stated_sex: str = ""  # one that outranks `sex`, which is administrative
    stated_as: str = ""  # what kind of sex that is
    is_absent: bool = False  # in FHIR: the input does not hold the Patient


@dataclass(frozen=True, slots=True)
class LabResult:
    """One version of one test's result: an OBX, or an Observation."""

    codes: tuple[Code, ...]
    value: str = ""
    comparator: str = ""
    unit: str = ""
    unit_text: str = ""  # a second statement of the unit, meant for people
    status: Status = Status.FINAL
    material: tuple[str, ...] = ()  # the codes and words that give the specimen's type
    panel: str = ""  # the name of what was ordered. FHIR may give several, one to a line
    service: str = ""  # its code
    order: str = ""  # the lab's number for the order, or the Observation's id
    placer: str = field(default="", compare=False)  # the requester's, and `order` if that is all
    reference: str = ""  # in FHIR
    part: str = ""  # tells repeats of one test in one order apart
    issued: tuple[str, ...] = ()  # instants that sort versions: of the report, then the message
    message: str = ""
    obstacle: str = ""  # why the value cannot be taken to mean what it says
    is_whole_order: bool = False  # it has no code, and cancels or withdraws all that was ordered
    is_implied: bool = False  # a withdrawal that follows from a revision in another specimen
    confirms: bool = False  # it makes a preliminary result final, and need not repeat the value
    notes: tuple[str, ...] = ()  # the lab's comments on it, and on its order
    labels: tuple[Code, ...] = ()  # security labels, which whatever is derived from it must keep

    @property
    def is_valid(self) -> bool:
        return self.status in (Status.FINAL, Status.CORRECTED)

    @property
    def has_digits(self) -> bool:
        return any(map(str.isdigit, self.value))

    @property
    def revises(self) -> bool:
        return self.status in (Status.CORRECTED, Status.WITHDRAWN, Status.CANCELLED)


@dataclass(frozen=True, slots=True)
class Specimen:
    """One patient's results with one collection time, with every version of each."""

    patient: Patient
    collected: str = ""  # ISO 8601, as far as it is known
    sender: str = ""
    mode: str = PRODUCTION  # MSH-11. A test message can change nothing that a real one gave
    results: tuple[LabResult, ...] = ()
    disputed: bool = False  # whether its messages disagree on birth date or sex
    is_zone_implied: bool = False  # `collected` has the zone of its message, and none of its own

    @property
    def moment(self) -> str:
        """The collection time, in a form that is equal in all of the specimen's messages.

        An implied zone is left out, as a correction may be sent after the clocks have changed.
        """
        implied = zone_of(self.collected) if self.is_zone_implied else ""
        return instant(self.collected.removesuffix(implied))

    @property
    def patient_key(self) -> str:
        """The patient's identity: the first identifier with its authority, or else its sender.

        It is empty with no identifier. The listener stores its hash, so its form must not change.
        """
        if not self.patient.identifiers:
            return ""
        first = self.patient.identifiers[0]
        sender = "" if first.authority else self.sender
        return json.dumps([first.value, first.authority, sender, self.mode])

    @property
    def patient_group(self) -> str:
        """Equal for the specimens of one patient. One with no identifier is a group of its own."""
        return self.patient_key or self.key

    @property
    def links(self) -> list[str]:
        """Keys shared with specimens of the same order, if only the time or the patient differs.

        Both may differ if the placer's number agrees too. One number alone may be used again.
        """
        who, when = self.patient_key, json.dumps([self.moment, self.sender, self.mode])
        orders = {result.reference or result.order for result in self.results if result.order}
        shared = who or json.dumps([self.sender, self.mode]), when
        pairs = {(r.placer, r.order) for r in self.results if r.placer not in ("", r.order)}
        links = [same + order for order in sorted(orders) for same in shared]
        return links + [json.dumps([self.sender, self.mode, pair]) for pair in sorted(pairs)]

    @property
    def order_keys(self) -> list[str]:
        """Keys shared with every specimen of its sender that has one of its order numbers."""
        numbers = {number for r in self.results for number in (r.order, r.placer) if number}
        return [json.dumps([self.sender, self.mode, [number]]) for number in sorted(numbers)]

    @property
    def key(self) -> str:
        """The specimen's identity, equal in all of its versions. It holds a patient's number."""
        parts = [who := self.patient_key, self.moment]
        for first in self.results[:1]:
            if not who:  # the order stands alone
                parts += [self.sender, self.mode, "" if first.order else first.message, first.order]
            elif not day_of(self.collected):
                parts += [self.sender, first.order or first.message]
        return json.dumps(parts)
