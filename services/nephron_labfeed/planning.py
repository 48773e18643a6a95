"""Decides which results a message calls for: one for each model whose inputs have changed."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from nephron.errors import Refusal
from nephron.lab.demographics import ambiguous_coding
from nephron.lab.hl7.reading import Order, read_orders
from nephron.lab.lookalikes import unplaced
from nephron.lab.matching import match
from nephron.lab.revisions import reading, same_test
from nephron.lab.selection import Selection, State, select
from nephron.lab.site_map import SiteMap
from nephron.lab.specimens import LabResult, Specimen, Status
from nephron.lab.unmatched import in_doubt, unmatched
from nephron.protocol.description import Description
from nephron_labfeed.config import ModelConfig
from nephron_labfeed.erasure import is_addressed, is_erased
from nephron_labfeed.kept_reasons import FORGOTTEN, TRANSIENT, UNMATCHED, kept_reason
from nephron_labfeed.record import ERASED, WITHDRAWN, Record, Reported
from nephron_labfeed.specimen_store import SpecimenStore

Models = list[tuple[ModelConfig, Description]]
Choice = tuple[ModelConfig, Description, Selection]

_STANDING = State.READY, State.REFUSED
_CANNOT_REDO = {
    "model_removed": "an input was revised, and this model is no longer used",
    "model_unusable": "an input was revised, and this model cannot be used at present",
    FORGOTTEN: "an input was revised, and the others were erased after retention_days",
}


@dataclass(frozen=True)
class Job:
    """One result to send: a score, a refusal or a withdrawal."""

    record: Record
    patient: str  # as it was then: a later message may have changed the record's
    scored: ModelConfig
    model: Description
    selection: Selection
    replaces: bool
    is_wrong: bool


@dataclass
class Plan:
    """A message's jobs, and what an operator should know of it."""

    jobs: list[Job] = field(default_factory=list)
    reason: str = "no_results"  # for there being no jobs
    advice: str = ""  # on a code that the site map lacks
    unmapped: set[str] = field(default_factory=set)  # codes that may hide a lacking input
    troubles: list[str] = field(default_factory=list)  # of the selections that have no job
    concerned: list[Reported] = field(default_factory=list)
    is_unmatched: bool = False  # a revision may be meant for a result that it has left standing

    def explain(self, why: Refusal | None) -> None:
        """Keeps the first reason that says more than that a test is absent."""
        if self.reason in ("no_results", "no_test"):
            self.reason = why.reason if why else "unchanged"

    def trouble(self) -> str:
        """Why the message needs an operator, if it does. Ask once the jobs are reported."""
        found = [*filter(None, self.troubles + [last.trouble for last in self.concerned])]
        found += [UNMATCHED] * self.is_unmatched
        return FORGOTTEN if FORGOTTEN in found else next(iter(found), "")


def plan(
    body: bytes, records: SpecimenStore, models: Models, site: SiteMap, unusable: Collection[str]
) -> Plan:
    """Applies a message to the records, and plans its results. A second time, it repeats none."""
    return _Planner(records, models, site, unusable).plan(body)


