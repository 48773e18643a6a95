"""Writes results as FHIR R4: a measurement as an Observation, a risk as a RiskAssessment."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nephron.engine.notation import read_result
from nephron.errors import Refusal
from nephron.lab.codes import LOINC
from nephron.lab.fhir.resources import LOINC_URL, UCUM_URL
from nephron.lab.findings import LOCAL, Finding, findings, written
from nephron.lab.security_labels import CONFIDENTIALITY, LEVELS, TEST_DATA
from nephron.lab.selection import Selection, State
from nephron.lab.site_map import SiteMap
from nephron.lab.specimens import PRODUCTION, Code, LabResult, Specimen, Status
from nephron.lab.times import day_of
from nephron.protocol.description import Description

Json = dict[str, Any]

_IDS = uuid.UUID("6f1d3c0e-8a54-4b7e-9c21-5e0b7d42a9f3")  # changing it would change every id
_SYSTEMS = {LOINC: LOINC_URL, LOCAL: "urn:nephron:output"}
_TERMS = "http://terminology.hl7.org/CodeSystem"
_ZONED = re.compile(r".{10}T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")
_WITHOUT_VALUE = {  # the status, and why the value is absent
    State.WITHDRAWN: ("entered-in-error", "error"),
    State.NOT_SCORED: ("registered", "temp-unknown"),
}
_TEST_DATA = {"system": f"{_TERMS}/v3-ActReason", "code": TEST_DATA}
_MARKUP = re.compile(r"[\\*`]|<(?=[A-Za-z/!?])|(?<=\])[(:]|&(?=#?\w+;)")


@dataclass(frozen=True)
class Answer:
    """A specimen, the inputs that were picked from it, and the model's outputs or refusal."""

    specimen: Specimen
    selection: Selection
    outputs: Mapping[str, Any] | Refusal


def bundle(model: Description, answers: Iterable[Answer], site: SiteMap) -> Json:
    """Writes the answers as a Bundle of type `collection`."""
    entries = [
        {"fullUrl": f"urn:uuid:{resource['id']}", "resource": resource}
        for answer in answers
        if answer.selection.state is not State.NOT_APPLICABLE
        for resource in _resources(model, answer, site)
    ]
    return _filled({"resourceType": "Bundle", "type": "collection", "entry": entries})


def _resources(model: Description, answer: Answer, site: SiteMap) -> Iterator[Json]:
    specimen, selection, outputs = answer.specimen, answer.selection, answer.outputs
    status = "corrected" if selection.corrected else "final"
    absence = _term("data-absent-reason", "not-performed")  # as for an optional output
    notes = [f"Evidence: {model.evidence}. {model.population}.", *selection.notes]
    if isinstance(outputs, Refusal):
        status, why = _WITHOUT_VALUE.get(selection.state, ("cancelled", "not-performed"))
        absence = _term("data-absent-reason", why) | {"text": str(outputs)}
        outputs, notes = {}, [str(outputs), *notes]
    notes += _output_notes(model, outputs)
    given = [f"{name}={v}" for name, v in selection.inputs.items() if not isinstance(v, dict)]
    notes += [f"Inputs: {', '.join(given)}"] if given and outputs else []

    version, when = f"{model.name}@{model.version}", _date_time(specimen.collected)
    subject = _subject(specimen)
    basis, contained = _basis(selection.basis, subject)
    shared = {
        "meta": _filled({"security": _security(specimen, selection)}),
        "contained": contained,
        "status": status,
        "subject": subject,
        "method": {"coding": [{"system": "urn:nephron:model", "code": version}], "text": version},
        "note": [{"text": _MARKUP.sub(r"\\\g<0>", note)} for note in notes],  # FHIR reads Markdown
    }

    def resource(kind: str, name: str, **own: Any) -> Json:
        identity = uuid.uuid5(_IDS, json.dumps([specimen.key, model.name, name]))
        return _filled({"resourceType": kind, "id": str(identity), **shared, **own})

    found = findings(model, outputs, site)
    if risks := [finding for finding in found if finding.horizon]:
        yield resource(
            "RiskAssessment",
            "risk",
            code={"text": model.title},
            occurrenceDateTime=when,
            basis=basis,
            prediction=[_prediction(risk, specimen) for risk in risks if risk.value],
        )
    for finding in found:
        if not finding.horizon:
            flag = finding.flag and [_term("v3-ObservationInterpretation", finding.flag)]
            yield resource(
                "Observation",
                finding.output,
                category=[_term("observation-category", "laboratory")],
                code=_concept(finding.codes),
                effectiveDateTime=when,
                valueQuantity=finding.value and _quantity(finding),
                dataAbsentReason=None if finding.value else absence,
                interpretation=flag,
                derivedFrom=basis,
            )


