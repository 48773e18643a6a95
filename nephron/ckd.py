"""What models of the risk of kidney failure share."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from nephron.contract.columns import Mask
from nephron.contract.plugin import Patients
from nephron.contract.spec import Field, Range
from nephron.errors import Reason, Refusal
from nephron.quantities import ACR, AGE, EGFR, SETTING, SEX

# Those of the Kidney Failure Risk Equation, for adults in categories G3 to G5.
FOUR_VARIABLES = [
    Field(AGE, supported=Range(at_least=18), otherwise="no model here gives a child's risk"),
    Field(SEX),
    Field(
        EGFR,
        supported=Range(below=60),
        otherwise="no model here gives the risk in categories G1 and G2",
    ),
    Field(ACR),
]


def setting_input(fitted: Iterable[str]) -> list[Field]:
    """The input that picks among the `fitted` settings. A model for "any" has none."""
    settings = [name for name in fitted if name != "any"]
    return [Field(replace(SETTING, values=settings), stratifies=True)] if settings else []


def in_setting(patients: Patients, setting: str) -> Mask:
    """Which patients the model of this setting, which may be "any", is for."""
    return np.ones(len(patients), bool) if setting == "any" else patients["setting"] == setting


def screen_setting(patients: Patients) -> None:
    """For a trainer: refuses rows without a setting, in a file where others have one."""
    if not (unset := patients[SETTING.name] == "").all():
        message = "setting is required, as other rows have one"
        patients.refuse(unset, Refusal(Reason.MISSING.value, SETTING.name, message))
