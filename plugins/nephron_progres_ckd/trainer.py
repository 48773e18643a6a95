"""Trains on whichever of the paper's variables a file has, with a network for each setting."""

from typing import Any

import numpy as np

from nephron import (
    Category,
    Field,
    FollowUp,
    Options,
    Parameters,
    Patients,
    Reason,
    Refusal,
    Target,
    Trainer,
)
from nephron.arrays import Floats
from nephron.ckd import screen_setting
from nephron.quantities import SETTING
from nephron.validation.support import unusable
from nephron_progres_ckd import diabetes
from nephron_progres_ckd.network import Labelling, NaiveBayes, ProgresParameters
from nephron_progres_ckd.record import findings_of
from nephron_progres_ckd.variables import INPUTS, ONLY_AT_24_MONTHS

EGFR_BELOW = {6: 30, 24: 60}  # as the paper validated each horizon
LEAST_EVENTS = 5  # and non-events: in a setting, and among those who have a variable
_SUMMARIES = ("latest", "mean")
_ABOUT_LABELLING = (
    "By default weighted, so that every patient counts; paper leaves out those who died or were "
    "lost before the horizon"
)
_STAGE_TOPS = np.array([15, 30, 45, 60])


def _months(settings: Options) -> int:
    return int(settings.get("months", 24))


def screen(patients: Patients) -> None:
    egfr = findings_of(patients, patients.options.get("summary", "latest")).values["egfr"]
    limit = EGFR_BELOW[_months(patients.options)]
    message = f"this horizon is for egfr below {limit}"
    patients.refuse(egfr >= limit, Refusal(Reason.UNSUPPORTED.value, "egfr", message))
    screen_setting(patients)


def fit(patients: Patients, followup: FollowUp, seed: int) -> Parameters:
    """Fits a network on each setting's patients."""
    months, summary = _months(patients.options), patients.options.get("summary", "latest")
    values = findings_of(patients, summary).values
    values = {n: v for n, v in values.items() if months == 24 or n not in ONLY_AT_24_MONTHS}
    labelling, networks = _labelling(patients.options, followup), {}
    for setting in (*SETTING.values, ""):
        if (rows := patients["setting"] == setting).any():
            counts = _counts(setting, followup[rows], labelling)
            kept, counts = np.flatnonzero(rows)[counts > 0], counts[counts > 0]
            own = {name: column[kept] for name, column in values.items()}
            events = followup.event[kept].astype(float)
            networks[setting or "any"] = _fit_network(setting, own, events, counts, seed)
    used = {name for network in networks.values() for name in network.nodes}
    used.update(diabetes.RELATED if used & diabetes.RELATED else ())
    fitted: dict[str, Any] = {"months": months, "summary": summary, "networks": networks}
    fitted |= {"labelling": labelling, "bounds": "any-supplied"}
    if dropped := [n for n, v in values.items() if n not in used and not np.isnan(v).all()]:
        fitted["notes"] = [
            f"Not fitted, as they were known too rarely or never differed: {', '.join(dropped)}. "
            "Flags that come from ICD-10 codes differ only with codes_complete=yes."
        ]
    return ProgresParameters(**fitted).model_dump(mode="json")


def _labelling(settings: Options, followup: FollowUp) -> Labelling:
    if settings.get("labelling") == "paper":
        return "paper"
    return "competing-death" if "death" in followup.ending.levels else "no-deaths"


def _counts(setting: str, followup: FollowUp, labelling: Labelling) -> Floats:
    """How many patients each stands for; 0 for one who is left out."""
    if followup.fewest_followed < LEAST_EVENTS:
        raise unusable(
            f"{setting or 'the file'} follows {followup.fewest_followed:.0f} patients for "
            f"{12 * followup.horizon:g} months without an event; it takes {LEAST_EVENTS}"
        )
    if labelling == "paper":
        return (followup.event | (followup.time >= followup.horizon)).astype(float)
    # Scaled to the patients whose outcome is known, so that weights do not pass for more evidence.
    return np.asarray(followup.weights * np.mean(~followup.lost))


def _fit_network(
    setting: str, values: dict[str, Floats], events: Floats, counts: Floats, seed: int
) -> NaiveBayes:
    from nephron_progres_ckd.fitting import calibrate, fit_node  # loads pgmpy

    usable = {name: column for name, column in values.items() if _is_usable(column, events)}
    if "egfr" not in usable:
        raise unusable(
            f"{setting or 'the file'} has {events.sum():.0f} events in {len(events):,} patients; "
            f"it takes {LEAST_EVENTS} events and {LEAST_EVENTS} others, with different egfr"
        )
    for name in diabetes.counted_twice(usable):
        usable.pop(name, None)
    egfr = values["egfr"]
    return NaiveBayes(
        prior=np.average(events, weights=counts),
        egfr=(np.floor(egfr.min()), _STAGE_TOPS[egfr.max() < _STAGE_TOPS][0]),
        nodes={name: fit_node(name, column, events, counts) for name, column in usable.items()},
        calibration=calibrate(usable, events, counts, np.random.default_rng(seed)),
    )


def _is_usable(values: Floats, events: Floats) -> bool:
    known = ~np.isnan(values)
    rarer = min(events[known].sum(), (1 - events[known]).sum())
    return bool(rarer >= LEAST_EVENTS and np.ptp(values[known]))


TRAINER = Trainer(
    inputs=lambda _: [Field(SETTING, required=False, stratifies=True), *INPUTS],
    target=lambda settings: Target("krt", _months(settings) / 12),
    fit=fit,
    screen=screen,
    settings=[
        Field(Category("months", "The horizon; by default 24", ("6", "24"))),
        Field(Category("summary", "What laboratory values are; by default latest", _SUMMARIES)),
        Field(Category("labelling", _ABOUT_LABELLING, ("weighted", "paper"))),
    ],
    takes_followup=True,
)
