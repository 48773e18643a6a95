"""Lets height and weight stand in for bsa, in any model that takes it for the option `absolute`."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from nephron.contract.columns import Column, Floats
from nephron.contract.plugin import Estimator, Patients
from nephron.contract.spec import Field
from nephron.errors import Reason, Refusal
from nephron.gfr import ABSOLUTE, BSA_FOR_ABSOLUTE
from nephron.quantities import BMI, BSA, HEIGHT, WEIGHT

_STAND_INS = [
    Field(kind, required=False, instead_of=BSA.name, when=ABSOLUTE.name)
    for kind in (HEIGHT, WEIGHT)
]
_MISSING = Refusal(
    Reason.MISSING.value, BSA.name, "the option absolute needs bsa, or both height and weight"
)
_MISMATCHED = Refusal(
    Reason.CONFLICTING_VALUES.value,
    WEIGHT.name,
    "height and weight give no plausible body size; check them and their units, or give bsa",
)


def du_bois(height: Floats, weight: Floats) -> Floats:
    """Body surface area in m2, from cm and kg (Du Bois and Du Bois 1916)."""
    return 0.007184 * weight**0.425 * height**0.725


def taking_height_and_weight(estimator: Estimator) -> Estimator:
    """The same model, with bsa worked out for the patients who lack it.

    A height or weight that the model already takes serves for both purposes. A model that means
    something else by either name is left as it is, and so needs bsa.
    """
    inputs = {field.name: field for field in estimator.spec.inputs}
    if inputs.get(BSA.name) != BSA_FOR_ABSOLUTE:
        return estimator
    for stand_in in _STAND_INS:
        own = inputs.setdefault(stand_in.name, stand_in)
        if own is not stand_in and (own.kind != stand_in.kind or own.when or own.instead_of):
            return estimator
    inputs[BSA.name] = replace(BSA_FOR_ABSOLUTE, required=False)

    def score(patients: Patients) -> Mapping[str, Any]:
        is_asked = patients.options.get(ABSOLUTE.name) == "yes"
        return estimator.score(_with_bsa(patients) if is_asked else patients)

    return replace(estimator, spec=replace(estimator.spec, inputs=[*inputs.values()]), score=score)


def _with_bsa(patients: Patients) -> Patients:
    given, height, weight = (patients[kind.name] for kind in (BSA, HEIGHT, WEIGHT))
    lacking = np.isnan(given)
    bsa = np.where(lacking, du_bois(height, weight), given)
    patients.refuse(np.isnan(bsa), _MISSING)
    # Each can be plausible alone, as when inches are sent as cm.
    unlikely = BMI.plausible.excludes(weight / (height / 100) ** 2) | BSA.plausible.excludes(bsa)
    patients.refuse(lacking & unlikely, _MISMATCHED)
    filled = copy(patients)  # which shares the refusals
    filled.columns = {**patients.columns, BSA.name: Column(bsa, unit=BSA.unit)}
    return filled