def _security(specimen: Specimen, selection: Selection) -> list[Json]:
    """The inputs' labels, with only the highest confidentiality, as a resource may have one."""
    labels = [own for own in selection.labels if own.code != TEST_DATA]
    levels = [own for own in labels if own.system == CONFIDENTIALITY and own.code in LEVELS]
    lower = sorted(levels, key=lambda own: LEVELS.index(own.code))[:-1]
    kept = [_filled({"system": own.system, "code": own.code}) for own in labels if own not in lower]
    return kept if specimen.mode == PRODUCTION else [_TEST_DATA, *kept]


def _output_notes(model: Description, outputs: Mapping[str, Any]) -> Iterator[str]:
    """The outputs that are written as notes, and each risk's bounds."""
    for field in model.outputs:
        if field.noted and field.name in outputs:
            yield f"{field.name}: {outputs[field.name]}"
    risks = [field for field in model.outputs if field.years]
    for risk in risks:
        if risk.bounds and all(name in outputs for name in risk.bounds):
            low, high = (written(risk, outputs[name]) for name in risk.bounds)
            which = risk.name if len(risks) > 1 else "the risk"
            yield f"Missing values could make {which} {low}% to {high}%."


def _prediction(risk: Finding, specimen: Specimen) -> Json:
    """Builds a risk's prediction. FHIR reads one with no period as a lifetime risk."""
    start = day_of(specimen.collected)
    assert start is not None  # or it would not have been scored
    assert risk.horizon is not None
    end = risk.horizon.after(start)
    return {
        "outcome": _concept(risk.codes),
        "probabilityDecimal": float(risk.value),
        "whenPeriod": {"start": start.isoformat(), "end": end.isoformat()},
    }


def _quantity(finding: Finding) -> Json:
    unit = finding.unit
    return {"value": json.loads(finding.value), "unit": unit, "system": UCUM_URL, "code": unit}


def _subject(specimen: Specimen) -> Json:
    patient = specimen.patient
    if patient.reference:
        return {"reference": patient.reference}
    if not patient.identifiers:
        return {"display": "unidentified"}
    first = patient.identifiers[0]
    issuer = first.authority or specimen.sender
    where = {"system": issuer} if _is_uri(issuer) else {"assigner": issuer and {"display": issuer}}
    return {"type": "Patient", "identifier": _filled({"value": first.value, **where})}


def _basis(results: Iterable[LabResult], subject: Json) -> tuple[list[Json], list[Json]]:
    """References to the inputs, and copies of those that have no address of their own."""
    references, contained = [], list[Json]()
    for result in results:
        if result.is_whole_order:
            continue
        if not result.reference:
            number, unit, _ = read_result(result.value)
            measured = number == number and not result.comparator
            quantity = _filled({"value": number, "unit": result.unit or unit})
            text = f"{result.comparator}{result.value} {result.unit}".strip()
            status = "entered-in-error" if result.status is Status.WITHDRAWN else result.status
            copy = {
                "resourceType": "Observation",
                "id": f"input-{len(contained) + 1}",
                "identifier": result.order and [{"value": result.order}],
                "status": status,
                "code": _concept(result.codes),
                "subject": subject,
                "valueQuantity": quantity if measured and abs(number) < 1e300 else None,
                "valueString": text if result.value and not measured else None,
            }
            contained.append(_filled(copy))
        references.append(result.reference or f"#{contained[-1]['id']}")
    return [{"reference": reference} for reference in dict.fromkeys(references)], contained


def _concept(codes: tuple[Code, ...]) -> Json:
    """Builds a CodeableConcept with no `display`, which must be the code system's wording."""
    codings = []
    for code in codes:
        system = _SYSTEMS.get(code.system, code.system if _is_uri(code.system) else "")
        codings.append(_filled({"system": system, "code": " ".join(code.code.split())}))
    return _filled({"coding": codings, "text": codes[0].text})


def _term(system: str, code: str) -> Json:
    return {"coding": [{"system": f"{_TERMS}/{system}", "code": code}]}


def _date_time(time: str) -> str:
    """The time as a FHIR dateTime. With no zone it is the date alone, as FHIR requires."""
    day = day_of(time)
    return "" if day is None else time if _ZONED.fullmatch(time) else day.isoformat()


def _is_uri(text: str) -> bool:
    return bool(re.fullmatch(r"(https?|urn):\S+", text))


def _filled(element: Json) -> Json:
    """The element without its empty parts, which FHIR forbids."""
    return {name: value for name, value in element.items() if value not in (None, "", [], {})}
