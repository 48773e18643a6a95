"""Averages the regression over every set of up to three misleading markers.

Under the hypothesis that the markers S mislead, they carry extra normal errors, of
covariance D. With P the markers' precision, u = P x and M = (P_SS + D^-1)^-1, Woodbury's identity
makes the errors' mean M u_S, and the log Bayes factor (u_S' M u_S + ln|M| - ln|D|) / 2. Those are
linear and quadratic in u, so matrix products score all hypotheses at once.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from nephron.columns import Floats
from nephron_panel_egfr.joint import Joint, marker_sets

# The prior chance that none, one, two or three markers mislead. It is cautious on purpose: that
# costs clean patients almost nothing.
PRIOR = (0.4, 0.2, 0.2, 0.2)
# Kinds of error: their share, their SD in SDs of the marker, and their correlation. They are each
# marker's own, one cause that moves several markers as a change in GFR would, and gross ones.
ERRORS = ((0.35, 2.0, 0.0), (0.45, 2.5, 0.99), (0.2, 8.0, 0.0))
_TAILS = 10  # the degrees of freedom of the t distribution that widens the interval
_CELLS_AT_ONCE, _LEAST_AT_ONCE = 80_000, 256  # to stay in the processor's cache


class Posterior(NamedTuple):
    mean: Floats  # of log GFR
    variance: Floats
    # What the hypotheses leave unexplained: chi-square, with one degree fewer than the markers.
    discord: Floats
    misleading: Floats  # each marker's probability


class Mixture:
    def __init__(self, joint: Joint) -> None:
        self.joint, size = joint, joint.size
        inverses, log_prior, members = [], [], []
        towards_gfr = joint.sd * np.where(joint.with_gfr < 0, -1, 1)
        for count, (share, sd, correlation) in product(range(joint.most_discounted + 1), ERRORS):
            sets = marker_sets(size, count)
            first, second = sets[:, :, None], sets[:, None, :]
            errors = sd**2 * towards_gfr[first] * towards_gfr[second]
            errors *= np.where(first == second, 1, correlation)
            inner = joint.precision[first, second] + np.linalg.inv(errors)
            inverses.append(inverse := np.zeros((len(sets), size, size)))
            inverse[np.arange(len(sets))[:, None, None], first, second] = np.linalg.inv(inner)
            occam = np.linalg.slogdet(inner @ errors).logabsdet
            log_prior.append(np.log(share * PRIOR[count] / len(sets)) - occam / 2)
            members.append(np.eye(size)[sets].sum(axis=1))
        inverse = np.concatenate(inverses)  # M of each hypothesis, with zeros outside S
        self._pairs = first, second = np.triu_indices(size)
        quadratic, prior = inverse[:, first, second], np.concatenate(log_prior)
        self._scores = np.column_stack([quadratic * np.where(first == second, 0.5, 1), prior])
        corrections = inverse @ joint.weights
        self._linear = joint.with_gfr - corrections
        explained = joint.weights @ joint.with_gfr - corrections @ joint.weights
        ones = np.ones(len(prior))
        self._averaged = np.vstack([ones, prior, explained, np.concatenate(members).T])
        self._squared = np.vstack([ones, 1 / explained])

    def __call__(self, x: Floats) -> Posterior:
        joint, u = self.joint, self.joint.precision @ x.T
        step = max(_LEAST_AT_ONCE, _CELLS_AT_ONCE // len(self._linear))
        sums = np.hstack(
            [self._sums(u[:, start : start + step]) for start in range(0, len(x), step)]
        )
        score, mean, square, unusual, _, prior, explained, *misleading = sums / sums[4]
        # The distance, less what the errors explain, less what an unusual GFR explains.
        discord = (u * x.T).sum(axis=0) - 2 * (score - prior) - unusual
        widening = (_TAILS + discord) / (_TAILS + joint.size - 1)
        variance = (joint.covariance[0, 0] - explained) * widening + square - mean**2
        return Posterior(mean, variance, discord, np.transpose(misleading))

    def _sums(self, u: Floats) -> Floats:
        """Over the hypotheses, weighted in proportion to their posterior probabilities."""
        terms = np.ones((self._scores.shape[1], u.shape[1]))
        np.multiply(u[self._pairs[0]], u[self._pairs[1]], out=terms[:-1])
        scores = self._scores @ terms
        weights = scores - scores.max(axis=0)
        np.exp(np.maximum(weights, -50, out=weights), out=weights)  # tiny floats are slow
        score = np.einsum("ij,ij->j", weights, scores)
        averaged, means = self._averaged @ weights, np.matmul(self._linear, u, out=scores)
        weights *= means
        mean = weights.sum(axis=0)
        weights *= means
        return np.vstack([score, mean, self._squared @ weights, averaged])
