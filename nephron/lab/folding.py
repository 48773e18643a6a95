"""How later results add to, replace and withdraw earlier ones, in whatever order they come."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from nephron.lab.specimens import LabResult, Patient, Specimen, Status
from nephron.notation import read_result
from nephron.units import unit_key

MOST_LINKED = 16  # an order number that more specimens share tells nothing


def fold(first: Specimen, *rest: Specimen) -> Specimen:
    """All must have one key. A resend changes nothing."""
    if not rest:
        return first
    patient, disputed, results = first.patient, first.disputed, dict.fromkeys(first.results)
    for later in rest:
        if (patient, disputed) != (later.patient, later.disputed):
            standing = current([*(results | dict.fromkeys(later.results))])
            news = {result.status for result in standing if result not in results}
            had_values = any(result.is_valid for result in current([*results]))
            if Status.CORRECTED in news or (Status.FINAL in news and not had_values):
                patient, disputed = later.patient, later.disputed
            elif Status.FINAL in news:
                disputed |= later.disputed or _differ(patient, later.patient)
                born, sex = patient.birth_date or later.patient.birth_date, patient.sex
                patient = replace(patient, birth_date=born, sex=sex or later.patient.sex)
        results |= dict.fromkeys(later.results)
    return replace(first, patient=patient, disputed=disputed, results=tuple(results))


def collect(specimens: Iterable[Specimen]) -> list[Specimen]:
    """Folds together those with one key, and keeps the order in which they first came."""
    versions, linked = defaultdict(list), defaultdict(list)
    for specimen in specimens:
        versions[specimen.key].append(specimen)
    folded = {key: fold(*own) for key, own in versions.items()}
    for specimen in folded.values():
        for link in specimen.links:
            linked[link].append(specimen)
    for withdrawal in (own for group in linked.values() for own in left_behind(group)):
        folded[withdrawal.key] = fold(folded[withdrawal.key], withdrawal)
    return list(folded.values())


def left_behind(linked: Sequence[Specimen]) -> Iterator[Specimen]:
    """Withdrawals, to be folded in, of results that were moved to another time or patient.

    The specimens must share a link. An order with the test final in several is left alone.
    """
    if not 1 < len(linked) <= MOST_LINKED:
        return
    every = ((at, result) for at, own in enumerate(linked) for result in own.results)
    stated = [(at, result) for at, result in every if result.order and not result.is_implied]
    for here, revision in ((at, result) for at, result in stated if result.revises):
        versions = [(at, result) for at, result in stated if same_test(result, revision)]
        finals = {at for at, result in versions if result.status is Status.FINAL}
        together = {at for at, result in versions if _one_message(result, revision)}
        revised = linked[here]
        # One time of a series may be cancelled, and a result withdrawn from the wrong patient.
        cancels_a_time = revision.status is Status.CANCELLED and revised.collected
        if len(finals) > 1 or len(together) > 1 or cancels_a_time:
            continue
        gone = replace(revision, status=Status.WITHDRAWN, value="", is_implied=True)
        for other in (linked[at] for at in {at for at, r in versions if r.is_valid} - {here}):
            if other.patient_key == revised.patient_key or revision.status is Status.CORRECTED:
                yield replace(other, results=(gone,))


def current(results: Sequence[LabResult]) -> list[LabResult]:
    """Those that no revision has overtaken. They may still disagree."""
    revisions = [(at, result) for at, result in enumerate(results) if result.revises]
    return [
        result
        for place, result in enumerate(results)
        if not any(
            same_test(result, revision) and _overtakes(results, at, place)
            for at, revision in revisions
        )
    ]


def reading(result: LabResult) -> tuple[object, ...]:
    """Equal for results that say the same, such as 1.2 and 1.20."""
    number, unit, _ = read_result(result.value)
    value = number if number == number else result.value
    return result.comparator, value, unit_key(unit), unit_key(result.unit)


def same_test(one: LabResult, other: LabResult) -> bool:
    """What only one of them states does not tell them apart."""
    if _disagree((one.order, other.order), (one.part, other.part)):
        return False
    if one.is_whole_order or other.is_whole_order:
        return not _disagree((one.service, other.service))
    return any(a.code == b.code for a in one.codes for b in other.codes)


def _overtakes(results: Sequence[LabResult], revision_at: int, result_at: int) -> bool:
    revision, result = results[revision_at], results[result_at]
    cancels, lead = revision.status is Status.CANCELLED, _lead(result, revision)
    if cancels and _disagree((result.service, revision.service)):
        return False  # as when a test was ordered twice, in two panels
    if not lead and (cancels or result.revises):  # one message does not correct itself
        return result_at < revision_at and not _one_message(result, revision)
    if lead <= 0:
        return True
    if result.revises or _disagree((result.issued[0], revision.issued[0])):
        return False
    # Only its message is newer, and a resend may have been given a new time.
    return any(
        old.status is not Status.PRELIMINARY
        and same_test(result, old)
        and _lead(old, revision) <= 0
        and reading(old) == reading(result)
        for old in results
    )


def _lead(one: LabResult, other: LabResult) -> int:
    """1 if it is the newer, -1 if the older, and 0 if no time that both state tells."""
    times = zip(one.issued, other.issued, strict=False)
    return next((1 if a > b else -1 for a, b in times if _disagree((a, b))), 0)


def _one_message(one: LabResult, other: LabResult) -> bool:
    return (one.issued, one.message) == (other.issued, other.message)


def _differ(one: Patient, other: Patient) -> bool:
    return _disagree((one.birth_date, other.birth_date), (one.sex.upper(), other.sex.upper()))


def _disagree(*pairs: tuple[str, str]) -> bool:
    return any(a and b and a != b for a, b in pairs)
