"""Replaces a record's identifiers and values by keyed hashes, and finds them in later messages.

What is left still puts a specimen's versions in order, so a replay changes nothing and a
cancellation finds its result. An erased value is never scored.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from nephron.lab.revisions import reading
from nephron.lab.specimens import Code, Identifier, LabResult, Patient, Specimen
from nephron_labfeed.record import ERASED, WITHDRAWN, Fields, Record, Reported

Keyed = Callable[[str], str]

_MARK = "\0"  # begins a hash, and no field of a message
_OBSTACLE = "was erased after retention_days"
_RETAINED = ["status", "material", "panel", "service", "part", "issued", "labels"]  # of a result
_RETAINED += ["is_whole_order", "is_implied", "confirms"]


def is_erased(result: LabResult) -> bool:
    return result.obstacle == _OBSTACLE


def is_addressed(record: Record, model: str) -> bool:
    """Whether the patient and order that the model's result went to are known."""
    request = record.reported[model].request
    return bool(record.patient) and not _number(request).startswith(_MARK)


def erase(record: Record, keyed: Keyed) -> Record:
    """The record without patient data. A field that is not named here is erased by default."""
    hide, own = _hiding(record, keyed), record.specimen
    results = tuple(
        LabResult(
            codes=tuple(Code(code.code, system=code.system) for code in result.codes),
            value=hide(_said(result)),
            order=hide(result.order),
            placer=hide(result.placer),
            message=hide(result.message),
            obstacle=_OBSTACLE,
            **{name: getattr(result, name) for name in _RETAINED},
        )
        for result in own.results
    )
    patient = Patient((Identifier(_MARK + record.patient_key),), **_about(own, hide))
    specimen = Specimen(
        patient, own.collected, own.sender, own.mode, results, own.disputed, own.is_zone_implied
    )
    reported = {
        model: Reported(
            grounds=WITHDRAWN if last.grounds == WITHDRAWN else ERASED,
            request={3: hide(_number(last.request))},
            findings=[finding.without_value() for finding in last.findings],
            **last.model_dump(include={"label", "evidence", "trouble", "rests_on", "issued"}),
        )
        for model, last in record.reported.items()
    }
    return Record(
        key=record.key, patient_key=record.patient_key, specimen=specimen, reported=reported
    )


def restore(
    record: Record, new: Specimen, request: Fields, keyed: Keyed, is_same_patient: bool
) -> None:
    """Puts back whatever a later message states again."""
    hide, own = _hiding(record, keyed), record.specimen
    stated = [*_about(new).values()]
    stated += [text for r in new.results for text in (r.order, r.placer, r.message)]
    plain = {hide(text): text for text in stated}
    twins = {hide(_said(result)): result for result in new.results}

    def restored(old: LabResult) -> LabResult:
        return replace(
            twins.get(old.value, old),
            status=old.status,
            order=plain.get(old.order, old.order),
            placer=plain.get(old.placer, old.placer),
            issued=old.issued,
            message=plain.get(old.message, old.message),
            is_implied=old.is_implied,
            confirms=old.confirms,
        )

    about = _about(own, lambda text: plain.get(text, text))
    patient = new.patient if is_same_patient and not record.patient else own.patient
    record.specimen = replace(
        own,
        patient=replace(patient, **about),
        results=tuple(restored(old) if is_erased(old) else old for old in own.results),
    )
    for last in record.reported.values():
        if last.request == {3: hide(_number(request))}:
            last.request = request


def _hiding(record: Record, keyed: Keyed) -> Keyed:
    """Hashes with the specimen's key, so that equal values of two specimens do not look alike."""
    return lambda text: text if text[:1] in ("", _MARK) else _MARK + keyed(record.key + text)[:16]


def _about(specimen: Specimen, changed: Keyed = str) -> dict[str, Any]:
    """What a model may take from the patient, each put through `changed`."""
    names = "birth_date", "sex", "stated_sex"
    return {name: changed(getattr(specimen.patient, name)) for name in names}


def _said(result: LabResult) -> str:
    if is_erased(result):
        return result.value
    codes = [code.code for code in result.codes]
    return repr((codes, result.service, result.part, result.material, reading(result)))


def _number(request: Fields) -> str:
    return request.get(3) or request.get(2, "")
