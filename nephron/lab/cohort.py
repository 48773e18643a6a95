"""Selects the inputs of all the specimens in a file, with what only the whole file can tell."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from nephron.errors import InvalidRequestError
from nephron.lab.demographics import ambiguous_coding
from nephron.lab.folding import patients_differ
from nephron.lab.matching import State, match
from nephron.lab.selection import Selection, select
from nephron.lab.site_map import IN_MAP, SiteMap
from nephron.lab.specimens import Specimen, Status
from nephron.lab.times import day_of
from nephron.v1.model_pb2 import Model


def select_all(
    model: Model, specimens: Sequence[Specimen], site: SiteMap, values: Mapping[str, Any]
) -> list[Selection]:
    """One selection for each specimen. Raises if the codes for sex are ambiguous."""
    sexes = {specimen.patient.sex.upper() for specimen in specimens}
    if any(f.name == "sex" for f in model.inputs) and (why := ambiguous_coding(sexes, site)):
        raise InvalidRequestError(why.reason, why.message, why.field)
    by_patient = defaultdict(list)
    for place, specimen in enumerate(specimens):
        by_patient[specimen.patient_key or place].append(specimen)
    chosen = {key: _of_patient(model, own, site, values) for key, own in by_patient.items()}
    return [next(chosen[own.patient_key or place]) for place, own in enumerate(specimens)]


def _of_patient(
    model: Model, specimens: list[Specimen], site: SiteMap, values: Mapping[str, Any]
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
            unused = [name for name, first in first_days.items() if first <= day]
            notes = [
                f"{name} from another time was not used; see [look_back_days] {IN_MAP}"
                for name in unused
                if name not in given
            ]
            notes += ["the patient's messages give several birth dates"] * (len(births) > 1)
            selection = replace(selection, notes=(*selection.notes, *notes))
        yield selection


def _first_days(model: Model, specimens: list[Specimen], site: SiteMap) -> dict[str, date]:
    """When each optional input that could be looked back for first has a result."""
    first = {}
    for field in model.inputs:
        if field.HasField("quantity") and not (field.required or field.quantity.lab.marker):
            days = (day_of(own.collected) for own in specimens if match(field, own, site).value)
            if day := min(filter(None, days), default=None):
                first[field.name] = day
    return first


def _last_sent(specimen: Specimen) -> str:
    return max((stamp for result in specimen.results for stamp in result.issued), default="")
