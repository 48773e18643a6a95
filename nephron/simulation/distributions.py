"""Distributions, each as its quantile function: one uniform number gives one patient's value."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import special  # importing scipy.stats would add half a second to each simulation

from nephron.contract.columns import Floats, Indices

Curve: TypeAlias = Callable[[Any], Any]


@dataclass(frozen=True)
class Distribution:
    """A continuous distribution, as its cumulative function and that function's inverse."""

    cdf: Curve
    quantile: Curve


def normal(mean: float, sd: float) -> Distribution:
    return Distribution(
        lambda x: special.ndtr((x - mean) / sd), lambda p: mean + sd * special.ndtri(p)
    )


def lognormal(mean: float, sd: float) -> Distribution:
    """A lognormal distribution, from the arithmetic mean and SD that papers report."""
    sigma = math.sqrt(math.log1p((sd / mean) ** 2))
    logs = normal(math.log(mean) - sigma**2 / 2, sigma)
    return Distribution(
        lambda x: logs.cdf(math.log(x)) if x > 0 else 0.0, lambda p: np.exp(logs.quantile(p))
    )


def gamma(shape: float, scale: float) -> Distribution:
    return Distribution(
        lambda x: special.gammainc(shape, max(x, 0) / scale),
        lambda p: scale * special.gammaincinv(shape, p),
    )


def gamma_by_moments(mean: float, sd: float) -> Distribution:
    return gamma((mean / sd) ** 2, sd**2 / mean)


def uniform(low: float, high: float) -> Distribution:
    return Distribution(
        lambda x: min(max((x - low) / (high - low), 0), 1), lambda p: low + p * (high - low)
    )


# Each family, by the parameters that may define it.
FAMILIES: Mapping[str, Mapping[tuple[str, str], Callable[[float, float], Distribution]]] = {
    "normal": {("mean", "sd"): normal},
    "lognormal": {("mean", "sd"): lognormal},
    "gamma": {("mean", "sd"): gamma_by_moments, ("shape", "scale"): gamma},
    "uniform": {("min", "max"): uniform},
}


@dataclass(frozen=True)
class Continuous:
    """A shape truncated to `low` and `high`, with a share of patients at exactly zero."""

    shape: Distribution
    low: float
    high: float
    zero_share: float = 0

    @property
    def mass(self) -> float:
        """The share of the whole shape that lies between the limits."""
        return max(float(self.shape.cdf(self.high) - self.shape.cdf(self.low)), 0)

    def draw(self, uniforms: Floats) -> Floats:
        values, rest = np.zeros(len(uniforms)), uniforms >= self.zero_share
        ranks = (uniforms[rest] - self.zero_share) / (1 - self.zero_share)
        drawn = self.shape.quantile(self.shape.cdf(self.low) + ranks * self.mass)
        values[rest] = np.clip(drawn, self.low, self.high)  # against rounding alone
        return values


@dataclass(frozen=True)
class Discrete:
    """Numbers or words, each with its share of patients. A fixed value has a share of 1."""

    shares: Mapping[Any, float]

    def positions(self, uniforms: Floats) -> Indices:
        bounds = np.cumsum(list(self.shares.values()))
        return np.searchsorted(bounds[:-1] / bounds[-1], uniforms, side="right")


def uniforms(seed: int, name: str, start: int, stop: int) -> Floats:
    """One number for each of these patients, which depends on nothing but the seed, the input's
    name and the patient's place."""
    stream = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=tuple(name.encode())))
    # NumPy keeps a bit generator's raw stream the same from release to release.
    bits = stream.advance(start).random_raw(stop - start)
    return ((bits >> np.uint64(12)) + 0.5) / 2**52
