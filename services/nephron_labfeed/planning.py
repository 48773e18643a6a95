"""Which results a message calls for. A model speaks again only when its inputs have changed."""

import json
from dataclasses import dataclass, field

from nephron.errors import Refusal
from nephron.lab import Selection, SiteMap, State, Status, select
from nephron.lab.hl7v2 import read_message
from nephron.lab.matching import match
from nephron.v1 import model_pb2
from nephron_labfeed.config import Scored
from nephron_labfeed.records import Record, Records, Reported

Models = list[tuple[Scored, model_pb2.Model]]


@dataclass(frozen=True)
class Job:
    record: Record
    patient: str  # as it was then: a later message may have changed the record's
    scored: Scored
    model: model_pb2.Model
    selection: Selection
    replaces: bool
    is_wrong: bool


@dataclass
class Plan:
    jobs: list[Job] = field(default_factory=list)
    reason: str = "no_results"  # for there being no jobs
    advice: str = ""  # on a code that the site map lacks

    def explain(self, why: Refusal | None) -> None:
        """Keeps the first reason that says more than that a test is absent."""
        if self.reason in ("no_results", "no_test"):
            self.reason = why.reason if why else "unchanged"
            self.advice = why.message if why and why.reason == "unmapped_code" else ""


def plan(body: bytes, records: Records, models: Models, site: SiteMap) -> Plan:
    planned = Plan()
    touched: dict[str, Record] = {}
    wrong: set[str] = set()  # marked W, as for a wrong patient
    revised: set[str] = set()
    for order in read_message(body, site.encoding).orders():
        for specimen in order.specimens():
            record = records.add(specimen, order)
            touched[record.key] = record
            if any(result.revises for result in specimen.results):
                revised.add(record.key)
                if any(obx.text(11).upper() == "W" for obx in order.observations):
                    wrong.add(record.key)
    for record in [r for own in touched.values() for r in records.withdraw_left_behind(own)]:
        touched[record.key] = record
        revised.add(record.key)

    wrong_patients = {touched[key].patient_key for key in wrong}
    groups = [[record] for record in touched.values()]
    if site.look_back_days:  # other specimens' results may rest on these
        patients = dict.fromkeys(record.patient_key for record in touched.values())
        groups = [records.of_patient(patient) for patient in patients]
    for record, related in ((record, group) for group in groups for record in group):
        others = [other.specimen for other in related if other is not record]
        selections = [
            (scored, model, select(model, record.specimen, site, scored.values, others))
            for scored, model in models
        ]
        if record.key in revised:
            selections += _of_removed_models(record, models)
        is_touched = record.key in touched
        is_wrong = record.key in wrong if is_touched else record.patient_key in wrong_patients
        for scored, model, selection in selections:
            replaces = scored.name in record.reported
            if is_news := _is_news(record, scored.name, selection):
                about = record, record.patient, scored, model, selection
                planned.jobs.append(Job(*about, replaces, is_wrong))
            elif is_touched:
                planned.explain(None if replaces else selection.refusal)
            if is_news or (replaces and is_touched):
                # Were its basis forgotten first, the result would later be withdrawn.
                for own in related:
                    if own is record or any(r in own.specimen.results for r in selection.basis):
                        records.keep(own)
    for key, record in touched.items():
        # A revision is kept in any case, as what it revises may be yet to come.
        inputs = (own for _, model in models for own in model.inputs)
        is_needed = record.reported or key in revised
        if is_needed or any(match(own, record.specimen, site).results for own in inputs):
            records.keep(record)
    # A destination that goes by the order number must not withdraw what has just replaced it.
    planned.jobs.sort(key=lambda job: job.selection.state in (State.READY, State.REFUSED))
    return planned


def _of_removed_models(
    record: Record, models: Models
) -> list[tuple[Scored, model_pb2.Model, Selection]]:
    """Their results can no longer be corrected, and so must not outlast a correction."""
    why = Refusal("model_removed", "", "the specimen was revised, and this model is no longer used")
    removed = sorted(record.reported.keys() - {scored.name for scored, _ in models})
    withdrawn = Selection(State.WITHDRAWN, refusal=why)
    return [(Scored(model=name), model_pb2.Model(), withdrawn) for name in removed]


def _is_news(record: Record, model: str, selection: Selection) -> bool:
    """Notes it in the record, if it is."""
    stands = selection.state in (State.READY, State.REFUSED)
    said = [selection.inputs, str(selection.refusal)]
    grounds = json.dumps(said, sort_keys=True) if stands else "withdrawn"
    if reported := record.reported.get(model):
        is_news, reported.grounds = reported.grounds != grounds, grounds
        return is_news
    if not (stands or _withdraws_the_unknown(record, selection)):
        return False
    numbers = [result.order for result in selection.basis if result.order in record.requests]
    request = record.requests[[*numbers, *record.requests][0]]
    record.reported[model] = Reported(grounds=grounds, request=request)
    return True


def _withdraws_the_unknown(record: Record, selection: Selection) -> bool:
    """Its result may have been sent before the record was forgotten."""
    revisions = Status.CORRECTED, Status.WITHDRAWN
    known = {r.codes for r in record.specimen.results if r.status not in revisions}
    stated = (r for r in selection.basis if r.status in revisions and not r.is_implied)
    return any(r.codes and r.codes not in known for r in stated)
