"""How later results add to, replace and withdraw earlier ones.

A specimen keeps its results in the order in which they came. A revision replaces another only if
that order and their time stamps agree. If they do not, either a message was delayed or a clock
went back, and nothing tells which, so both stand and `is_out_of_order` says so.
"""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from operator import itemgetter

from nephron.contract.units import unit_key
from nephron.engine.notation import read_result
from nephron.lab.specimens import LabResult, Patient, Specimen, Status
from nephron.lab.times import instant, zone_of

MOST_LINKED = 16  # an order number that more specimens share tells nothing
MOST_VERSIONS = 200  # of one test in one specimen


def apply_revisions(first: Specimen, *rest: Specimen) -> Specimen:
    """Merges the versions of one specimen, in order of arrival. A resend changes nothing."""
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
                disputed |= later.disputed or patients_differ(patient, later.patient)
                patient = _merged(patient, later.patient)
        results |= dict.fromkeys(later.results)
        results |= dict.fromkeys(_confirmed([*results]))
        if later.is_zone_implied and not zone_of(first.collected):
            first = later
    return replace(first, patient=patient, disputed=disputed, results=with_placers([*results]))


def with_placers(
    results: Sequence[LabResult], known: Mapping[str, str] | None = None
) -> tuple[LabResult, ...]:
    """Gives each result the placer's number that is known for its order, or that another states.

    One version may have only the placer's number, and the next only the lab's.
    """
    placers = {**(known or {}), **{own.order: own.placer for own in results if own.placer}}
    return tuple(
        replace(own, placer=placers[own.order]) if not own.placer and own.order in placers else own
        for own in results
    )


def collect(specimens: Iterable[Specimen]) -> list[Specimen]:
    """Merges the versions of each specimen, and keeps the order in which they first came."""
    versions: dict[str, list[tuple[int, Specimen]]] = defaultdict(list)
    arrivals: dict[object, int] = {}
    keys: dict[object, str] = {}  # one message may state the zone that another only implies
    for place, specimen in enumerate(specimens):
        key = specimen.key
        if key not in versions and specimen.patient_key and zone_of(specimen.collected):
            key = keys.setdefault((specimen.patient_key, instant(specimen.collected)), key)
        versions[key].append((place, specimen))
        for result in specimen.results[:1]:
            arrivals.setdefault((result.issued, result.message), place)
    revised = {
        key: apply_revisions(*(specimen for _, specimen in own)) for key, own in versions.items()
    }
    linked = defaultdict(list)
    for specimen in revised.values():
        for link in specimen.links:
            linked[link].append(specimen)
    for withdrawal in (own for group in linked.values() for own in left_behind(group)):
        # It takes the place of the revision that implies it, as it does in the listener.
        own, (gone,) = versions[withdrawal.key], withdrawal.results
        place = max(own[0][0], arrivals.get((gone.issued, gone.message), 0))
        insort(own, (place, replace(own[0][1], results=(gone,))), key=itemgetter(0))
        revised[withdrawal.key] = apply_revisions(*(specimen for _, specimen in own))
    return list(revised.values())


def left_behind(linked: Sequence[Specimen]) -> Iterator[Specimen]:
    """Withdrawals of the results that a revision moved to another time or patient.

    The specimens must share a link. An order with the test final in several is left alone.
    """
    if not 1 < len(linked) <= MOST_LINKED:
        return
    every = ((at, result) for at, own in enumerate(linked) for result in own.results)
    stated = [(at, result) for at, result in every if result.order and not result.is_implied]
    for here, revision in ((at, result) for at, result in stated if result.revises):
        versions = [(at, result) for at, result in stated if same_test(result, revision)]
        finals = {at for at, result in versions if result.status is Status.FINAL}
        together = {at for at, result in versions if one_message(result, revision)}
        if len(finals) > 1 or len(together) > 1:
            continue
        revised = linked[here]
        # One time of a series may be cancelled, and a result withdrawn from the wrong patient.
        cancels_a_time = revision.status is Status.CANCELLED and revised.collected
        gone = replace(revision, status=Status.WITHDRAWN, value="", is_implied=True)
        for other in (linked[at] for at in {at for at, r in versions if r.is_valid} - {here}):
            if cancels_a_time and instant(other.collected) != instant(revised.collected):
                continue
            if _may_be_same_patient(revised, other) or revision.status is Status.CORRECTED:
                yield replace(other, results=(gone,))


