"""How an indexed eGFR is reported, whichever model gave it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nephron.contract.columns import Floats, Indices, Labels
from nephron.contract.plugin import Patients
from nephron.contract.spec import Field, Target, flag
from nephron.quantities import (
    BSA,
    EGFR,
    EGFR_ABSOLUTE,
    EGFR_HIGH,
    EGFR_LOW,
    EGFR_REPORTED,
    GFR_CATEGORY,
)

STEADY_STATE = (
    "It assumes a steady state, so it misleads in acute kidney injury, on dialysis and in "
    "pregnancy. One value gives a GFR category, not a diagnosis."
)
MEASURED_GFR = Target("mgfr")
ABSOLUTE = Field(
    flag("absolute", "Also give the eGFR in mL/min, for dosing; takes bsa, or height and weight"),
    required=False,
)
BSA_FOR_ABSOLUTE = Field(BSA, when="absolute")  # the engine lets height and weight stand in
INTERVAL = (EGFR_LOW.name, EGFR_HIGH.name)

# The place in GFR_CATEGORY of each whole eGFR up to 90, from the floors of G1 to G4.
_CATEGORIES = np.digitize(np.arange(91), (90, 60, 45, 30, 15))


def gfr_outputs(loinc: Sequence[str] = (), interval: bool = False) -> list[Field]:
    """The outputs of an eGFR model, under its `loinc` codes, with a 90% `interval` if asked."""
    return [
        Field(replace(EGFR, loinc=loinc), target=MEASURED_GFR),
        *([Field(EGFR_LOW), Field(EGFR_HIGH)] if interval else []),
        Field(replace(EGFR_REPORTED, loinc=loinc)),
        Field(GFR_CATEGORY),
        Field(EGFR_ABSOLUTE, when="absolute"),
    ]


def is_egfr(output: Field) -> bool:
    """Whether this is the output from which the others of `gfr_outputs` follow."""
    return output.name == EGFR.name


def category_of(gfr: Floats) -> Indices:
    """The place of each GFR in GFR_CATEGORY, by the rounded number, so that the two agree."""
    return _CATEGORIES.take((gfr + 0.5).astype(np.intp), mode="clip")


def report_gfr(egfr: Floats, patients: Patients) -> dict[str, Any]:
    """The values of `gfr_outputs` for these patients' `egfr`, other than the interval."""
    outputs = {
        "egfr": egfr,
        "egfr_reported": np.floor(egfr + 0.5),
        "gfr_category": Labels(GFR_CATEGORY.values, category_of(egfr)),
    }
    if patients.options.get("absolute") == "yes":
        outputs["egfr_absolute"] = egfr * patients["bsa"] / 1.73
    return outputs
