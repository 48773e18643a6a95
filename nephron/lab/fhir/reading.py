"""Reads the specimens in FHIR R4 Observations."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from nephron.lab import demographics
from nephron.lab.codes import LOINC
from nephron.lab.demographics import FOR_CLINICAL_USE, RECORDED, UNPLACED, is_within, kind_of_sex
from nephron.lab.fhir import resources as fhir
from nephron.lab.fhir.bundles import Versions, gaps
from nephron.lab.fhir.context import Groups
from nephron.lab.flags import failed, limit_in, off_scale
from nephron.lab.security_labels import TEST_DATA
from nephron.lab.specimens import PRODUCTION, Code, Identifier, LabResult, Patient, Specimen, Status
from nephron.lab.times import instant

_MODIFIED = "has a modifierExtension, which may change its meaning"
_LOINC = re.compile(r"https?://(www\.)?loinc\.org/?|urn:oid:2\.16\.840\.1\.113883\.6\.1|LOINC|LN")
_SEX_EXTENSIONS = {
    "patient-sexParameterForClinicalUse": FOR_CLINICAL_USE,
    "patient-sexForClinicalUse": FOR_CLINICAL_USE,
    "sex-for-clinical-use": FOR_CLINICAL_USE,  # Epic's
    **dict.fromkeys(("us-core-individual-sex", "us-core-sex", "us-core-birthsex"), RECORDED),
}
_OTHER_SEX_EXTENSION = re.compile("sex(?!ual)", re.IGNORECASE)
_STATUS = {
    "final": Status.FINAL,
    "amended": Status.CORRECTED,
    "corrected": Status.CORRECTED,
    "entered-in-error": Status.WITHDRAWN,
    "registered": Status.PRELIMINARY,
    "preliminary": Status.PRELIMINARY,
    "cancelled": Status.CANCELLED,
}

_Dated = tuple[demographics.Statement, fhir.Period]


def read_resources(resources: Sequence[Any], faults: Counter[str]) -> Iterator[Specimen]:
    """One specimen for each Observation. What is unreadable or lacking is counted in `faults`."""
    every = [entry for resource in resources for entry in fhir.entries(fhir.BundleEntry(resource))]
    versions = Versions(every, faults)
    faults.update(gaps(resources, every))
    groups = Groups(fhir.Index(every), versions)
    for entry in every:
        if entry.kind == "DiagnosticReport" or "hasMember" in entry.resource:
            with _counting(entry, faults):
                groups.add(entry)
    read: list[tuple[Specimen, list[_Dated]]] = []
    observed: dict[str, list[_Dated]] = defaultdict(list)  # each patient's Observations of sex
    for place, entry in enumerate(every):
        with _counting(entry, faults):
            if entry.kind == "Observation":
                observation = fhir.Observation.model_validate(entry.resource)
                specimen, sexes = _specimen(entry, observation, groups, place)
                read.append((specimen, sexes))
                if specimen.patient_key and not versions.is_gone(entry):
                    observed[specimen.patient_key] += _observed_sexes(observation)
            elif "resourceType" not in entry.resource and not entry.is_deletion:
                faults["an entry holds no resource"] += 1
            elif not re.fullmatch("[A-Z][a-z][A-Za-z]+", entry.kind):
                faults["a resourceType is misspelt"] += 1
    for specimen, sexes in read:
        every_sex = sexes + observed[specimen.patient_key]
        holding = (own for own, at in every_sex if is_within(specimen.collected, at.start, at.end))
        patient = replace(specimen.patient, **demographics.stated_sex(holding))
        yield replace(specimen, patient=patient)


@contextmanager
def _counting(entry: fhir.BundleEntry, faults: Counter[str]) -> Iterator[None]:
    """Counts the entry as a fault if it is not valid, and goes on."""
    try:
        yield
    except ValidationError as error:
        what = "an Observation" if entry.kind == "Observation" else "a DiagnosticReport"
        faults[f"{what}, or what it refers to, has no valid {error.errors()[0]['loc'][0]}"] += 1


def _specimen(
    entry: fhir.BundleEntry, observation: fhir.Observation, groups: Groups, place: int
) -> tuple[Specimen, list[_Dated]]:
    """The Observation's specimen, and the sexes that extensions state for it."""
    index, versions = groups.index, groups.versions
    subjects = index.find("Patient", observation.subject, entry)
    people = [fhir.Patient.model_validate(subject.resource) for subject in subjects]
    context = groups.around(entry, observation)
    found, samples = [own for own, _ in context.samples], [own for _, own in context.samples]
    holders = [*context.groups, *map(_about, entry.holders)]
    parts = [observation, *people, *samples, *holders]
    obstacle = _obstacle(observation, parts, samples)
    if any(map(versions.is_deleted, subjects + found)):
        obstacle = "is of a patient or specimen that was deleted"
    labels = [label for part in parts for label in part.meta.security]
    tags = [tag for part in parts for tag in part.meta.tag]
    notes = [text for event in (observation, *context.groups) for text in event.comments()]
    for sample in samples:
        notes += [note.text for note in sample.note]
        notes += [f"specimen condition: {concept.label}" for concept in sample.condition]
    status = _STATUS.get(observation.status, Status.UNKNOWN)
    shared = LabResult(
        codes=(),
        status=Status.WITHDRAWN if versions.is_gone(entry) else status,
        material=tuple(dict.fromkeys(context.material)),
        panel="\n".join(filter(None, dict.fromkeys(context.names))),
        order=entry.id or entry.url,
        reference=entry.reference,
        issued=(instant(observation.meta.last_updated or observation.issued),),
        message=str(place),
        obstacle=obstacle,
        notes=tuple(filter(None, notes)),
        labels=tuple(dict.fromkeys(Code(c.code, system=c.system) for c in labels if c.code)),
    )
    # A report's specimens may have several times, so only the Observation's own gives it one.
    taken = [s.collection for s in samples if index.find("Specimen", observation.specimen, entry)]
    times = [own.collected_date_time or own.collected_period.start for own in taken]
    specimen = Specimen(
        patient=_patient(observation.subject, subjects, people, entry, place),
        collected=next(filter(None, times), observation.effective),
        mode="T" if any(own.code == TEST_DATA for own in labels + tags) else PRODUCTION,
        results=tuple(_result(part, shared) for part in (observation, *observation.component)),
        disputed=len({(person.birth_date, person.gender) for person in people}) > 1,
    )
    return specimen, [*_extension_sexes(parts)]


