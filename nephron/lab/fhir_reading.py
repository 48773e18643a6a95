"""Reads the specimens in FHIR R4 Observations."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from nephron.lab import fhir_resources as fhir
from nephron.lab.specimens import LOINC, Code, Identifier, LabResult, Patient, Specimen, Status
from nephron.lab.times import instant

_MODIFIED = "has a modifierExtension, which may change its meaning"
_STATUS = {
    "final": Status.FINAL,
    "amended": Status.CORRECTED,
    "corrected": Status.CORRECTED,
    "entered-in-error": Status.WITHDRAWN,
    "registered": Status.PRELIMINARY,
    "preliminary": Status.PRELIMINARY,
    "cancelled": Status.CANCELLED,
}


def read_resources(resources: Iterable[Any], faults: Counter[str]) -> Iterator[Specimen]:
    """One specimen for each Observation. Those that cannot be read are counted in `faults`."""
    every = [entry for resource in resources for entry in fhir.entries(resource)]
    index = fhir.Index(every)
    for place, entry in enumerate(every):
        if "resourceType" not in entry.resource:
            faults["an entry holds no resource"] += 1
        elif entry.kind == "Observation":
            try:
                yield _specimen(entry, index, place)
            except ValidationError as error:
                element = error.errors()[0]["loc"][0]
                faults[f"an Observation, or what it refers to, has no valid {element}"] += 1


def _specimen(entry: fhir.Entry, index: fhir.Index, place: int) -> Specimen:
    observation = fhir.Observation.model_validate(entry.resource)
    subjects = index.find("Patient", observation.subject, entry)
    people = [fhir.Person.model_validate(subject.resource) for subject in subjects]
    found = index.find("Specimen", observation.specimen, entry)
    samples = [fhir.Sample.model_validate(sample.resource) for sample in found]
    obstacle = ""
    if any(part.modifier_extension for part in (observation, *people, *samples)):
        obstacle = _MODIFIED
    elif observation.focus:
        obstacle = "has a focus, and so may be about someone else"
    elif any(sample.status in ("unsatisfactory", "entered-in-error") for sample in samples):
        obstacle = "is from a specimen that is unsatisfactory or entered in error"
    notes = [*observation.note, *(note for sample in samples for note in sample.note)]
    shared = LabResult(
        codes=(),
        status=_STATUS.get(observation.status, Status.UNKNOWN),
        material=tuple(word for sample in samples for word in sample.type.words()),
        panel=" ".join([observation.specimen.display, *observation.code.words()]),
        order=entry.id or entry.url,
        reference=entry.reference,
        issued=(instant(observation.meta.last_updated or observation.issued),),
        message=str(place),
        obstacle=obstacle,
        notes=tuple(note.text for note in notes if note.text),
    )
    times = [
        *(s.collection.collected_date_time or s.collection.collected_period.start for s in samples),
        observation.effective_date_time,
        observation.effective_instant,
        observation.effective_period.start,
    ]
    return Specimen(
        patient=_patient(observation.subject, subjects, people, entry, place),
        collected=next(filter(None, times), ""),
        results=tuple(_result(part, shared) for part in (observation, *observation.component)),
        disputed=len({(person.birth_date, person.gender) for person in people}) > 1,
    )


def _patient(
    link: fhir.Reference,
    subjects: list[fhir.Entry],
    people: list[fhir.Person],
    source: fhir.Entry,
    place: int,
) -> Patient:
    person = people[0] if people else fhir.Person(identifier=[link.identifier])
    ids = [Identifier(value=i.value, authority=i.system) for i in person.identifier if i.value]
    reference = link.reference
    if reference.startswith("#"):  # the name holds only inside this Observation
        reference = ""
        ids = ids or [Identifier(value=link.reference, authority=source.reference or str(place))]
    elif subjects and subjects[0].reference:
        subject, reference = subjects[0], subjects[0].reference
        ids = [Identifier(value=subject.id or subject.url, authority=subject.url or reference)]
    elif reference:
        ids = [Identifier(value=reference, authority=source.server)]
    return Patient(
        identifiers=tuple(ids), birth_date=person.birth_date, sex=person.gender, reference=reference
    )


def _result(part: fhir.Measurement, shared: LabResult) -> LabResult:
    quantity, concept = part.value_quantity, part.code
    codes = [
        Code(
            code=coding.code,
            text=f"{coding.display} {concept.text}"
            if coding.display != concept.text
            else concept.text,
            system=LOINC if coding.system == fhir.LOINC_URL else coding.system.removeprefix(LOINC),
        )
        for coding in concept.coding or [fhir.Coding(code=concept.text)]
    ]
    other = [name for name in part.model_extra or {} if name.startswith("value")]
    value = quantity.value or part.value_string or "".join(f"({name})" for name in other)
    flags = [word for flag in part.interpretation for word in flag.words() if word in ("<", ">")]
    units = [quantity.code if quantity.system == fhir.UCUM_URL else "", quantity.unit]
    unit, *second = [*dict.fromkeys(filter(None, units))] or [quantity.code]
    return replace(
        shared,
        codes=tuple(replace(code, text=code.text.strip()) for code in codes),
        value="" if part.data_absent_reason else value,
        comparator=quantity.comparator or "".join(flags[:1]),
        unit=unit,
        unit_text="".join(second),
        obstacle=_MODIFIED if part.modifier_extension else shared.obstacle,
    )
