"""The three detectors and three estimators of Fino et al. 2024, as we reconstruct them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nephron.arrays import Floats, Mask, by_pattern
from nephron_panel_egfr.joint import Joint, chi_square, marker_sets, most_discounted

NEIGHBOURS = 10
_WINSORISED_SHARE = 0.05
_INCONSISTENT = 2


class Screened(NamedTuple):
    """Patients' markers, once a detector has judged them."""

    x: Floats
    kept: Mask  # the values of `x` that may be used
    discounted: Mask


def univariate(joint: Joint, x: Floats) -> Screened:
    """Drops markers beyond their 1st or 99th percentile; of too many, those furthest beyond."""
    beyond = np.maximum(joint.limits[0] - x, x - joint.limits[1]) / joint.sd
    rank = np.argsort(np.argsort(-beyond, axis=1), axis=1)
    dropped = (beyond > 0) & (rank < most_discounted(joint.size))
    return Screened(x, ~dropped, dropped)


def multivariate(joint: Joint, x: Floats) -> Screened:
    """Shrinks all of a distant patient's markers onto the ellipsoid that holds 95%."""
    excess = joint.distances(x)[:, None] / chi_square(joint.size, _WINSORISED_SHARE)
    kept = np.ones(x.shape, bool)
    return Screened(x / np.sqrt(np.maximum(excess, 1)), kept, kept & (excess > 1))


def consistent(joint: Joint, x: Floats) -> Screened:
    """Drops the two markers without which the others' own GFRs agree best."""
    slopes = joint.with_gfr / joint.covariance[0, 0]
    noise = joint.sd**2 - slopes * joint.with_gfr
    sets = marker_sets(joint.size, min(_INCONSISTENT, most_discounted(joint.size)))
    choices = np.eye(joint.size)[sets].sum(axis=1) == 0
    # The weighted sum of squares of x / slope about its mean, written so that a slope may be 0.
    total = choices @ (slopes**2 / noise)
    spread = (x**2 / noise) @ choices.T - ((x * slopes / noise) @ choices.T) ** 2 / total
    kept = choices[spread.argmin(axis=1)]
    return Screened(x, kept, ~kept)


def trimmed_mean(joint: Joint, screened: Screened) -> Floats:
    """The kept markers' own regressions, weighted by the inverse of their squared errors."""
    slopes = joint.with_gfr / joint.sd**2
    weights = screened.kept / (joint.covariance[0, 0] - slopes * joint.with_gfr)
    return np.asarray((weights * slopes * screened.x).sum(axis=1) / weights.sum(axis=1))


def screened_regression(joint: Joint, screened: Screened) -> Floats:
    """Least squares on the kept markers: for six of eight, one of the paper's 28 models."""
    estimates = np.empty(len(screened.x))
    for kept, rows in by_pattern(screened.kept):
        estimates[rows] = screened.x[rows][:, kept] @ joint.of(kept).weights
    return estimates


def knn(joint: Joint, screened: Screened) -> Floats:
    """The full regression, averaged over the discounted markers of the nearest patients."""
    from scipy.spatial import KDTree

    x = screened.x.copy()
    for discounted, rows in by_pattern(screened.discounted):
        if discounted.any():
            kept = screened.kept[rows[0]]
            tree = KDTree((joint.neighbours / joint.sd)[:, kept])
            _, nearest = tree.query((x[rows] / joint.sd)[:, kept], NEIGHBOURS)
            x[rows] = np.where(discounted, joint.neighbours[nearest].mean(axis=1), x[rows])
    return x @ joint.weights


DETECTORS: dict[str, Callable[[Joint, Floats], Screened]] = {
    "univariate": univariate,
    "multivariate": multivariate,
    "consistent": consistent,
}
ESTIMATORS: dict[str, Callable[[Joint, Screened], Floats]] = {
    "trimmed": trimmed_mean,
    "screened": screened_regression,
    "knn": knn,
}
NINE = [f"{detector}+{estimator}" for detector in DETECTORS for estimator in ESTIMATORS]
