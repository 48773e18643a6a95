"""Many patients' dated results for one variable, and what is derived from them."""

from dataclasses import dataclass

import numpy as np

from nephron.arrays import Floats, Indices

MIN_SLOPE_DAYS = 90  # over a shorter time, a slope is mostly noise


@dataclass(frozen=True)
class LabResults:
    """Each method gives a value for every patient: NaN for one who has too few results."""

    owner: Indices
    day: Floats
    value: Floats
    patients: int

    def last_time(self) -> Floats:
        return self._greatest(self.day)

    def latest(self) -> Floats:
        """Several results at one time are averaged."""
        return self._newest().mean()

    def latest_undisputed(self) -> Floats:
        newest = self._newest()
        mean = newest.mean()
        return np.where(newest._greatest(newest.value) > mean, np.nan, mean)

    def mean(self) -> Floats:
        return self._mean(self.value)

    def slope(self) -> Floats:
        """Of the least-squares line, a year."""
        day = np.floor(self.day)
        years = (day - self._mean(day)[self.owner]) / 365.25
        span = self._greatest(day) + self._greatest(-day)
        spread = np.where(span >= MIN_SLOPE_DAYS, self._mean(years**2), np.nan)
        return self._mean(years * self.value) / spread

    def _newest(self) -> "LabResults":
        last = self.day == self.last_time()[self.owner]
        return LabResults(self.owner[last], self.day[last], self.value[last], self.patients)

    def _mean(self, values: Floats) -> Floats:
        counts = np.bincount(self.owner, minlength=self.patients)
        return np.bincount(self.owner, values, self.patients) / np.where(counts, counts, np.nan)

    def _greatest(self, values: Floats) -> Floats:
        greatest = np.full(self.patients, -np.inf)
        np.maximum.at(greatest, self.owner, values)
        return greatest
