"""Log GFR and the log markers as one normal distribution.

It holds the least-squares regression on every subset of the markers, so that none is stored.
Throughout the plugin, `x` has a row for each patient, and holds deviations from the mean.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations

import numpy as np

from nephron.arrays import Floats, Indices, Mask

MOST_DISCOUNTED = 3


@dataclass(frozen=True, eq=False)
class Joint:
    """The normal distribution of log GFR and the log markers, about their mean."""

    covariance: Floats  # log GFR comes first
    limits: Floats  # each marker's 1st and 99th percentile, as two rows
    neighbours: Floats  # the training patients' markers, if the version keeps them

    def of(self, markers: Mask) -> "Joint":
        variables = np.flatnonzero([True, *markers])
        return replace(
            self,
            covariance=self.covariance[np.ix_(variables, variables)],
            limits=self.limits[:, markers],
            neighbours=self.neighbours[:, markers],
        )

    @property
    def size(self) -> int:
        return len(self.covariance) - 1

    @property
    def markers(self) -> Floats:
        return self.covariance[1:, 1:]

    @property
    def with_gfr(self) -> Floats:
        return self.covariance[0, 1:]

    @cached_property
    def sd(self) -> Floats:
        return np.sqrt(np.diag(self.markers))

    @cached_property
    def precision(self) -> Floats:
        return np.linalg.inv(self.markers).astype(float)

    @cached_property
    def weights(self) -> Floats:
        """The markers' weights in the least-squares regression of log GFR."""
        return self.precision @ self.with_gfr

    @cached_property
    def residual_variance(self) -> float:
        return float(self.covariance[0, 0] - self.weights @ self.with_gfr)

    def distances(self, x: Floats) -> Floats:
        """Mahalanobis distances, squared."""
        return np.asarray(np.einsum("ij,ij->i", x @ self.precision, x))


def most_discounted(size: int) -> int:
    """How many of `size` markers may be discounted: always a minority."""
    return min(MOST_DISCOUNTED, (size - 1) // 2)


@cache
def chi_square(freedom: int, beyond: float) -> float:
    """The value that chance exceeds with the probability `beyond`."""
    from scipy.special import chdtri

    return float(chdtri(freedom, beyond))


@cache
def marker_sets(size: int, count: int) -> Indices:
    """Every choice of `count` markers among `size`, one in a row."""
    return np.array(list(combinations(range(size), count)), np.intp)
