"""How low and how high a patient's risk could go, if missing values were supplied."""

from dataclasses import dataclass

import numpy as np

from nephron.arrays import Floats, Indices, Mask, expit
from nephron_progres_ckd.network import NaiveBayes


@dataclass(frozen=True)
class Provisional:
    """By variable: whose value is known, but only until a missing input says otherwise."""

    may_change: dict[str, Mask]  # to any other, as an ACR that was converted from a PCR
    may_lapse: dict[str, Mask]  # to unknown

    def take(self, rows: Indices) -> "Provisional":
        both = (self.may_change, self.may_lapse)
        return Provisional(*({name: mask[rows] for name, mask in each.items()} for each in both))


def all_supplied(network: NaiveBayes, bins: dict[str, Indices]) -> Floats:
    """The lowest and highest risk once every missing variable is known."""
    evidence = _extreme_weights(network, bins, {}).sum(axis=1)
    return expit(network.intercept + np.exp(network.calibration.log_slope) * evidence)


def any_supplied(network: NaiveBayes, bins: dict[str, Indices], provisional: Provisional) -> Floats:
    """A risk below, and one above, those that supplying any subset of the missing values gives.

    Supplying everything is not the extreme, as a variable that stays missing shifts the
    calibration's intercept and slope.
    """
    own = network.calibration
    intercepts, log_slopes = np.array([own.missing.get(name, (0, 0)) for name in bins]).T
    missing = {name: bins[name] == len(node.given_event) for name, node in network.nodes.items()}
    optional = np.array([missing[name] | provisional.may_lapse.get(name, False) for name in bins])
    weights = _extreme_weights(network, bins, provisional.may_change)
    lowest, highest = np.exp(own.log_slope) * weights
    fall = _greatest(-intercepts, log_slopes, -lowest, optional)
    rise = _greatest(intercepts, log_slopes, highest, optional)
    return expit(network.intercept + np.array([-fall, rise]))


def _extreme_weights(
    network: NaiveBayes, bins: dict[str, Indices], may_change: dict[str, Mask]
) -> Floats:
    """The lowest and the highest weight that each variable could have, for each patient."""
    extremes = np.empty((2, len(network.nodes), len(next(iter(bins.values())))))
    for row, (name, node) in enumerate(network.nodes.items()):
        own = bins[name]
        if name in may_change:
            own = np.where(may_change[name], len(node.given_event), own)
        extremes[:, row] = network.extreme_weights[name].take(own, axis=1)
    return extremes


def _greatest(a: Floats, c: Floats, w: Floats, optional: Mask) -> Floats:
    """An upper bound on A + exp(C) W, over every choice of `optional` variables to leave missing.

    A and C sum `a` and `c` over those left missing, and W sums `w` over all the others. There are
    too many choices to try. But exp(C) is at least some s, and W at most some V, so

        exp(C) W <= s (W - V) + exp(C) V,

    and exp(C) V lies under a line in C: its chord if V is positive, or else its tangent at 0. That
    bound is a sum with one term for each variable, so each is left missing if its term gains by it.
    """
    least, most = np.minimum(c, 0) @ optional, np.maximum(c, 0) @ optional  # of C
    s, span = np.exp(least), np.maximum(most - least, 1e-12)
    supplied = w.sum(axis=0)
    v = supplied - (np.minimum(w, 0) * optional).sum(axis=0)
    slope = np.where(v > 0, s * np.expm1(span) / span, 1)
    at_zero = np.where(v > 0, s - slope * least, 1)
    gains = a[:, None] + c[:, None] * (slope * v) - s * w
    return np.asarray(s * (supplied - v) + at_zero * v + (np.maximum(gains, 0) * optional).sum(0))
