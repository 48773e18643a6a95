"""Low-rank smooth functions, evaluated in numpy: thin plate splines and Matern Gaussian processes.

Either is a weighted sum of one radial function around each of a few knots. The knots are laid out
by rule in standardised space, so they are no patient's values.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from nephron.arrays import Floats, in_blocks
from nephron.contract.strict import Strict

_ROWS_AT_ONCE = 1024


class Terms(Strict):
    """One linear predictor."""

    intercept: float
    linear: list[float]
    radial: list[float]


class Smooth(Strict):
    """The knots and radial function of a smooth, and how inputs are placed among them."""

    kernel: Literal["thin-plate", "matern"]
    inputs: list[str]
    centre: list[float]
    whitening: list[list[float]]  # gives the fitted patients unit variances and no correlations
    knots: list[list[float]]
    reach: float  # of the Matern kernel

    def place(self, values: Mapping[str, Floats]) -> Floats:
        """A row for each patient, in the knots' space."""
        centred = on_scale(values, self.inputs) - self.centre
        return np.column_stack([_dot(centred, np.array(row)) for row in self.whitening])

    def basis(self, places: Floats) -> Floats:
        """A column for each knot."""
        knots = np.array(self.knots)
        squares = sum((places[:, [axis]] - knots[:, axis]) ** 2 for axis in range(len(self.inputs)))
        distance: Floats = np.sqrt(squares)
        if self.kernel == "thin-plate":
            return distance**3
        return (1 + distance / self.reach) * np.exp(-distance / self.reach)

    def radial(self, places: Floats, terms: Sequence[Terms]) -> Floats:
        """The knots' part of each of `terms`, a row for each."""
        weights = [np.array(each.radial) for each in terms]

        def sums(block: slice) -> Floats:
            basis = self.basis(places[block])
            return np.array([_dot(basis, each) for each in weights])

        return in_blocks(sums, len(places), _ROWS_AT_ONCE)


def on_scale(values: Mapping[str, Floats], names: Sequence[str]) -> Floats:
    """Logs, except of ultrafiltration, which may be 0."""
    return np.column_stack(
        [values[n] if n == "ultrafiltration" else np.log(values[n]) for n in names]
    )


def linear(columns: Floats, terms: Terms) -> Floats:
    return terms.intercept + _dot(columns, np.array(terms.linear))


def _dot(rows: Floats, weights: Floats) -> Floats:
    # A matrix product would round differently for another number of patients.
    return np.asarray((rows * weights).sum(axis=1))
