"""How well estimates match what happened. Parts of scipy are loaded only once they are used."""

from dataclasses import dataclass
from statistics import NormalDist

CONFIDENCE = 0.95
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


@dataclass(frozen=True)
class Figure:
    """A statistic, with its 95% confidence interval and standard error where it has them."""

    value: float
    low: float | None = None
    high: float | None = None
    error: float | None = None


Figures = dict[str, Figure]


def wald(value: float, error: float) -> Figure:
    return Figure(float(value), float(value - Z * error), float(value + Z * error), float(error))
