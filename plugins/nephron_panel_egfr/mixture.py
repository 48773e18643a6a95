"""Averages the regression over every set of up to three misleading markers.

Under the hypothesis that the markers S mislead, they carry extra normal errors, of
covariance D. With P the markers' precision, u = P x and M = (P_SS + D^-1)^-1, Woodbury's identity
makes the errors' mean M u_S, and the log Bayes factor (u_S' M u_S + ln|M| - ln|D|) / 2. Those are
linear and quadratic in u, so matrix products score all hypotheses at once.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from nephron.arrays import Floats, Indices, in_blocks
from nephron_panel_egfr.joint import MOST_DISCOUNTED, Joint, marker_sets

# The prior chance that none, one, two or three markers mislead. It is cautious on purpose: that
# costs clean patients almost nothing.
PRIOR = (0.4, 0.2, 0.2, 0.2)
# Kinds of error: their share, their SD in SDs of the marker, and their correlation. They are each
# marker's own, one cause that moves several markers as a change in GFR would, and gross ones.
ERRORS = ((0.35, 2.0, 0.0), (0.45, 2.5, 0.99), (0.2, 8.0, 0.0))
_TAILS = 10  # the degrees of freedom of the t distribution that widens the interval
_CELLS_AT_ONCE, _LEAST_AT_ONCE = 80_000, 32  # to stay in the processor's cache
_FIRST, _SECOND = np.triu_indices(MOST_DISCOUNTED)


class MixturePosterior(NamedTuple):
    mean: Floats  # of log GFR
    variance: Floats
    # What the hypotheses leave unexplained: chi-square, with one degree fewer than the markers.
    discord: Floats
    misleading: Floats  # each marker's probability


class _Hypotheses(NamedTuple):
    """One in each column. Every S is padded to three with a marker after the last, whose u is 0."""

    members: Indices
    precision: Floats  # D^-1, in SDs of the markers
    log_prior: Floats  # less ln|D| / 2
    includes: Floats  # a row for each marker
    terms: Indices  # which products of two of u its score needs, and then the constant


@cache
def _hypotheses(size: int, most: int) -> _Hypotheses:
    members, errors, shares = [], [], []
    for count, (share, sd, correlation) in product(range(most + 1), ERRORS):
        sets, covariance = marker_sets(size, count), np.eye(MOST_DISCOUNTED)
        covariance[:count, :count] = sd**2 * np.where(np.eye(count), 1, correlation)
        members.append(np.pad(sets, ((0, 0), (0, MOST_DISCOUNTED - count)), constant_values=size))
        errors += [covariance] * len(sets)
        shares += [share * PRIOR[count] / len(sets)] * len(sets)
    padded = np.concatenate(members).T.copy()
    precision, log_determinant = _inverted(np.stack(errors, axis=-1))
    includes = np.eye(size + 1)[:size, padded].sum(axis=1)
    terms = padded[_FIRST] * (size + 1) + padded[_SECOND]
    terms = np.vstack([terms, np.full(len(shares), (size + 1) ** 2)]).astype(np.int32)
    return _Hypotheses(padded, precision, np.log(shares) - log_determinant / 2, includes, terms)


def _inverted(matrices: Floats) -> tuple[Floats, Floats]:
    """Inverses and log determinants, by sweeping. LAPACK would be called for each small matrix."""
    swept, determinant = matrices.copy(), np.ones(matrices.shape[-1])
    for k in range(len(swept)):
        pivot = swept[k, k].copy()
        row = swept[k] / pivot
        swept -= swept[:, k, None] * row
        swept[k] = swept[:, k] = row
        swept[k, k] = -1 / pivot
        determinant *= pivot
    return -swept, np.log(determinant)


class Mixture:
    """The posterior of log GFR, if at `most` so many markers mislead.

    It works in SDs of each marker, counted in the direction in which GFR rises.
    """

    def __init__(self, joint: Joint, most: int) -> None:
        from scipy.sparse import csr_array

        self.joint, size = joint, joint.size
        members, errors, log_prior, self._includes, terms = _hypotheses(size, most)
        scale = np.eye(size + 1, size) * np.where(joint.with_gfr < 0, -joint.sd, joint.sd)
        self._to_u = scale @ joint.precision
        precision, weights = self._to_u @ scale.T, (scale @ joint.weights)[members]
        inverse, log_determinant = _inverted(precision[members[:, None], members] + errors)
        prior, count = log_prior - log_determinant / 2, len(log_prior)
        halves = np.where(_FIRST == _SECOND, 0.5, 1)[:, None]
        factors = np.vstack([inverse[_FIRST, _SECOND] * halves, prior])
        starts = np.arange(0, terms.size + 1, len(terms), dtype=np.int32)
        self._scores = csr_array((factors.T.ravel(), terms.T.ravel(), starts))
        corrections = (inverse * weights).sum(axis=1)
        self._linear = np.tile(np.append(joint.with_gfr / scale.diagonal(), 0), (count, 1))
        self._linear[np.arange(count), members] -= corrections
        explained = joint.weights @ joint.with_gfr - (corrections * weights).sum(axis=0)
        self._averaged = np.array([np.ones(count), prior, explained])
        self._squared = np.array([np.ones(count), 1 / explained])

    def __call__(self, x: Floats) -> MixturePosterior:
        joint, step = self.joint, max(_LEAST_AT_ONCE, _CELLS_AT_ONCE // len(self._linear))
        sums = in_blocks(lambda block: self._sums(self._to_u @ x[block].T), len(x), step)
        score, mean, square, unusual, _, prior, explained, *misleading = sums / sums[4]
        # The distance, less what the errors explain, less what an unusual GFR explains.
        discord = joint.distances(x) - 2 * (score - prior) - unusual
        widening = (_TAILS + discord) / (_TAILS + joint.size - 1)
        variance = (joint.covariance[0, 0] - explained) * widening + square - mean**2
        return MixturePosterior(mean, variance, discord, np.transpose(misleading))

    def _sums(self, u: Floats) -> Floats:
        """Over the hypotheses, weighted in proportion to their posterior probabilities."""
        terms = np.ones((len(u) ** 2 + 1, u.shape[1]))
        np.multiply(u[:, None], u, out=terms[:-1].reshape(len(u), *u.shape))
        scores = self._scores @ terms
        weights = scores - scores.max(axis=0)
        np.exp(np.maximum(weights, -50, out=weights), out=weights)  # tiny floats are slow
        score = np.einsum("ij,ij->j", weights, scores)
        averaged, misleading = self._averaged @ weights, self._includes @ weights
        means = np.matmul(self._linear, u, out=scores)
        weights *= means
        mean = weights.sum(axis=0)
        weights *= means
        return np.vstack([score, mean, self._squared @ weights, averaged, misleading])