def _about(holder: dict[str, Any]) -> fhir.Resource:
    """What a Bundle or report says of all that is in it."""
    names = ("meta", "status", "implicitRules", "modifierExtension")
    return fhir.Resource.model_validate({name: holder[name] for name in names if name in holder})


def _obstacle(
    observation: fhir.Observation, parts: list[fhir.Resource], samples: list[fhir.Specimen]
) -> str:
    inner = [observation.value_quantity, *(sample.collection for sample in samples)]
    if any(part.modifier_extension for part in (*parts, *inner)):
        return _MODIFIED
    if any(part.implicit_rules for part in parts):
        return "has implicitRules, which may change its meaning"
    if observation.focus:
        return "has a focus, and so may be about someone else"
    if any(part.status in ("unsatisfactory", "entered-in-error", "cancelled") for part in parts):
        return "is from a specimen or report that is unsatisfactory, cancelled or entered in error"
    return ""


def _extension_sexes(parts: list[fhir.Resource]) -> Iterator[_Dated]:
    for extension in (own for part in parts for own in part.extension):
        kind = _SEX_EXTENSIONS.get(extension.name)
        if not kind and _OTHER_SEX_EXTENSION.search(extension.name):  # as recordedSexOrGender
            kind = kind_of_sex(extension.part("type")) or UNPLACED
        if kind:
            yield (kind, extension.words()), extension.period()


def _observed_sexes(observation: fhir.Observation) -> Iterator[_Dated]:
    """The sexes that it gives for its subject. One with a modifier can only raise a doubt."""
    if observation.focus or observation.status in ("entered-in-error", "cancelled"):
        return
    for part in (observation, *observation.component):
        if kind := kind_of_sex(part.code.words()):
            is_modified = observation.modifier_extension or part.modifier_extension
            yield (UNPLACED if is_modified else kind, part.answer()), observation.effective_period


def _patient(
    link: fhir.Reference,
    subjects: list[fhir.BundleEntry],
    people: list[fhir.Patient],
    source: fhir.BundleEntry,
    place: int,
) -> Patient:
    person = people[0] if people else fhir.Patient(identifier=[link.identifier])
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
    return Patient(tuple(ids), person.birth_date, person.gender, reference, is_absent=not people)


def _result(part: fhir.ObservationComponent, shared: LabResult) -> LabResult:
    quantity, concept = part.value_quantity, part.code
    codes = tuple(
        Code(
            code=coding.code,
            text=" ".join(dict.fromkeys((coding.display, concept.text))).strip(),
            system=LOINC if _LOINC.fullmatch(coding.system) else coding.system,
        )
        for coding in concept.coding or [fhir.Coding(code=concept.text)]
    )
    other = [name for name in part.model_extra or {} if name.startswith("value")]
    other += ["valueCodeableConcept"] * ("value_codeable_concept" in part.model_fields_set)
    value = quantity.value or part.value_string or "".join(f"({name})" for name in other)
    flags = [word for flag in part.interpretation for word in flag.words()]
    units = [quantity.code if quantity.system == fhir.UCUM_URL else "", quantity.unit]
    unit, *second = [*dict.fromkeys(filter(None, units))] or [quantity.code]
    absence = part.data_absent_reason
    notes = [f"no value: {absence.label}"] if absence else []
    return replace(
        shared,
        notes=(*notes, *shared.notes),
        codes=codes,
        value="" if absence else value,
        comparator=quantity.comparator or off_scale(flags) or limit_in(part.wordings()),
        unit=unit,
        unit_text="".join(second),
        obstacle=_MODIFIED if part.modifier_extension else shared.obstacle or failed(flags),
    )