def current(results: Sequence[LabResult]) -> list[LabResult]:
    """The results that no revision has replaced. They may still disagree."""
    return [result for result, _ in _standing(results)]


def is_out_of_order(results: Sequence[LabResult]) -> bool:
    """Whether a revision came after a result that it contradicts, but is stamped before it."""
    firsts = sorted({first for _, first in _standing(results)})
    pairs = combinations(firsts, 2)
    crossed = ((results[b], results[a]) for a, b in pairs if _came_late(results, b, a))
    return any(same_test(late, early) and _contradicts(late, early) for late, early in crossed)


def reading(result: LabResult) -> tuple[object, ...]:
    """A result's value and unit, in a form in which 1.2 and 1.20 are equal."""
    number, unit, _ = read_result(result.value)
    value = number if number == number else result.value
    return result.comparator, value, unit_key(unit), unit_key(result.unit)


def patients_differ(one: Patient, other: Patient) -> bool:
    """Whether both state a birth date, or a sex of one kind, and it is not the same."""
    sexes = (one.sex.upper(), other.sex.upper()), (one.stated_sex, other.stated_sex)
    return _disagree((one.birth_date, other.birth_date), *sexes)


def same_test(one: LabResult, other: LabResult) -> bool:
    """Whether two results are of one test in one order, by the fields that both state."""
    if not same_order(one, other) or _disagree((one.part, other.part)):
        return False
    if one.is_whole_order or other.is_whole_order:
        return not _disagree((one.service, other.service))
    return any(a.code == b.code for a in one.codes for b in other.codes)


def same_order(one: LabResult, other: LabResult) -> bool:
    """Whether their order numbers agree. A placer's number alone covers each of its lab orders."""
    if not _disagree((one.order, other.order)):
        return True
    return one.placer == other.placer and one.placer in (one.order, other.order)


def one_message(one: LabResult, other: LabResult) -> bool:
    """Whether both results came in the same message."""
    return (one.issued, one.message) == (other.issued, other.message)


def is_superseded(revision: LabResult, by: LabResult, results: Sequence[LabResult]) -> bool:
    """Whether `by` is a correction that both its stamp and its place among `results` put later."""
    is_later = revision in results[: results.index(by)] and _lead(by, revision) > 0
    return by.status is Status.CORRECTED and is_later


def _standing(results: Sequence[LabResult]) -> list[tuple[LabResult, int]]:
    """The current results, each with the place of its first copy, by which a resend is judged."""
    if not any(result.revises for result in results):
        return [(result, at) for at, result in enumerate(results)]
    firsts, copies = [], defaultdict[object, list[int]](list)
    for at, result in enumerate(results):
        earlier = copies[result.codes, _says(result)]
        firsts.append(next((own for own in earlier if _is_resent(results, at, own)), at))
        earlier += [at] if firsts[-1] == at else []
    revisions = {first for first in firsts if results[first].revises}
    return [
        (result, first)
        for result, first in zip(results, firsts, strict=True)
        if not any(
            same_test(result, results[at]) and _overtakes(results, at, first) for at in revisions
        )
    ]


def _is_resent(results: Sequence[LabResult], at: int, first_at: int) -> bool:
    """Whether two that say the same share a control id or time that no other version has."""
    result, first = results[at], results[first_at]
    shared = _marks(result) & _marks(first)
    if not (shared and same_test(result, first)):
        return False
    said = _says(first)
    others = (own for own in results if same_test(own, first) and _says(own) != said)
    return bool(shared.difference(*map(_marks, others)))


def _says(result: LabResult) -> tuple[object, ...]:
    return result.status, result.service, result.is_implied, reading(result)


def _marks(result: LabResult) -> set[tuple[int, str]]:
    return {(at, mark) for at, mark in enumerate((result.message, *result.issued)) if mark}


