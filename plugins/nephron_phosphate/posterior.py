"""A posterior as weighted draws, which is what both engines give."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nephron.arrays import Floats


@dataclass(frozen=True)
class Posterior:
    cs: Floats
    ks: Floats
    kb: Floats
    sigma: Floats
    starts: Floats  # a row for each timeline: the blood's true level as it begins
    weights: Floats  # they sum to 1
    diagnostics: Mapping[str, float]

    def mean(self, draws: Floats) -> Floats:
        # Not a matrix product, whose threads would compete with a server's other requests.
        return np.asarray(np.einsum("...i,i", draws, self.weights))

    def covariance(self, first: Floats, second: Floats) -> float:
        return float(self.mean((first - self.mean(first)) * (second - self.mean(second))))

    def sd(self, draws: Floats) -> float:
        return float(np.sqrt(self.covariance(draws, draws)))

    def correlation(self, first: Floats, second: Floats) -> float:
        return self.covariance(first, second) / (self.sd(first) * self.sd(second))

    def estimate(self, name: str, draws: Floats) -> dict[str, float]:
        """The mean and the central 95% interval, under their names as outputs."""
        order = np.argsort(draws)
        weights = self.weights[order]
        low, high = np.interp((0.025, 0.975), np.cumsum(weights) - weights / 2, draws[order])
        return {name: float(self.mean(draws)), f"{name}_low": low, f"{name}_high": high}
