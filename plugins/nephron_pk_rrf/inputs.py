"""What the equations read, and whom they refuse, in training and in service alike."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nephron import Field, Patients, Quantity, Range, Reason, Refusal
from nephron.arrays import Floats
from nephron.quantities import adult_if_given
from nephron.residual import B2M_POST, BUN, BUN_PER_UREA, SESSIONS, UREA
from nephron_pk_rrf import quantities as q

ADVICE = "collect urine to measure the clearance"
_ADULT = adult_if_given(ADVICE)
_NO_FALL = Refusal(
    Reason.CONFLICTING_VALUES.value,
    "b2m_post",
    "b2m_post must be below b2m_pre; check that they are not swapped, and that the dialyser is "
    "high-flux",
)


def fields_for(kinds: Sequence[Quantity], supported: Mapping[str, Sequence[float]]) -> list[Field]:
    ranges = {name: Range(*ends) for name, ends in supported.items()}
    fields = [Field(kind, supported=ranges.get(kind.name), otherwise=ADVICE) for kind in kinds]
    if UREA in kinds:
        ends = [round(BUN_PER_UREA * end, 6) for end in supported.get("urea", ())]
        fields.append(Field(BUN, False, Range(*ends) if ends else None, ADVICE, "urea"))
    return fields


def equation_fields(equation: str, supported: Mapping[str, Sequence[float]]) -> list[Field]:
    own = fields_for(q.INPUTS[equation], supported)
    # The basic equation reads b2m_post only to notice swapped samples.
    check = [Field(B2M_POST, required=False)] if equation == "basic" else []
    markers = [kind for name, kind in q.MARKERS.items() if name in supported]
    return [*own, *check, Field(SESSIONS), _ADULT, *fields_for(markers, supported)]


def values_of(patients: Patients, names: Iterable[str]) -> dict[str, Floats]:
    values = {name: patients[name] for name in names}
    if (urea := values.get("urea")) is not None:
        values["urea"] = np.where(np.isnan(urea), patients["bun"] / BUN_PER_UREA, urea)
    return values


def screen(patients: Patients, sessions: str) -> None:
    message = f"this model was fitted for {sessions} sessions_per_week only; {ADVICE}"
    other = Refusal(Reason.UNSUPPORTED.value, "sessions_per_week", message)
    patients.refuse(patients["sessions_per_week"] != sessions, other)
    patients.refuse(patients["b2m_post"] >= patients["b2m_pre"], _NO_FALL)


def reduction_ratio(values: Mapping[str, Floats]) -> Floats:
    return 1 - values["b2m_post"] / values["b2m_pre"]
