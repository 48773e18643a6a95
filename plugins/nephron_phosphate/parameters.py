"""What a version holds: the priors, and where it refuses. A site may type in its own."""

import math
from collections.abc import Sequence
from typing import Self

from pydantic import Field, model_validator

from nephron.contract.strict import Strict


class Clearance(Strict):
    """A normal distribution cut at 0, in L/h. The limits catch figures given in mL/min."""

    mean: float = Field(ge=0.5, le=30)
    sd: float = Field(ge=0.05, le=15)


class Noise(Strict):
    """An inverse gamma distribution of sigma squared, in (mmol/L) squared."""

    shape: float = Field(ge=0.001, le=100)
    scale: float = Field(ge=0.0001, le=10)


class Priors(Strict):
    cs_sd: float = Field(ge=0.01, le=1)  # mmol/L, about the first sample
    ks: Clearance
    kb: Clearance
    noise: Noise


class PhosphateParameters(Priors):
    max_sigma: float = Field(default=0.25, ge=0.05, le=0.5)  # mmol/L
    # In mmol/L. Narrower than what is possible, so that most mix-ups with mg/dL fall outside.
    first_sample: tuple[float, float] = (0.6, 4.0)
    notes: Sequence[str] = ()

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not 0 < self.first_sample[0] < self.first_sample[1]:
            raise ValueError("first_sample is a lowest and a highest level, both above 0")
        return self


def sd_above_zero(mean: float, sd: float) -> float:
    """The SD that a normal distribution has once it is cut at 0."""
    z = mean / sd
    hazard = math.sqrt(2 / math.pi) * math.exp(-z * z / 2) / math.erfc(-z / math.sqrt(2))
    return sd * math.sqrt(1 - hazard * (z + hazard))
