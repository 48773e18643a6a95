"""Trains a model for each setting in a file, or recalibrates a version's to local patients."""

import numpy as np

from nephron import Field, FollowUp, Parameters, Patients, Recalibrator, Target, Trainer
from nephron.arrays import Floats
from nephron.ckd import in_setting, screen_setting
from nephron.proteinuria import SUMIDA
from nephron.quantities import SETTING
from nephron.validation.support import dense_range, unusable
from nephron_ckd_outcomes.estimator import INPUTS, measurements
from nephron_ckd_outcomes.hazards import (
    HORIZONS,
    STARTS,
    CompetingHazards,
    Knots,
    OutcomesParameters,
    Supported,
    events_by_interval,
)

# What each setting needs.
LEAST_EVENTS = 30  # of each cause, to fit its slopes
LEAST_IN_INTERVAL = 5  # events of each cause, to fit a baseline hazard
LEAST_FOLLOWED = 10  # patients who reach the last horizon with neither event
LEAST_OF_EACH_SEX = 15
# In a recalibration, the original's slopes count for as much as this many local events.
ORIGINAL_EVENTS = 100

_EVENTS = ("kidney failures", "deaths")


def fit(patients: Patients, followup: FollowUp, seed: int) -> Parameters:
    """Fits each setting's hazards on its own patients. Nothing is drawn at random."""
    from nephron_ckd_outcomes.fitting import fit_hazards  # loads scipy

    knots, male, values = Knots(), patients["sex"] == "M", measurements(patients, SUMIDA)
    terms, settings = knots.terms(male, **values), {}
    for setting in ["any"] if (patients["setting"] == "").all() else SETTING.values:
        if (rows := in_setting(patients, setting)).any():
            _check_followup(setting, followup[rows], LEAST_EVENTS)
            _require(setting, male[rows].sum(), "men", LEAST_OF_EACH_SEX)
            _require(setting, (~male[rows]).sum(), "women", LEAST_OF_EACH_SEX)
            krt, death = fit_hazards(terms[:, rows], followup[rows])
            supported = _supported({name: column[rows] for name, column in values.items()})
            settings[setting] = CompetingHazards(krt=krt, death=death, supported=supported)
    fitted = {"knots": knots, "sumida": SUMIDA, "settings": settings}
    return OutcomesParameters.model_validate(fitted).model_dump(mode="json")


def recalibrate(original: Parameters, patients: Patients, followup: FollowUp, _: int) -> Parameters:
    """Refits the baseline hazards, and lets the slopes move as far as the local events justify.

    Settings and stages of disease with no local patients are dropped, so that they cannot pass
    for recalibrated ones.
    """
    from nephron_ckd_outcomes.fitting import PRECISION, fit_hazards

    fitted, settings = OutcomesParameters.model_validate(original), {}
    values = measurements(patients, fitted.sumida)
    terms = fitted.knots.terms(patients["sex"] == "M", **values)
    for setting, old in fitted.settings.items():
        if (rows := in_setting(patients, setting)).any():
            _check_followup(setting, followup[rows], 0)
            prior = np.array([old.krt.beta, old.death.beta])
            precision = PRECISION + ORIGINAL_EVENTS * np.cov(terms[:, rows])
            krt, death = fit_hazards(terms[:, rows], followup[rows], prior, precision)
            egfr = np.clip(_egfr_range(values["egfr"][rows]), *old.supported.egfr).tolist()
            supported = Supported(age=old.supported.age, egfr=egfr, acr=old.supported.acr)
            settings[setting] = CompetingHazards(krt=krt, death=death, supported=supported)
    return fitted.model_copy(update={"settings": settings}).model_dump(mode="json")


def _supported(values: dict[str, Floats]) -> Supported:
    ranges = {name: dense_range(column) for name, column in values.items()}
    return Supported.model_validate(ranges | {"egfr": _egfr_range(values["egfr"])})


def _egfr_range(egfr: Floats) -> list[float]:
    """From, and below. It ends at the next whole number, as a reported 59 may be 59.4."""
    low, high = dense_range(egfr)
    return [low, min(np.floor(high) + 1, 60)]


def _check_followup(setting: str, followup: FollowUp, least_events: int) -> None:
    if "death" not in followup.ending.levels:
        message = "the file records no deaths, which this model fits too; fill in a death column"
        raise unusable(message, "death")
    last = HORIZONS[-1]
    followed = f"patients followed for {last} years with neither event"
    _require(setting, followup.at(last).followed.sum(), followed, LEAST_FOLLOWED)
    for events, counts in zip(_EVENTS, events_by_interval(followup).sum(axis=2), strict=True):
        _require(setting, counts.sum(), f"{events} by {last} years", least_events)
        for start, end, count in zip(STARTS, HORIZONS, counts, strict=True):
            _require(setting, count, f"{events} from {start} to {end} years", LEAST_IN_INTERVAL)


def _require(setting: str, count: float, things: str, least: int) -> None:
    if count < least:
        who = "the file" if setting == "any" else setting
        raise unusable(f"{who} has {count:.0f} {things} to fit on; it takes {least}")


TRAINER = Trainer(
    inputs=lambda _: [Field(SETTING, required=False, stratifies=True), *INPUTS],
    target=lambda _: Target("krt", HORIZONS[-1]),
    fit=fit,
    screen=screen_setting,
    takes_followup=True,
)
RECALIBRATOR = Recalibrator(recalibrate, takes_followup=True)
