"""Cause-specific hazards of kidney failure and of death, and the risks that follow from them.

For each cause, h(t | x) = baseline(t) exp(beta . x), and the baseline is constant in each interval.
The terms x are male sex, and age in decades, log eGFR and log ACR (mg/g), each measured from a knot
and with one slope below it and another above.
"""

from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from nephron import FollowUp, Range
from nephron.arrays import Floats, Mask
from nephron.contract.strict import Strict

CAUSES = ("krt", "death")
HORIZONS = (2, 5)  # years. Each ends an interval of the baseline hazard
STARTS = np.array([0, *HORIZONS[:-1]])
WIDTHS = np.array(HORIZONS) - STARTS
# For each term: 1 if kidney disease is worse as it rises, -1 if as it falls, 0 if neither.
WORSE = np.array([0, 0, 0, -1, -1, 1, 1])

_ALMOST_ALL = 1 - 1e-14  # so that rounding cannot take the sum of the two risks past 1
_Slope = Annotated[float, Field(ge=-20, le=20)]  # beyond any real one, and short of an overflow
_Rate = Annotated[float, Field(gt=1e-12, lt=1e6)]


def events_by_interval(followup: FollowUp) -> Floats:
    """1 for an event, by cause, interval and patient."""
    by_then = [[followup.at(years, cause).event for years in HORIZONS] for cause in CAUSES]
    return np.diff(np.array(by_then, float), axis=1, prepend=0)


class Knots(Strict):
    """Where each slope may change. A woman with these values has the baseline hazard."""

    age: PositiveFloat = 70
    egfr: PositiveFloat = 30
    acr: PositiveFloat = 300

    def terms(self, male: Mask, age: Floats, egfr: Floats, acr: Floats) -> Floats:
        """A row for each term, and a column for each patient."""
        distances = ((age - self.age) / 10, np.log(egfr / self.egfr), np.log(acr / self.acr))
        sides = (side(d, 0) for d in distances for side in (np.minimum, np.maximum))
        return np.array([male, *sides])


class Hazard(Strict):
    """One cause's baseline hazards, a year, and log hazard ratios, below and above each knot."""

    baseline: tuple[_Rate, _Rate]
    male: _Slope
    age: tuple[_Slope, _Slope]
    egfr: tuple[_Slope, _Slope]
    acr: tuple[_Slope, _Slope]

    @classmethod
    def of(cls, baseline: Floats, beta: Floats) -> Self:
        age, egfr, acr = map(tuple, beta[1:].reshape(3, 2))
        return cls(baseline=tuple(baseline), male=beta[0], age=age, egfr=egfr, acr=acr)

    @cached_property
    def beta(self) -> Floats:
        return np.array([self.male, *self.age, *self.egfr, *self.acr])


def rise(krt_baseline: Floats, death_baseline: Floats) -> float:
    """How many times kidney failure's hazard rises against death's over time; at least 1."""
    early, late = krt_baseline / death_baseline
    return max(1.0, float(late / early))


class Supported(Strict):
    """The patients whom the data covered. The upper end of eGFR is itself outside."""

    age: tuple[float, float]
    egfr: tuple[PositiveFloat, PositiveFloat]
    acr: tuple[PositiveFloat, PositiveFloat]

    @model_validator(mode="after")
    def _ascends(self) -> Self:
        for name, (low, high) in self:
            if low >= high:
                raise ValueError(f"the range of {name} must ascend")
        return self

    def ranges(self) -> dict[str, Range]:
        egfr = Range(at_least=self.egfr[0], below=self.egfr[1])
        return {"age": Range(*self.age), "egfr": egfr, "acr": Range(*self.acr)}


class CompetingHazards(Strict):
    """The model of one setting."""

    krt: Hazard
    death: Hazard
    supported: Supported

    @model_validator(mode="after")
    def _is_monotone(self) -> Self:
        """Refuses slopes with which worse kidney disease could lower the risk of kidney failure.

        Worse disease raises the log hazards by b_krt and b_death. With H the cumulative hazards
        and S the chance of neither event, that changes the risk by time t by

            b_krt (H_krt(t) S(t) + integral of H_krt h_death S)
            - b_death (integral of h_krt H_death S).

        As h_krt H_death <= rise x H_krt h_death at all times, it cannot be negative for anyone if
        b_krt >= 0 and b_krt >= rise x b_death.
        """
        factor = rise(np.array(self.krt.baseline), np.array(self.death.baseline))
        if (WORSE * self.krt.beta < np.maximum(factor * WORSE * self.death.beta, 0)).any():
            raise ValueError(
                "the risk of kidney failure could fall as egfr falls or acr rises: each of its "
                f"slopes must point that way, and be at least {factor:.3g} times death's"
            )
        return self

    def risks(self, terms: Floats) -> Floats:
        """The cumulative incidences, by cause (kidney failure, death), horizon and patient."""
        causes = (self.krt, self.death)
        ratios = np.exp([cause.beta @ terms for cause in causes])
        risks = np.empty((2, len(HORIZONS), terms.shape[1]))
        so_far = np.zeros_like(ratios)
        for interval, width in enumerate(WIDTHS):
            hazards = ratios * [[cause.baseline[interval]] for cause in causes]
            either = hazards.sum(axis=0)
            event_free = np.maximum(_ALMOST_ALL - so_far.sum(axis=0), 0)
            so_far = so_far + event_free * -np.expm1(-either * width) * hazards / either
            risks[:, interval] = so_far
        return risks


class OutcomesParameters(Strict):
    knots: Knots
    sumida: tuple[float, float, float, float]
    settings: dict[Literal["any", "primary-care", "kidney-clinic"], CompetingHazards] = Field(
        min_length=1
    )
    notes: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _has_one_model_for_a_patient(self) -> Self:
        if "any" in self.settings and len(self.settings) > 1:
            raise ValueError("a model for any setting must be the only one")
        return self
