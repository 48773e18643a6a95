"""The default engine: the posterior by importance sampling on a fixed lattice.

Given Ks and Kb, the model is a linear regression on Cs and the starting levels. Those integrate
out, which leaves log Ks, log Kb and log sigma for a grid. Points from that grid are completed with
draws of the linear parameters, and weighted by the exact posterior, with its cuts at 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from nephron.arrays import Floats
from nephron_phosphate.kinetics import Linear
from nephron_phosphate.parameters import Priors
from nephron_phosphate.posterior import Posterior
from nephron_phosphate.proposal import THOROUGH, USUAL, Effort, propose
from nephron_phosphate.sessions import Timeline, expected, first_levels, measured

_SURE = 8.5  # this many SDs above 0, a cut at 0 changes nothing in double precision


def infer(timelines: Sequence[Timeline], priors: Priors) -> Posterior:
    with np.errstate(all="ignore"):  # the grid's far corners overflow, and get no mass
        posterior = _sample(timelines, priors, USUAL)
        # Uneven weights mean that the grid missed something, or that the cuts at 0 matter.
        if not posterior.diagnostics["ess"] > 0.9 * USUAL.points:
            return _sample(timelines, priors, THOROUGH)
    return posterior


@dataclass(frozen=True)
class _Start:
    """A timeline's starting level given Cs: normal about `level - slope * cs`."""

    level: Floats
    slope: Floats
    weight: Floats  # its precision, times sigma squared
    curve: Linear


class _Regression:
    """For each pair of Ks and Kb. With the best starting levels, the sum of squared residuals is
    `squares - 2 * cross * cs + weight * cs ** 2`."""

    def __init__(
        self, timelines: Sequence[Timeline], priors: Priors, ks: Floats, kb: Floats
    ) -> None:
        self.priors, self.cs_mean = priors, first_levels(timelines).mean()
        self.starts: list[_Start] = []
        self.count = 0
        self.squares, self.cross, self.weight = np.zeros((3, len(ks)))
        self.log_rest = np.log(ks * kb)  # as the grid is in logs
        for clearance, prior in ((ks, priors.ks), (kb, priors.kb)):
            self.log_rest -= ((clearance - prior.mean) / prior.sd) ** 2 / 2
        for timeline in timelines:
            curve = expected(timeline, ks, kb)
            # The first sample is a row too: as the start's prior, it has a likelihood's form.
            rest, a, b = measured(timeline)[:, None] - curve.fixed, curve.per_cs, curve.per_start
            ab, bb, br = _dot(a, b), _dot(b, b), _dot(b, rest)
            self.starts.append(_Start(br / bb, ab / bb, bb, curve))
            self.squares += _dot(rest, rest) - br * br / bb
            self.cross += _dot(a, rest) - ab * br / bb
            self.weight += _dot(a, a) - ab * ab / bb
            self.log_rest -= np.log(bb) / 2
            self.count += len(rest) - 1

    def given(self, log_sigma: Floats) -> tuple[Floats, Floats, Floats]:
        """The log posterior without its cuts, and the mean and precision of Cs."""
        noise, prior = self.priors.noise, self.priors.cs_sd**-2
        sharpness = np.exp(-2 * log_sigma)
        precision = prior + self.weight * sharpness
        pull = prior * self.cs_mean + self.cross * sharpness
        mean = pull / precision
        log_density = (
            self.log_rest
            - (self.count + 2 * noise.shape) * log_sigma
            - (self.squares / 2 + noise.scale) * sharpness
            + (pull * mean - np.log(precision)) / 2
        )
        return log_density, mean, precision


def _sample(timelines: Sequence[Timeline], priors: Priors, effort: Effort) -> Posterior:
    def on_grid(logs: Sequence[Floats]) -> Floats:
        ks, kb = (np.exp(each).ravel() for each in np.broadcast_arrays(*logs[:2]))
        by_sigma = logs[2].reshape(len(ks), -1).T
        return _Regression(timelines, priors, ks, kb).given(by_sigma)[0].T.reshape(logs[2].shape)

    centre = np.log([priors.ks.mean, priors.kb.mean, 0.1])
    logs, log_proposal = propose(on_grid, centre, np.array([0.7, 0.5, 0.7]), effort)
    ks, kb, sigma = map(np.exp, logs)
    regression = _Regression(timelines, priors, ks, kb)
    log_density, mean, precision = regression.given(logs[2])
    cs, log_kept = _above_zero(mean, precision**-0.5, effort.uniform(3))
    log_weights = log_density - log_proposal + log_kept

    starts = []
    pairs = zip(regression.starts, first_levels(timelines), strict=True)
    for dimension, (start, first) in enumerate(pairs, 4):
        middle, sd = start.level - start.slope * cs, sigma / np.sqrt(start.weight)
        level, log_kept = _above_zero(middle, sd, effort.uniform(dimension))
        centres = start.curve.at(cs, level)
        centres[0] = first  # the start's prior is centred on the sample, not the other way round
        log_weights += log_kept - np.log(_share_above_zero(centres / sigma).prod(0))
        starts.append(level)

    draws = np.array([cs, ks, kb, sigma, *starts])
    usable = np.isfinite(log_weights + draws.sum(0))
    weights = np.exp(log_weights[usable] - log_weights[usable].max())
    weights /= weights.sum()
    cs, ks, kb, sigma, *starts = draws.compress(usable, 1)
    return Posterior(cs, ks, kb, sigma, np.array(starts), weights, {"ess": 1 / (weights**2).sum()})


def _above_zero(mean: Floats, sd: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Draws from a normal distribution cut at 0, and the log of the share that the cut keeps."""
    kept = _share_above_zero(mean / sd)
    return mean - sd * ndtri(shares * kept), np.log(kept)


def _share_above_zero(z: Floats) -> Floats:
    shares, near = np.ones(z.shape), z < _SURE
    shares[near] = ndtr(z[near])
    return shares


def _dot(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", first, second))