@dataclass
class _Planner:
    """Plans one message."""

    records: SpecimenStore
    models: Models
    site: SiteMap
    unusable: Collection[str]
    planned: Plan = field(default_factory=Plan)
    revised: set[str] = field(default_factory=set)
    wrong: set[str] = field(default_factory=set)  # marked W, as for a wrong patient

    def plan(self, body: bytes) -> Plan:
        self._apply(body)
        touched = self.records.touched()
        groups = [[record] for record in touched]
        if self.site.look_back_days:  # other specimens' results may rest on these
            patients = dict.fromkeys(record.patient_key for record in touched)
            groups = [self.records.of_patient(own, bool(self.revised)) for own in patients]
        for related in groups:
            for record in related:
                for choice in self._choices(record, related):
                    self._consider(record, related, choice)
        for record in touched:
            # A revision is kept in any case, as what it revises may be yet to come.
            is_needed = record.reported or record.key in self.revised or self.unusable
            if is_needed or self.planned.unmapped or self._has_input(record.specimen):
                self.records.keep(record)
        # A destination that goes by the order number must not withdraw what has just replaced it.
        self.planned.jobs.sort(key=lambda job: job.selection.state in _STANDING)
        return self.planned

    def _apply(self, body: bytes) -> None:
        """Applies the message's results and revisions to the records."""
        records, orders = self.records, read_orders(body, self.site.encoding)
        records.before.clear()
        stated = [(own, o, records.add(own, o)) for o in orders for own in o.specimens()]
        for specimen, order, record in stated:
            is_marked = any(obx.text(11).upper() == "W" for obx in order.observations)
            if is_marked and any(result.revises for result in specimen.results):
                self.wrong.add(record.key)
            records.withdraw_left_behind(specimen, order)
        for own in stated:
            self.planned.is_unmatched |= self._misses_its_result(*own)
        for record in records.touched():
            known = set(before.results if (before := records.before[record.key]) else ())
            news = [r for r in record.specimen.results if r.revises and r not in known]
            if news:
                self.revised.add(record.key)
            if record.patient and any(result.status is Status.CORRECTED for result in news):
                records.dispute_others(record)

    def _misses_its_result(self, stated: Specimen, order: Order, record: Record) -> bool:
        """Whether a revision found nothing to revise, while its order has an input that stands."""
        if not any(result.revises for result in stated.results):
            return False
        revisions = [result for result in unmatched(record.specimen) if result in stated.results]
        others = self.records.of_order(stated, order) if revisions else []
        inputs = [own for _, model in self.models for own in model.inputs]
        return any(in_doubt(inputs, other.specimen, revisions, self.site) for other in others)

    def _choices(self, record: Record, related: list[Record]) -> Iterator[Choice]:
        """What each model would now say of the record. One that cannot say withdraws its result."""
        is_touched, reported = record.key in self.records.before, record.reported
        for scored, model in self.models:
            last = reported.get(scored.name)
            if last and last.grounds == ERASED:
                if not is_touched:
                    if self.revised.intersection(last.rests_on):
                        yield scored, model, _withdrawal(FORGOTTEN)
                    continue
                if not (last.trouble or self._has_changed(record, model)):
                    self.planned.explain(None)
                    continue
            if record.patient or (last and is_touched):
                yield scored, model, self._select(record, related, scored, model)
        for name in sorted(reported.keys() - {scored.name for scored, _ in self.models}):
            if self.revised.intersection([record.key, *reported[name].rests_on]):
                why = "model_unusable" if name in self.unusable else "model_removed"
                yield ModelConfig(model=name), Description.of_inputs(()), _withdrawal(why)

    def _select(
        self, record: Record, related: list[Record], scored: ModelConfig, model: Description
    ) -> Selection:
        others = [other.specimen for other in related if other is not record]
        selection = select(model, record.specimen, self.site, scored.values, others)
        if selection.state not in _STANDING:
            return selection
        rests_on = last.rests_on if (last := record.reported.get(scored.name)) else []
        is_gone = any(other.key in rests_on and not other.patient for other in related)
        if is_gone or any(map(is_erased, selection.basis)):
            return _withdrawal(FORGOTTEN)
        patient = record.specimen.patient
        is_m = "sex" in selection.inputs and patient.sex.upper() == "M" and not patient.stated_sex
        if is_m and (doubt := ambiguous_coding(self.records.sex_codes, self.site)):
            return Selection(State.REFUSED, {}, selection.basis, doubt)
        return selection

    def _consider(self, record: Record, related: list[Record], choice: Choice) -> None:
        """Adds a job if the selection is news, and notes why not otherwise."""
        scored, model, selection = choice
        planned, why, is_touched = (
            self.planned,
            selection.refusal,
            record.key in self.records.before,
        )
        replaces = scored.name in record.reported
        if replaces and not is_addressed(record, scored.name):
            if record.reported[scored.name].grounds != WITHDRAWN:
                planned.troubles.append(FORGOTTEN)
                planned.explain(_withdrawal(FORGOTTEN).refusal)
            return
        if _note_if_new(record, scored.name, selection):
            causes = [record.key] if is_touched else [own.key for own in related]
            is_wrong = not self.wrong.isdisjoint(causes)
            planned.jobs.append(Job(record, record.patient, *choice, replaces, is_wrong))
        elif is_touched:
            planned.explain(None if replaces else why)
            planned.troubles.append(kept_reason(why, scored, model, selection))
        else:
            return
        if is_touched and selection.state is State.WITHDRAWN and _may_be_back(record, selection):
            planned.troubles.append("final_after_withdrawal")
        if is_touched and why and why.reason == "unmapped_code":
            planned.advice = why.message
        if is_touched and (selection.state is not State.READY or record.key in self.revised):
            unknown = unplaced(record.specimen, {own.name: own for own in model.inputs}, self.site)
            planned.unmapped |= {code.code for result in unknown for code in result.codes}
        if last := record.reported.get(scored.name):
            planned.concerned.append(last)
            others = (own for own in related if own is not record)
            bases = [o for o in others if any(r in o.specimen.results for r in selection.basis)]
            if selection.state in _STANDING:
                last.rests_on = [own.key for own in bases]
            # Keep the specimens that gave inputs as long as the result, so it can be scored again.
            for own in (record, *bases):
                self.records.keep(own)

    def _has_changed(self, record: Record, model: Description) -> bool:
        """Whether the message has changed the patient, or which of the model's inputs stand."""

        def standing(specimen: Specimen) -> object:
            found = [match(own, specimen, self.site) for own in model.inputs]
            said = [(m.refusal, {reading(r) for r in m.results if r.is_valid}) for m in found]
            return specimen.patient, specimen.disputed, said

        before = self.records.before[record.key]
        return not before or standing(before) != standing(record.specimen)

    def _has_input(self, specimen: Specimen) -> bool:
        wanted = (own for _, model in self.models for own in model.inputs)
        return any(match(own, specimen, self.site).results for own in wanted)