def _came_late(results: Sequence[LabResult], at: int, other_at: int) -> bool:
    """Whether it may revise the other, which came before it and yet has the later stamp."""
    result, other = results[at], results[other_at]
    # A FHIR server stamps each version itself, and lists them in any order.
    if at < other_at or result.reference or _lead(result, other) >= 0:
        return False
    if result.status is not Status.FINAL:
        return result.revises
    # A final result is taken for the delayed original, unless that has come already.
    finals = [own for own in results[:at] if own.status is Status.FINAL and same_test(own, result)]
    return bool(finals) and all(reading(own) != reading(result) for own in finals)


def _contradicts(late: LabResult, early: LabResult) -> bool:
    if late.is_valid and early.is_valid:
        return reading(late) != reading(early)
    if Status.CANCELLED in (late.status, early.status) and _disagree((late.service, early.service)):
        return False
    return (late.is_valid and early.revises) or early.is_valid


def _confirmed(results: Sequence[LabResult]) -> Iterator[LabResult]:
    """Final copies of the preliminary results that were made final without being sent again."""
    notices = [(at, own) for at, own in enumerate(results) if own.confirms and not own.value]
    standing = current(results) if notices else []
    for at, notice in notices:
        own = [result for result in standing if same_test(result, notice)]
        if len(own) > MOST_VERSIONS or any(r.is_valid and not r.confirms for r in own):
            continue
        drafts = [r for r in own if r.status is Status.PRELIMINARY and r.value]
        drafts = [r for r in drafts if _lead(r, notice) <= 0 or r in results[:at]]
        for place, draft in enumerate(drafts, 1):
            if all(_lead(r, draft) < 0 or one_message(r, draft) for r in drafts[place:]):
                yield replace(
                    draft,
                    status=Status.FINAL,
                    confirms=True,
                    issued=notice.issued,
                    message=notice.message,
                    notes=tuple(dict.fromkeys(draft.notes + notice.notes)),
                )


def _overtakes(results: Sequence[LabResult], revision_at: int, result_at: int) -> bool:
    revision, result = results[revision_at], results[result_at]
    cancels, lead = revision.status is Status.CANCELLED, _lead(result, revision)
    if cancels and _disagree((result.service, revision.service)):
        return False  # as when a test was ordered twice, in two panels
    if _came_late(results, result_at, revision_at):
        return False
    if not lead and (cancels or result.revises):  # one message does not correct itself
        return result_at < revision_at and not one_message(result, revision)
    if lead <= 0:
        return True
    if result.revises or _disagree((result.issued[0], revision.issued[0])):
        return False
    # Only its message is newer, and a resend may have been given a new time.
    olds = (r for r in results if r.status is not Status.PRELIMINARY and same_test(result, r))
    return any(_lead(old, revision) <= 0 and reading(old) == reading(result) for old in olds)


def _lead(one: LabResult, other: LabResult) -> int:
    """1 if it is the newer, -1 if the older, and 0 if no time that both state tells."""
    times = zip(one.issued, other.issued, strict=False)
    return next((1 if a > b else -1 for a, b in times if _disagree((a, b))), 0)


def _may_be_same_patient(revised: Specimen, other: Specimen) -> bool:
    """Whether a revision names the other's patient, or nobody.

    This is wider than `patient_key`, as a sender may reorder identifiers or leave out their
    authority. It serves only to withdraw a result, and never to join two.
    """
    pairs = product(revised.patient.identifiers, other.patient.identifiers)
    shared = any(a.value == b.value and not _disagree((a.authority, b.authority)) for a, b in pairs)
    return shared or revised.patient_key in ("", other.patient_key)


def _merged(one: Patient, other: Patient) -> Patient:
    """The first, with what only the second states."""
    names = ("birth_date", "sex", "stated_sex", "stated_as")
    return replace(one, **{name: getattr(one, name) or getattr(other, name) for name in names})


def _disagree(*pairs: tuple[str, str]) -> bool:
    return any(a and b and a != b for a, b in pairs)
