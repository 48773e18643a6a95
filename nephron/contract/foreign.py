"""How a plugin takes in a model that was fitted with another library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from nephron.contract.columns import Floats
from nephron.contract.spec import Target


@dataclass(frozen=True)
class Features:
    """Trial patients as a foreign model takes them, and what its columns mean.

    frame: a pandas DataFrame, with the model's columns in its order.
    inputs: the name of the input that each column holds.
    codes: for each input that is a category, the column's value for each word, in their order.
    followup: for a risk, the years that each real patient was followed; otherwise NaN.
    """

    frame: Any
    inputs: Sequence[str]
    codes: Mapping[str, Mapping[str, Any]]
    followup: Floats

    def input_of(self, column: str) -> str:
        """The name of the input in this `column`."""
        return self.inputs[list(self.frame.columns).index(column)]


class Foreign(Protocol):
    """A user's fitted object, as `Plugin.recognise` wraps it. `str` says what it is.

    `columns` names those that it reads, in order, or is empty if it does not know their names.
    Its methods raise ValueError, naming the step, for what they cannot do.
    """

    columns: list[str]

    def predict(self, frame: Any, target: Target) -> Floats:
        """The original's own estimates of `target`, for the rows of a pandas `frame`."""

    def convert(self, declared: Mapping[str, Any], features: Features) -> Mapping[str, Any]:
        """A version's parameters. `declared` has the keys of a `nephron.declared.Declaration`."""
