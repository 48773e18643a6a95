"""The one mapping from a specimen's results to a model's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nephron.contract.spec import Field
from nephron.engine.intake import first_lacking
from nephron.engine.notation import is_blank
from nephron.errors import InvalidRequestError, Reason, Refusal, UnusableVersionError
from nephron.lab import fluids, lookalikes
from nephron.lab.codes import LOINC
from nephron.lab.demographics import about_patient, sex_notes
from nephron.lab.matching import Match, State, conflict, gives, match
from nephron.lab.quoting import printable, quoted
from nephron.lab.revisions import same_order
from nephron.lab.security_labels import TEST_DATA
from nephron.lab.site_map import IN_MAP, SiteMap
from nephron.lab.specimens import Code, LabResult, Specimen, Status
from nephron.lab.times import day_of, instant
from nephron.lab.unmatched import meant_for, unmatched
from nephron.protocol.description import Description

__all__ = ["Selection", "State", "check_usable", "select"]


@dataclass(frozen=True)
class Selection:
    """A model's inputs from one specimen if it is READY, or else the `refusal`."""

    state: State
    inputs: dict[str, Any] = field(default_factory=dict)
    basis: tuple[LabResult, ...] = ()  # the results that it rests on
    refusal: Refusal | None = None
    notes: tuple[str, ...] = ()

    @property
    def corrected(self) -> bool:
        return any(result.status is Status.CORRECTED for result in self.basis)

    @property
    def labels(self) -> tuple[Code, ...]:
        """The security labels of the results that it rests on."""
        return tuple(dict.fromkeys(label for result in self.basis for label in result.labels))


def check_usable(model: Description, site: SiteMap) -> None:
    """Raises if the gateway is too old, or if the site map looks back for a marker."""
    if not model.states_lab_form:
        message = (
            f"the gateway is older than this client, and does not say how {model.name} is read "
            "from lab messages or written to them; upgrade the gateway"
        )
        raise UnusableVersionError("gateway_too_old", message)
    for own in model.inputs:
        if own.name in site.look_back_days and own.lab.marker:
            message = (
                f"{own.name} always comes from the specimen itself; "
                "take it out of [look_back_days] in the site map"
            )
            raise InvalidRequestError("bad_map", message)


def select(
    model: Description,
    specimen: Specimen,
    site: SiteMap | None = None,
    values: Mapping[str, Any] | None = None,
    others: Sequence[Specimen] = (),
) -> Selection:
    """Picks the model's inputs from a specimen. Raises as `check_usable` does.

    `values` give what messages lack, such as a region. `others` are specimens to look back in.
    """
    site = site or SiteMap()
    check_usable(model, site)
    chosen = _select(model, specimen, site, values or {}, others)
    labels = ", ".join(label.code for label in chosen.labels if label.code != TEST_DATA)
    notes = [*chosen.notes, f"security labels: {labels}"] if labels else chosen.notes
    return replace(chosen, notes=tuple(map(printable, notes))) if notes else chosen


def _select(
    model: Description,
    specimen: Specimen,
    site: SiteMap,
    values: Mapping[str, Any],
    others: Sequence[Specimen],
) -> Selection:
    fields = {f.name: f for f in model.inputs if not f.series}
    matches = {name: match(f, specimen, site) for name, f in fields.items()}
    leading = [name for name, own in fields.items() if own.lab.marker] or list(fields)
    unplaced = lookalikes.unplaced(specimen, fields, site)
    if all(matches[name].state is State.NOT_APPLICABLE for name in leading):
        why = next(filter(None, (matches[name].refusal for name in leading)), None)
        hint = _no_test([fields[name] for name in leading], unplaced, specimen, site)
        is_likely = hint.reason == "unmapped_code"
        return Selection(State.NOT_APPLICABLE, refusal=hint if is_likely else why or hint)
    known = {*values, "age"} if specimen.patient.birth_date else values.keys()
    is_revised = any(result.revises for result in specimen.results)
    for name in fields.keys() - known if unplaced or is_revised else ():
        matches[name] = _or_lookalike(matches[name], fields[name], unplaced, specimen, site)
    for name in site.look_back_days.keys() & fields.keys():
        if matches[name].state is State.NOT_APPLICABLE:
            matches[name] = _look_back(name, fields, specimen, others, site)
    for name, own in fields.items():
        if own.instead_of and (own.instead_of in values or matches[own.instead_of].value):
            matches[name] = Match(State.NOT_APPLICABLE)

    ready = {name: m for name, m in matches.items() if m.state is State.READY}
    inputs = {name: m.value for name, m in ready.items()}
    basis = tuple(r for m in ready.values() for r in m.results)
    lacking = first_lacking(model.inputs, {*inputs, *values, "age", "sex"})
    wanted = [lacking] if lacking else []
    wanted += [name for name, own in fields.items() if lacking and own.instead_of == lacking]
    wanted += [] if ready.keys() & leading else leading
    blocking = [m for n, m in matches.items() if n in wanted or m.state is State.REFUSED]
    for state in (State.WITHDRAWN, State.REFUSED, State.NOT_SCORED):
        if blocked := next((m for m in blocking if m.state is state), None):
            said = _lab_notes({n: m for n, m in matches.items() if m is blocked})
            return Selection(state, {}, basis + blocked.results, blocked.refusal, tuple(said))
    if lacking:
        return Selection(State.NOT_SCORED, {}, basis, _lacks(lacking, fields.get(lacking)))

    about = about_patient(specimen, site, fields.keys() - inputs.keys(), values)
    if isinstance(about, Refusal):
        return Selection(State.REFUSED, {}, basis, about)
    inputs |= about
    for name in sorted(inputs.keys() & values.keys()):
        if inputs[name] != values[name]:
            message = f"{name} is both in the message and given for all patients"
            return Selection(State.REFUSED, {}, basis, conflict(name, message))
    inputs |= values
    if first_lacking(model.inputs, {*inputs, "sex"}):
        message = "age is required, and needs the patient's birth date"
        return Selection(State.REFUSED, {}, basis, Refusal(Reason.MISSING.value, "age", message))
    notes = [m.note for m in ready.values() if m.note]
    notes += sex_notes(specimen.patient, site) if "sex" in about else []
    notes += [f"not used: {m.refusal.message}" for m in matches.values() if m.refusal]
    empty = (name for name, m in ready.items() if is_blank(m.results[-1].value))
    notes += [f"not used: {name} has no value" for name in empty if not fields[name].required]
    given = {*inputs, *(fields[name].instead_of for name in ready)} - {""}
    absent = [own for name, own in fields.items() if not given & {name, own.instead_of}]
    notes += lookalikes.nameless(absent, unplaced, site)
    return Selection(State.READY, inputs, basis, notes=(*notes, *_lab_notes(ready)))


