"""The one mapping from a specimen's results to a model's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nephron.ages import age_at
from nephron.errors import Reason, Refusal
from nephron.intake import first_lacking
from nephron.lab.fit import check_fit
from nephron.lab.matching import IN_MAP, Match, State, match, quoted
from nephron.lab.site_map import SiteMap
from nephron.lab.specimens import LOINC, LabResult, Specimen, Status
from nephron.lab.times import day_of, instant, span
from nephron.v1 import model_pb2

__all__ = ["Selection", "State", "select"]


@dataclass(frozen=True)
class Selection:
    """When READY, `client.score(model, **inputs)` scores it. Otherwise `refusal` says why not."""

    state: State
    inputs: dict[str, Any] = field(default_factory=dict)
    basis: tuple[LabResult, ...] = ()  # the results that it rests on
    refusal: Refusal | None = None
    notes: tuple[str, ...] = ()

    @property
    def corrected(self) -> bool:
        return any(result.status is Status.CORRECTED for result in self.basis)


def select(
    model: model_pb2.Model,
    specimen: Specimen,
    site: SiteMap | None = None,
    values: Mapping[str, Any] | None = None,
    others: Sequence[Specimen] = (),
) -> Selection:
    """`values` give what messages do not, such as a region.

    `others` are specimens in which the site map may let an input be looked for.
    """
    site, values = site or SiteMap(), values or {}
    check_fit(model, site)
    fields = {f.name: f for f in model.inputs if not f.HasField("series")}
    matches = {name: match(f, specimen, site) for name, f in fields.items()}
    leading = [name for name, own in fields.items() if own.quantity.lab.marker] or list(fields)
    if all(matches[name].state is State.NOT_APPLICABLE for name in leading):
        why = next(filter(None, (matches[name].refusal for name in leading)), None)
        return Selection(State.NOT_APPLICABLE, refusal=why or _no_test(leading, specimen, site))
    for name in site.look_back_days.keys() & fields.keys():
        if matches[name].state is State.NOT_APPLICABLE:
            matches[name] = _look_back(fields[name], specimen, others, site)
    for name, own in fields.items():
        if own.instead_of and matches[own.instead_of].value:
            matches[name] = Match(State.NOT_APPLICABLE)

    ready = {name: m for name, m in matches.items() if m.state is State.READY}
    inputs = {name: m.value for name, m in ready.items()}
    basis = tuple(r for m in matches.values() if m.state is State.READY for r in m.results)
    lacking = first_lacking(model.inputs, {*inputs, *values, "age", "sex"})
    wanted = [lacking] if lacking else []
    wanted += [name for name, own in fields.items() if lacking and own.instead_of == lacking]
    wanted += [] if ready.keys() & leading else leading
    blocking = [m for n, m in matches.items() if n in wanted or m.state is State.REFUSED]
    for state in (State.WITHDRAWN, State.REFUSED, State.NOT_SCORED):
        for blocked in blocking:
            if blocked.state is state:
                said = _lab_notes({n: m for n, m in matches.items() if m is blocked})
                return Selection(state, {}, basis + blocked.results, blocked.refusal, tuple(said))
    if lacking:
        return Selection(State.NOT_SCORED, {}, basis, _lacks(lacking, fields.get(lacking)))

    about = _about_patient(specimen, site, fields.keys() - inputs.keys())
    if isinstance(about, Refusal):
        return Selection(State.REFUSED, {}, basis, about)
    inputs |= about
    for name in sorted(inputs.keys() & values.keys()):
        if inputs[name] != values[name]:
            message = f"{name} is both in the message and given for all patients"
            twice = Refusal(Reason.CONFLICTING_VALUES.value, name, message)
            return Selection(State.REFUSED, {}, basis, twice)
    inputs |= values
    if first_lacking(model.inputs, {*inputs, "sex"}):
        message = "age is required, and needs the patient's birth date"
        return Selection(State.REFUSED, {}, basis, Refusal(Reason.MISSING.value, "age", message))
    notes = [m.note for m in ready.values() if m.note]
    return Selection(State.READY, inputs, basis, notes=(*notes, *_lab_notes(ready)))


def _lab_notes(matches: Mapping[str, Match]) -> list[str]:
    """The lab's comments on the results, each once, with the inputs that it is about."""
    about: dict[str, dict[str, None]] = {}
    for name, own in matches.items():
        for note in (note for result in own.results for note in result.notes):
            about.setdefault(note, {})[name] = None
    return [f"lab note on {' and '.join(names)}: {note}" for note, names in about.items()]


