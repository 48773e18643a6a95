"""Selects the inputs of every specimen in a file, with the checks that need all of them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from nephron.contract.spec import Field
from nephron.errors import InvalidRequestError
from nephron.lab import lookalikes
from nephron.lab.demographics import ambiguous_coding
from nephron.lab.matching import State, match
from nephron.lab.quoting import quoted
from nephron.lab.revisions import MOST_VERSIONS, patients_differ
from nephron.lab.selection import Selection, select
from nephron.lab.site_map import IN_MAP, SiteMap
from nephron.lab.specimens import LabResult, Specimen, Status
from nephron.lab.times import day_of
from nephron.lab.unmatched import in_doubt, unmatched
from nephron.protocol.description import Description


def select_all(
    model: Description, specimens: Sequence[Specimen], site: SiteMap, values: Mapping[str, Any]
) -> list[Selection]:
    """One selection for each specimen. Raises if the codes for sex are ambiguous."""
    sexes = {specimen.patient.sex.upper() for specimen in specimens}
    if any(f.name == "sex" for f in model.inputs) and (why := ambiguous_coding(sexes, site)):
        raise InvalidRequestError(why.reason, why.message, why.field)
    by_patient = defaultdict(list)
    revisions = defaultdict[str, list[LabResult]](list)  # those that match no result, by order
    for specimen in specimens:
        by_patient[specimen.patient_group].append(specimen)
        for key in specimen.order_keys if (strays := unmatched(specimen)) else ():
            revisions[key] += strays
    chosen = {key: _of_patient(model, own, site, values) for key, own in by_patient.items()}
    selections = []
    for specimen in specimens:
        selection = next(chosen[specimen.patient_group])
        keys = specimen.order_keys if revisions and selection.state is State.READY else []
        near = [result for key in keys for result in revisions.get(key, ())[:MOST_VERSIONS]]
        doubts = in_doubt(model.inputs, specimen, near, site)
        notes = [f"a revision with this order number may be meant for {name}" for name in doubts]
        if notes:
            selection = replace(selection, notes=(*selection.notes, *notes))
        selections.append(selection)
    return selections


def _of_patient(
    model: Description, specimens: list[Specimen], site: SiteMap, values: Mapping[str, Any]
) -> Iterator[Selection]:
    corrections = {
        own.patient: _last_sent(own)
        for own in sorted(specimens, key=_last_sent)
        if any(result.status is Status.CORRECTED for result in own.results)
    }
    births = {own.patient.birth_date for own in specimens if day_of(own.patient.birth_date)}
    first_days = _first_days(model, specimens, site) if len(specimens) > 1 else {}
    for specimen in specimens:
        later = (who for who, sent in corrections.items() if sent >= _last_sent(specimen))
        is_stale = any(patients_differ(specimen.patient, who) for who in later)
        own = replace(specimen, disputed=True) if is_stale else specimen
        selection = select(model, own, site, values, specimens)
        if selection.state is State.READY and (day := day_of(specimen.collected)):
            given = {*selection.inputs}
            given |= {field.name for field in model.inputs if field.instead_of in given}
            earlier = (key for key, first in first_days.items() if first <= day)
            notes = [note for name, note in earlier if name not in given]
            notes += ["the patient's messages give several birth dates"] * (len(births) > 1)
            selection = replace(selection, notes=(*selection.notes, *notes))
        yield selection


def _first_days(
    model: Description, specimens: list[Specimen], site: SiteMap
) -> dict[tuple[str, str], date]:
    """When each optional input that could be looked back for first has a result, or a lookalike.

    The key is the input's name, and the note for a later specimen that lacks it.
    """
    fields = {field.name: field for field in model.inputs if field.quantity}
    optional = [own for own in fields.values() if not (own.required or own.lab.marker)]
    first: dict[tuple[str, str], date] = {}
    for specimen in specimens if optional else ():
        if day := day_of(specimen.collected):
            unplaced = lookalikes.unplaced(specimen, fields, site)
            for field in optional:
                if note := _unused(field, specimen, unplaced, site):
                    first[field.name, note] = min(day, first.get((field.name, note), day))
    return first


def _unused(field: Field, specimen: Specimen, unplaced: list[LabResult], site: SiteMap) -> str:
    """The note for a later specimen that lacks the input, if this one has a result for it."""
    if match(field, specimen, site).value:
        return f"{field.name} from another time was not used; see [look_back_days] {IN_MAP}"
    numbers = (own for own in unplaced if own.has_digits)
    if alike := lookalikes.resembling(field, numbers, site):
        return (
            f"the unknown code {quoted(alike[0].codes[0].code)} from another time may be "
            f"{field.name}, and was not used; see [codes] and [look_back_days] {IN_MAP}"
        )
    return ""


def _last_sent(specimen: Specimen) -> str:
    return max((stamp for result in specimen.results for stamp in result.issued), default="")
