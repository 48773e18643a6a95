"""Trains on whichever of the paper's variables a file has, with a network for each setting."""

from typing import Any

import numpy as np

from nephron import (
    Category,
    Field,
    InvalidRequestError,
    Parameters,
    Patients,
    Reason,
    Refusal,
    Target,
    Trainer,
)
from nephron.columns import Floats
from nephron.plugin import Options
from nephron_progres_ckd import diabetes
from nephron_progres_ckd.network import Network, ProgresParameters
from nephron_progres_ckd.record import findings_of
from nephron_progres_ckd.variables import INPUTS, ONLY_AT_24_MONTHS, SETTING

EGFR_BELOW = {6: 30, 24: 60}  # as the paper validated each horizon
LEAST_EVENTS = 5  # and non-events: in a setting, and among those who have a variable
_STAGE_TOPS = np.array([15, 30, 45, 60])


def _months(settings: Options) -> int:
    return int(settings.get("months", 24))


def screen(patients: Patients) -> None:
    egfr = findings_of(patients, patients.options.get("summary", "latest")).values["egfr"]
    limit = EGFR_BELOW[_months(patients.options)]
    message = f"this horizon is for egfr below {limit}"
    patients.refuse(egfr >= limit, Refusal(Reason.UNSUPPORTED.value, "egfr", message))
    if not (unset := patients["setting"] == "").all():
        message = "setting is required, as other rows have one"
        patients.refuse(unset, Refusal(Reason.MISSING.value, "setting", message))


def fit(patients: Patients, events: Floats, seed: int) -> Parameters:
    months, summary = _months(patients.options), patients.options.get("summary", "latest")
    values = findings_of(patients, summary).values
    values = {n: v for n, v in values.items() if months == 24 or n not in ONLY_AT_24_MONTHS}
    networks = {}
    for setting in (*SETTING.values, ""):
        if (rows := patients["setting"] == setting).any():
            own = {name: column[rows] for name, column in values.items()}
            networks[setting or "any"] = _fit_network(setting, own, events[rows], seed)
    used = {name for network in networks.values() for name in network.nodes}
    used.update(diabetes.RELATED if used & diabetes.RELATED else ())
    fitted: dict[str, Any] = {"months": months, "summary": summary, "networks": networks}
    if dropped := [
        name for name, v in values.items() if name not in used and not np.isnan(v).all()
    ]:
        fitted["notes"] = [
            f"Not fitted, as they were known too rarely or never differed: {', '.join(dropped)}. "
            "Flags that come from ICD-10 codes differ only with codes_complete=yes."
        ]
    return ProgresParameters(**fitted).model_dump(mode="json")


def _fit_network(setting: str, values: dict[str, Floats], events: Floats, seed: int) -> Network:
    from nephron_progres_ckd.fitting import calibrate, fit_node  # loads pgmpy

    usable = {name: column for name, column in values.items() if _is_usable(column, events)}
    if "egfr" not in usable:
        message = (
            f"{setting or 'the file'} has {events.sum():.0f} events in {len(events):,} patients; "
            f"it takes {LEAST_EVENTS} events and {LEAST_EVENTS} others, with different egfr"
        )
        raise InvalidRequestError("unusable_cohort", message)
    for name in diabetes.counted_twice(usable):
        usable.pop(name, None)
    egfr = values["egfr"]
    return Network(
        prior=events.mean(),
        egfr=(np.floor(egfr.min()), _STAGE_TOPS[egfr.max() < _STAGE_TOPS][0]),
        nodes={name: fit_node(name, column, events) for name, column in usable.items()},
        calibration=calibrate(usable, events, np.random.default_rng(seed)),
    )


def _is_usable(values: Floats, events: Floats) -> bool:
    known = ~np.isnan(values)
    rarer = min(events[known].sum(), (1 - events[known]).sum())
    return bool(rarer >= LEAST_EVENTS and np.ptp(values[known]))


TRAINER = Trainer(
    inputs=lambda _: [Field(SETTING, required=False), *INPUTS],
    target=lambda settings: Target("krt", _months(settings) / 12),
    fit=fit,
    screen=screen,
    settings=[
        Field(Category("months", "The horizon; by default 24", ("6", "24")), False),
        Field(
            Category(
                "summary", "What laboratory values are; by default latest", ("latest", "mean")
            ),
            False,
        ),
    ],
)