def _about_patient(specimen: Specimen, site: SiteMap, wanted: set[str]) -> dict[str, Any] | Refusal:
    patient = specimen.patient
    if not specimen.patient_key:
        return Refusal(Reason.MISSING.value, "patient", "the patient needs an identifier")
    if specimen.disputed:
        message = "the specimen's messages disagree on the patient's birth date or sex"
        return Refusal(Reason.CONFLICTING_VALUES.value, "patient", message)
    about: dict[str, Any] = {}
    if "sex" in wanted and patient.sex:
        about["sex"] = site.sex.get(patient.sex, patient.sex)
    if not (day := day_of(specimen.collected)):
        reason = "not_a_date" if specimen.collected else Reason.MISSING.value
        return Refusal(reason, "collected", "the specimen needs the full date of its collection")
    if "age" in wanted and patient.birth_date:
        if not (born := span(patient.birth_date)):
            return Refusal("not_a_date", "age", "the birth date is not a valid date")
        about["age"] = float(age_at(born[0], day))
        if born[0] != born[1] and about["age"] != age_at(born[1], day):
            message = "the birth date is too incomplete to give the age"
            return Refusal("incomplete_date", "age", message)
    return about


def _look_back(
    wanted: model_pb2.Field, specimen: Specimen, others: Sequence[Specimen], site: SiteMap
) -> Match:
    """The patient's latest result in the allowed days. An older one never hides its fault."""
    today, who = day_of(specimen.collected), specimen.patient_key
    if not (today and who):
        return Match(State.NOT_APPLICABLE)
    for other in sorted(others, key=lambda other: instant(other.collected), reverse=True):
        days = (today - then).days if (then := day_of(other.collected)) else -1
        if 0 <= days <= site.look_back_days[wanted.name] and other.patient_key == who:
            found = match(wanted, other, site)
            if found.state in (State.READY, State.REFUSED):
                if other.disputed or other.patient.birth_date != specimen.patient.birth_date:
                    break
                when = f"{days} day{'s' * (days > 1)} before" if days else "on the same day"
                note = "; ".join(filter(None, [f"{wanted.name} was collected {when}", found.note]))
                return Match(found.state, found.results, found.refusal, found.value, note)
    return Match(State.NOT_APPLICABLE)


def _lacks(name: str, wanted: model_pb2.Field | None) -> Refusal:
    advice = f"give it as {name}=VALUE"
    if wanted is None:
        advice = "lab messages cannot give a series"
    elif wanted.HasField("quantity"):
        advice = "no result for it has this collection time"
        if not wanted.quantity.lab.marker:
            advice += f"; [look_back_days] {IN_MAP} can allow an earlier one"
    return Refusal(Reason.MISSING.value, name, f"{name} is required: {advice}")


def _no_test(names: list[str], specimen: Specimen, site: SiteMap) -> Refusal:
    """Names the local codes, as the test may be among them. A name alone is never trusted."""
    local = {
        result.codes[0].code: result.codes[0].text
        for result in specimen.results
        if result.codes and not any(c.system == LOINC or c.code in site.codes for c in result.codes)
    }
    for name in names:
        for code, text in local.items():
            if name[1:5] in text.casefold():  # also finds Kreatinin and GFR
                message = (
                    f"the code {quoted(code)} ({text[:40]}) is not LOINC; if it is {name}, "
                    f'write {quoted(code)} = "{name}" under [codes] {IN_MAP}'
                )
                return Refusal("unmapped_code", name, message)
    message = f"no result is coded as {' or '.join(names[:4])}"
    if local:
        message += f"; these codes are not {IN_MAP}: {', '.join(map(quoted, sorted(local)[:8]))}"
    return Refusal("no_test", names[0] if names else "", message)
