"""What a version holds. It is checked in full, as a site may type in a paper's own weights."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from nephron.contract.strict import Strict

Variable = Literal["age", "sex", "creatinine", "hba1c", "bmi", "acr"]


class Scaling(Strict):
    """scaled = (x - centre) / scale, where x is the value or its natural log."""

    log: bool = False
    centre: float = 0
    scale: float = 1


class Input(Scaling):
    """Sex enters as 1 for a woman and 0 for a man."""

    name: Variable


class Network(Strict):
    """One hidden layer and a linear output, with the scaling at each end."""

    inputs: list[Input]  # a list, as tools reorder the keys of a JSON object
    activation: Literal["sigmoid", "tanh"] = "sigmoid"
    hidden_weights: list[list[float]]  # one row for each hidden unit, in the order of `inputs`
    hidden_biases: list[float]
    output_weights: list[float]
    output_bias: float
    output: Scaling

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        units = {len(self.hidden_weights), len(self.hidden_biases), len(self.output_weights)}
        if len(units) > 1 or {len(row) for row in self.hidden_weights} != {len(self.inputs)}:
            raise ValueError(
                "each hidden unit needs a weight per input, a bias and an output weight"
            )
        return self


class Spline(Strict):
    """ln GFR = intercept + two slopes in ln(creatinine / knot) + a linear term for the rest."""

    knots: dict[Literal["F", "M"], float]
    below: float
    above: float
    intercept: float
    linear: dict[Variable, float]


class RatioInterval(Strict):
    """At each of these estimates, the 5th and 95th percentiles of measured over estimated GFR."""

    estimates: list[float] = Field(min_length=1)
    low: list[float]
    high: list[float]

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.estimates != sorted(self.estimates):
            raise ValueError("estimates must ascend")
        if not all(0 < a < b for a, b, _ in zip(self.low, self.high, self.estimates, strict=True)):
            raise ValueError("each low must be above 0 and below its high")
        return self


class AnnParameters(Strict):
    network: Network | None = None
    spline: Spline | None = None
    supported: dict[Variable, tuple[float, float]]
    interval: RatioInterval | None = None
    population: str = "Adults like those that it was fitted on"
    notes: Sequence[str] = ()

    @property
    def variables(self) -> list[Variable]:
        if self.network:
            return [each.name for each in self.network.inputs]
        return ["creatinine", *self.spline.linear] if self.spline else []

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.network is None) == (self.spline is None):
            raise ValueError("give either a network or a spline")
        if not {"age", "sex", "creatinine"} <= set(self.variables):
            raise ValueError("age, sex and creatinine are always inputs")
        if len(set(self.variables)) < len(self.variables):
            raise ValueError("an input is given twice")
        if self.supported.keys() != set(self.variables) - {"sex"}:
            raise ValueError("give the supported range of every input but sex")
        return self
