"""Standard errors from each patient's influence on a statistic, which needs no resampling."""

from dataclasses import dataclass

import numpy as np

from nephron.arrays import expit, logit
from nephron.contract.columns import Floats, Mask
from nephron.contract.followup import FollowUp
from nephron.statistics import Figure, Z, wald


@dataclass(frozen=True)
class Statistic:
    """A value and its influence function. Differences and ratios follow by the delta method."""

    value: float
    influence: Floats

    def __sub__(self, other: "Statistic") -> "Statistic":
        return Statistic(self.value - other.value, self.influence - other.influence)

    def __truediv__(self, other: "Statistic") -> "Statistic":
        ratio = self.value / other.value
        return Statistic(ratio, (self.influence - ratio * other.influence) / other.value)

    @property
    def error(self) -> float:
        return float(self.influence.std(ddof=1) / np.sqrt(len(self.influence)))

    def figure(self) -> Figure:
        return wald(self.value, self.error)

    def as_ratio(self) -> Figure:
        """The figure of a ratio, with an interval taken on the log scale."""
        spread = float(np.exp(Z * (error := self.error) / self.value))
        return Figure(self.value, self.value / spread, self.value * spread, error)

    def as_share(self) -> Figure:
        """The figure of a share, with an interval on the logit scale, unless it is 0 or 1."""
        if not 1e-9 < self.value < 1 - 1e-9:
            return Figure(self.value)
        reach = Z * (error := self.error) / (self.value * (1 - self.value))
        low, high = expit(logit(np.array(self.value)) + np.array([-reach, reach])).tolist()
        return Figure(self.value, low, high, error)


def mean(values: Floats) -> Statistic:
    return Statistic(float(values.mean()), values - values.mean())


def weighted_mean(values: Floats | Mask, followup: FollowUp) -> Statistic:
    """The mean that there would have been if nobody had been lost."""
    terms = followup.weights * values
    return Statistic(float(terms.mean()), followup.influence(terms))
