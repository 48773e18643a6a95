"""What a model says of its target, for each row of a cohort."""

from dataclasses import dataclass, replace

import numpy as np

from nephron.columns import Floats, Indices, Mask
from nephron.errors import InvalidRequestError
from nephron.residual import P_PRESERVED
from nephron.scoring import Batch
from nephron.spec import Field, Quantity, Target
from nephron.validation.cohort import OUTCOMES, Records
from nephron.version import Model

_ROUNDING = 0.051


@dataclass(frozen=True)
class Estimates:
    """NaN where refused, and None for what the model does not give."""

    value: Floats
    low: Floats | None = None
    high: Floats | None = None
    p_preserved: Floats | None = None
    # False for a value in another unit than the outcome's, which can only rank patients.
    to_scale: bool = True

    @classmethod
    def of(cls, answers: Batch, output: Field) -> "Estimates":
        assert output.target is not None
        columns, measured = answers.spread(), OUTCOMES[output.target.name][0].kind
        others = (f"{output.name}_low", f"{output.name}_high", P_PRESERVED.name)
        low, high, chance = (columns[name].values if name in columns else None for name in others)
        if output.target.years:  # no interval around a risk can hold an outcome of 0 or 1
            low = high = None
        same = not isinstance(measured, Quantity) or measured.unit == columns[output.name].unit
        return cls(columns[output.name].values, low, high, chance, same)

    @classmethod
    def joined(cls, size: int, parts: list[tuple[Indices, "Estimates"]]) -> "Estimates":
        """From estimates for some rows each. The other rows are missing."""
        whole = {name: np.full(size, np.nan) for name in parts[0][1]._arrays()}
        for rows, part in parts:
            for name in whole.keys() & (arrays := part._arrays()):
                whole[name][rows] = arrays[name]
        return replace(parts[0][1], **whole)  # type: ignore[arg-type]

    def __getitem__(self, rows: Mask | Indices) -> "Estimates":
        return replace(self, **{name: each[rows] for name, each in self._arrays().items()})  # type: ignore[arg-type]

    @property
    def given(self) -> Mask:
        return ~np.isnan(self.value)

    def covers(self, outcome: Floats) -> Mask | None:
        if self.low is None or self.high is None:
            return None
        return (self.low <= outcome) & (outcome <= self.high)

    def _arrays(self) -> dict[str, Floats]:
        return {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}


def output_for(model: Model, target: Target) -> Field:
    for output in model.scorer.spec.outputs:
        if output.target == target:
            return output
    raise InvalidRequestError("no_target", f"{model.label} does not estimate {target}", "model")


def estimates_of(model: Model, records: Records, answers: Batch) -> Estimates:
    output = output_for(model, records.target)
    estimates = Estimates.of(answers, output)
    # An output with its target's name comes back as the outcome if a scored file is read.
    gaps = np.abs(estimates.value - records.outcome)
    known = gaps[~np.isnan(gaps)]
    if output.name == records.target.name and len(known) and known.max() < _ROUNDING:
        message = (
            f"{output.name} in this file is {model.label}'s own estimate; give the measured one"
        )
        raise InvalidRequestError("unusable_cohort", message, output.name)
    return estimates