def _withdrawal(reason: str) -> Selection:
    return Selection(State.WITHDRAWN, refusal=Refusal(reason, "", _CANNOT_REDO[reason]))


def _may_be_back(record: Record, selection: Selection) -> bool:
    """Whether a withdrawn value came again, and may have been reinstated rather than resent.

    It has an MSH-10 and a stamp of its own, and came or is stamped after the withdrawal.
    """
    results = record.specimen.results
    for gone in (result for result in selection.basis if result.revises and not result.is_valid):
        own = [r for r in results if r == gone or (r.is_valid and same_test(r, gone))]
        for at, again in enumerate(own):
            earlier = [result for result in own[:at] if result.is_valid]
            is_copy = any(again.message == r.message or _stamp(again) == _stamp(r) for r in earlier)
            is_after = gone in own[:at] or _stamp(again) > _stamp(gone)
            if again.is_valid and earlier and is_after and not is_copy:
                return True
    return False


def _stamp(result: LabResult) -> str:
    return next(filter(None, result.issued), "")


def _note_if_new(record: Record, model: str, selection: Selection) -> bool:
    """Whether this result differs from the last one sent. If so, records it."""
    stands = selection.state in _STANDING
    said = [selection.inputs, str(selection.refusal), *selection.notes]
    grounds = json.dumps(said, sort_keys=True) if stands else WITHDRAWN
    if last := record.reported.get(model):
        is_news, last.grounds = last.grounds != grounds or last.trouble in TRANSIENT, grounds
        return is_news
    if not (stands or _withdraws_the_unknown(record, selection)):
        return False
    numbers = [result.order for result in selection.basis if result.order in record.requests]
    request = record.requests[[*numbers, *record.requests][0]]
    record.reported[model] = Reported(grounds=grounds, request=request)
    return True


def _withdraws_the_unknown(record: Record, selection: Selection) -> bool:
    """Whether the lab revises a test that this store has not seen, and an earlier one may have."""
    if not record.specimen.patient_key:  # there is nobody to withdraw it from
        return False
    revisions = Status.CORRECTED, Status.WITHDRAWN
    known = {r.codes for r in record.specimen.results if r.status not in revisions}
    stated = (r for r in selection.basis if r.status in revisions and not r.is_implied)
    return any(r.codes and r.codes not in known and not is_erased(r) for r in stated)
