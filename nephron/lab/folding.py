"""How later results add to, replace and withdraw earlier ones, in whatever order they come."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from nephron.lab.specimens import LabResult, Patient, Specimen, Status
from nephron.notation import read_result
from nephron.units import unit_key

_REVISIONS = (Status.CORRECTED, Status.WITHDRAWN)


def fold(earlier: Specimen | None, later: Specimen) -> Specimen:
    """Both must have one key. A resend changes nothing."""
    if earlier is None:
        return later
    if earlier.key != later.key:
        raise ValueError("these are two specimens")
    results = tuple(dict.fromkeys(earlier.results + later.results))
    patient, disputed = earlier.patient, earlier.disputed
    if (patient, disputed) == (later.patient, later.disputed):
        return earlier.model_copy(update={"results": results})
    news = {result.status for result in set(current(results)) - set(earlier.results)}
    if Status.CORRECTED in news or (Status.FINAL in news and not _has_values(earlier)):
        patient, disputed = later.patient, later.disputed
    elif Status.FINAL in news:
        disputed |= later.disputed or _differ(patient, later.patient)
        known = {"birth_date": patient.birth_date, "sex": patient.sex}
        gaps = {name: getattr(later.patient, name) for name, text in known.items() if not text}
        patient = patient.model_copy(update=gaps)
    return earlier.model_copy(update={"patient": patient, "disputed": disputed, "results": results})


def collect(specimens: Iterable[Specimen]) -> list[Specimen]:
    """Folds together those with one key, and keeps the order in which they first came."""
    folded: dict[str, Specimen] = {}
    for specimen in specimens:
        folded[specimen.key] = fold(folded.get(specimen.key), specimen)
    by_patient = defaultdict(list)
    for specimen in folded.values():
        by_patient[specimen.patient_key].append(specimen)
    for own in by_patient.values():
        for withdrawal in [w for specimen in own for w in left_behind(specimen, own)]:
            folded[withdrawal.key] = fold(folded[withdrawal.key], withdrawal)
    return list(folded.values())


def left_behind(revised: Specimen, others: Sequence[Specimen]) -> list[Specimen]:
    """Withdrawals, to be folded into `others`, of results whose collection time was revised.

    An order that has the test at several times is a series, and is left alone.
    """
    revisions = [r for r in revised.results if r.status in _REVISIONS and r.order]
    orders, here, who = {revision.order for revision in revisions}, revised.key, revised.patient_key
    if not (revisions and who):
        return []
    sharing = (other for other in others if any(r.order in orders for r in other.results))
    specimens = {other.key: other for other in sharing if other.patient_key == who}
    specimens[here] = revised
    withdrawals = []
    for revision in revisions if len(specimens) > 1 else ():
        versions = [
            (key, result)
            for key, specimen in specimens.items()
            for result in specimen.results
            if result.order == revision.order and _same_test(result, revision)
        ]
        finals = {key for key, result in versions if result.status is Status.FINAL}
        together = {key for key, result in versions if _one_message(result, revision)}
        if len(finals) <= 1 and len(together) == 1:
            gone = (revision.model_copy(update={"status": Status.WITHDRAWN, "value": ""}),)
            stale = sorted({key for key, _ in versions} - {here})
            withdrawals += [specimens[key].model_copy(update={"results": gone}) for key in stale]
    return withdrawals


def current(results: Sequence[LabResult]) -> list[LabResult]:
    """Those that no correction or withdrawal has overtaken. They may still disagree."""
    revisions = [(at, r) for at, r in enumerate(results) if r.status in _REVISIONS]
    return [
        result
        for place, result in enumerate(results)
        if not any(
            _same_test(result, revision) and _overtakes(results, at, place)
            for at, revision in revisions
        )
    ]


def reading(result: LabResult) -> tuple[object, ...]:
    """Equal for results that say the same, such as 1.2 and 1.20."""
    number, unit, _ = read_result(result.value)
    value = number if number == number else result.value
    return result.comparator, value, unit_key(unit), unit_key(result.unit)


def _overtakes(results: Sequence[LabResult], revision_at: int, result_at: int) -> bool:
    revision, result = results[revision_at], results[result_at]
    timed = any(result.issued) and any(revision.issued)
    if result.status in _REVISIONS:
        if _one_message(result, revision):
            return False  # one message does not correct itself
        if timed and result.issued != revision.issued:
            return result.issued < revision.issued
        return result_at < revision_at
    if not timed or result.issued <= revision.issued:
        return True
    # It claims to be newer, but a resend may have been given a new time.
    return any(
        _same_test(result, old)
        and old.issued <= revision.issued
        and reading(old) == reading(result)
        for old in results
    )


def _same_test(one: LabResult, other: LabResult) -> bool:
    """What only one of them states does not tell them apart."""
    stated = (one.order, other.order), (one.part, other.part)
    return all(a == b or not (a and b) for a, b in stated) and any(
        a.code == b.code for a in one.codes for b in other.codes
    )


def _one_message(one: LabResult, other: LabResult) -> bool:
    return (one.issued, one.message) == (other.issued, other.message)


def _has_values(specimen: Specimen) -> bool:
    return any(r.status in (Status.FINAL, Status.CORRECTED) for r in current(specimen.results))


def _differ(one: Patient, other: Patient) -> bool:
    stated = (one.birth_date, other.birth_date), (one.sex.upper(), other.sex.upper())
    return any(a and b and a != b for a, b in stated)
