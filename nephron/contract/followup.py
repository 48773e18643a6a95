"""How long patients were followed, how that ended, and the weights that let every one count."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nephron.contract.columns import Floats, Indices, Labels, Mask

Rows = Mask | Indices | slice

FEWEST_FOLLOWED = 5  # to the horizon, for a stratum that lost patients to have weights
_SMALL_SIZE, _SMALL_SHARE = 30, 0.05
_NEAR = 0.005  # of the horizon, as 730 days are not quite two years
_CUT_OFF_SHARE = 0.25  # of those who come as far as the horizon


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Patients' follow-up, seen from one `cause` and `horizon`. Index it as an array, for a subset.

    time: how long each was followed, in years, as the horizon is.
    ending: the cause that ended it, or "" for none. After another cause, such as death, a patient
        is known not to have had the event. One lost before the horizon is censored.
    strata: groups that may be lost at different rates. Censoring weights stay within each.
    """

    time: Floats
    ending: Labels
    cause: str
    horizon: float
    strata: Indices

    @classmethod
    def complete(cls, event: Mask) -> Self:
        """For a yes-or-no outcome that is known for everyone."""
        ending = Labels(["", "event"], event.astype(np.intp))
        return cls(np.zeros(len(event)), ending, "event", 0, np.zeros(len(event), np.intp))

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Rows) -> Self:
        ending = replace(self.ending, codes=self.ending.codes[rows])
        return replace(self, time=self.time[rows], ending=ending, strata=self.strata[rows])

    def at(self, horizon: float, cause: str = "") -> Self:
        """The same patients, seen from another horizon, or another cause."""
        return replace(self, horizon=horizon, cause=cause or self.cause)

    @cached_property
    def event(self) -> Mask:
        """Who had the event by the horizon."""
        return (self.ending == self.cause) & (self.time <= self.horizon)

    @cached_property
    def lost(self) -> Mask:
        """Whose follow-up stopped by the horizon, with no event of any kind.

        If many stop just there, the study was cut off at the horizon, and they have reached it.
        """
        stopped = self.ending == ""
        at_horizon = stopped & (abs(self.time - self.horizon) <= _NEAR * self.horizon)
        if at_horizon.sum() > _CUT_OFF_SHARE * (at_horizon | (self.time > self.horizon)).sum():
            stopped &= ~at_horizon
        return stopped & (self.time <= self.horizon)

    @cached_property
    def followed(self) -> Mask:
        """Who reached the horizon with no event of any kind."""
        return (self.time > self.horizon) | ((self.ending == "") & ~self.lost)

    @cached_property
    def weights(self) -> Floats:
        """One over the chance of not having been lost, by Kaplan-Meier; 0 for those who were."""
        weights = np.empty(len(self))
        for rows, censoring in self._censoring:
            weights[rows] = censoring.weights()
        return weights

    @property
    def risk(self) -> float:
        """The share with the event by the horizon. It equals the Aalen-Johansen estimate."""
        return float(self.weights[self.event].sum() / len(self))

    @property
    def fewest_followed(self) -> float:
        """How many reached the horizon, in the stratum with the fewest, of those that lost any."""
        counts = (self.followed[rows].sum() for rows in self.by_stratum() if self.lost[rows].any())
        return float(min(counts, default=np.inf))

    def influence(self, terms: Floats) -> Floats:
        """Each patient's influence on the mean of `terms`, which hold the weights as a factor.

        It adds what estimating the weights contributes, so its spread gives a standard error.
        """
        whole: Floats = terms - terms.mean()
        for rows, censoring in self._censoring:
            whole[rows] += censoring.influence(terms[rows])
        return whole

    def by_stratum(self) -> list[Rows]:
        """The rows of each stratum. A small one that few stayed in joins the largest."""
        sizes = np.bincount(strata := self.strata)
        if np.count_nonzero(sizes) < 2:
            return [slice(None)]
        thin = (np.bincount(strata, self.followed) < FEWEST_FOLLOWED) & (
            np.bincount(strata, self.lost) > 0
        )
        small = sizes <= max(_SMALL_SIZE, _SMALL_SHARE * len(self))
        strata = np.where((thin & small)[strata], sizes.argmax(), strata)
        return [strata == group for group in np.flatnonzero(np.bincount(strata))]

    @cached_property
    def _censoring(self) -> list[tuple[Rows, "_Censoring"]]:
        time = np.where(self.followed, np.inf, self.time)
        return [(rows, _Censoring(time[rows], self.lost[rows])) for rows in self.by_stratum()]


class _Censoring:
    """The reverse Kaplan-Meier estimate. At a tied time, events come before losses."""

    def __init__(self, time: Floats, lost: Mask) -> None:
        times, self._losses = np.unique(time[lost], return_counts=True)
        self._lost = lost
        self._steps = np.searchsorted(times, time) + lost  # how many of those times each faced
        self._at_risk = self._sum_at_risk(None)

    def weights(self) -> Floats:
        staying = np.cumprod(np.append(1, 1 - self._losses / self._at_risk))
        known = ~self._lost
        return np.asarray(np.divide(1, staying[self._steps], np.zeros(len(known)), where=known))

    def influence(self, terms: Floats) -> Floats:
        later_mean = self._sum_at_risk(terms) / np.maximum(self._at_risk - self._losses, 1)
        expected = np.append(0, np.cumsum(later_mean * self._losses / self._at_risk))
        return np.asarray(
            self._lost * np.append(0, later_mean)[self._steps] - expected[self._steps]
        )

    def _sum_at_risk(self, terms: Floats | None) -> Floats:
        """For each time of a loss, over the patients who were still followed."""
        sums = np.bincount(self._steps, terms, len(self._losses) + 1)
        return np.cumsum(sums[:0:-1], dtype=float)[::-1]