def _lab_notes(matches: Mapping[str, Match]) -> list[str]:
    """The lab's comments on the results, each once, with the inputs that it is about."""
    about: dict[str, dict[str, None]] = {}
    for name, own in matches.items():
        for note in (note for result in own.results for note in result.notes):
            about.setdefault(note, {})[name] = None
    return [f"lab note on {' and '.join(names)}: {note}" for note, names in about.items()]


def _or_lookalike(
    found: Match, wanted: Field, unplaced: list[LabResult], at: Specimen, site: SiteMap
) -> Match:
    """The match, or a refusal if a result with an unknown code may be the input or revise it."""
    if found.results:  # as when a lab renames a code between a result and its correction
        sent = {(result.order, result.message) for result in found.results}
        revisions = (r for r in unplaced if r.revises and (r.order, r.message) not in sent)
        suspects = [r for r in revisions if any(same_order(r, own) for own in found.results)]
    else:
        suspects = [r for r in unplaced if r.has_digits]
    recoded = _recoded(found, wanted, at, site)
    unknown = [r for r in recoded if r in unplaced and not fluids.is_foreign(r, wanted, site)]
    if alike := lookalikes.resembling(wanted, suspects, site) or unknown:
        return Match(State.REFUSED, tuple(alike), lookalikes.advice(wanted, alike, at, site))
    if recoded:
        message = (
            f"a revision coded {quoted(recoded[0].codes[0].code)}, which its order never had, may "
            f"replace {wanted.name}; the lab must withdraw {wanted.name}, or correct it anew"
        )
        return Match(State.REFUSED, tuple(recoded), conflict(wanted.name, message))
    return found


def _recoded(found: Match, wanted: Field, at: Specimen, site: SiteMap) -> list[LabResult]:
    """Corrections and deletions that may be of the input, under a code that is not the input's.

    A cancellation is not among them, as labs often cancel a test that never had a result.
    """
    if found.state is not State.READY:
        return []
    revisions = [r for r in unmatched(at) if r.codes and r.status is not Status.CANCELLED]
    suspects = meant_for(wanted, found.results, at, revisions, site)
    return [r for r in suspects if not gives(r, wanted, site)]


def _look_back(
    name: str,
    fields: Mapping[str, Field],
    specimen: Specimen,
    others: Sequence[Specimen],
    site: SiteMap,
) -> Match:
    """The patient's latest result in the allowed days. If it is refused, no older one is used."""
    wanted, today, who = fields[name], day_of(specimen.collected), specimen.patient_key
    if not (today and who):
        return Match(State.NOT_APPLICABLE)
    for other in sorted(others, key=lambda other: instant(other.collected), reverse=True):
        days = (today - then).days if (then := day_of(other.collected)) else -1
        if 0 <= days <= site.look_back_days[wanted.name] and other.patient_key == who:
            unplaced = lookalikes.unplaced(other, fields, site)
            found = _or_lookalike(match(wanted, other, site), wanted, unplaced, other, site)
            if found.state in (State.READY, State.REFUSED):
                if other.disputed or other.patient.birth_date != specimen.patient.birth_date:
                    message = f"the latest {name} came with another birth date, or a disputed one"
                    return Match(State.NOT_APPLICABLE, refusal=conflict(name, message))
                when = f"{days} day{'s' * (days > 1)} before" if days else "on the same day"
                note = "; ".join(filter(None, [f"{wanted.name} was collected {when}", found.note]))
                return replace(found, note=note)
    return Match(State.NOT_APPLICABLE)


def _lacks(name: str, wanted: Field | None) -> Refusal:
    advice = f"give it as {name}=VALUE"
    if wanted is None:
        advice = "lab messages cannot give a series"
    elif wanted.quantity:
        advice = "no result for it has this collection time"
        if not wanted.lab.marker:
            advice += f"; [look_back_days] {IN_MAP} can allow an earlier one"
    return Refusal(Reason.MISSING.value, name, f"{name} is required: {advice}")


def _no_test(
    leading: list[Field], unplaced: list[LabResult], specimen: Specimen, site: SiteMap
) -> Refusal:
    """The refusal for a specimen with no marker. It lists local codes, as one may be the test."""
    for wanted in leading:
        if alike := lookalikes.resembling(wanted, unplaced, site):
            return lookalikes.advice(wanted, alike, specimen, site)
    names = [wanted.name for wanted in leading]
    local = {r.codes[0].code for r in unplaced if all(c.system != LOINC for c in r.codes)}
    message = f"no result is coded as {' or '.join(names[:4])}"
    if local := local - site.codes.keys():
        message += f"; these codes are not {IN_MAP}: {', '.join(map(quoted, sorted(local)[:8]))}"
    return Refusal("no_test", names[0] if names else "", message)
