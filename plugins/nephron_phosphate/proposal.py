"""Importance sampling's proposal: a density on a grid that adapts itself to a posterior.

The grid follows the posterior's own axes, so that a thin ridge is resolved. Its cells widen
outwards, as sinh does, so that it has a fine middle and still reaches far tails.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from nephron.arrays import Floats, Indices

# Takes three coordinates, shaped (i, 1, 1), (i, j, 1) and (i, j, k).
LogDensity: TypeAlias = Callable[[Sequence[Floats]], Floats]

_SCOUTING_CELLS = (32, 32, 12)
_FINAL_CELLS = (48, 48, 24)
_MAX_ROUNDS = 8
_FIRST_REACH, _REACH = 2.5, 3.5  # sinh of these is the grid's half-width, in SDs


@dataclass(frozen=True)
class Effort:
    """A Korobov lattice, which fills a cube more evenly than random points, and a grid's scale."""

    points: int
    multiplier: int  # found by a search for a small P2 error in 16 dimensions
    fineness: int

    def uniform(self, dimension: int) -> Floats:
        step = pow(self.multiplier, dimension, self.points)
        return (np.arange(self.points) * step % self.points + 0.5) / self.points


USUAL, THOROUGH = Effort(8191, 3971, 1), Effort(32749, 8402, 3)


@dataclass(frozen=True)
class _Grid:
    """Cells around `centre`, out to sinh(`reach`) along each of `axes`."""

    centre: Floats
    axes: Floats  # lower triangular
    reach: float

    def place(self, shares: Sequence[Floats]) -> tuple[list[Floats], Floats]:
        """From the unit cube to coordinates, with the log of the stretch, less a constant."""
        steps = [np.sinh(self.reach * (2 * share - 1)) for share in shares]
        coordinates = [
            sum((self.axes[i, j] * steps[j] for j in range(i + 1)), self.centre[i])
            for i in range(3)
        ]
        return coordinates, np.asarray(sum(np.log1p(step * step) / 2 for step in steps))

    def masses(self, log_density: LogDensity, cells: Sequence[int]) -> Floats:
        coordinates, stretch = self.place(np.ix_(*map(_middles, cells)))
        logs = np.fmax(log_density(coordinates) + stretch, -np.inf)  # far out, it may be NaN
        masses = np.exp(np.maximum(logs - logs.max(), -100))
        return np.asarray(masses / masses.sum())

    def refitted(self, masses: Floats) -> tuple["_Grid", bool]:
        """The grid on the mean and covariance of these masses, and whether this one was close."""
        angles = [self.reach * (2 * _middles(cells) - 1) for cells in masses.shape]
        steps = np.ix_(*map(np.sinh, angles))
        mean = np.array([(masses * step).sum() for step in steps])
        offsets = [step - middle for step, middle in zip(steps, mean, strict=True)]
        covariance = np.array([[(masses * (a * b)).sum() for a in offsets] for b in offsets])
        # A peak inside one cell may lie anywhere in it.
        widths = np.hypot(1, mean) * 2 * self.reach / masses.shape
        spread = np.linalg.cholesky(covariance + np.diag(widths**2 / 12))
        grid = _Grid(self.centre + self.axes @ mean, self.axes @ spread, _REACH)
        return grid, bool(spread.diagonal().min() > 0.4 and np.abs(mean).max() < 2)


def propose(
    log_density: LogDensity, centre: Floats, spread: Floats, effort: Effort
) -> tuple[list[Floats], Floats]:
    """Points that follow the density, and the log of their own density, less a constant."""
    grid = _Grid(centre, np.diag(spread), _FIRST_REACH)
    for _ in range(_MAX_ROUNDS):
        cells = [effort.fineness * count for count in _SCOUTING_CELLS]
        grid, settled = grid.refitted(grid.masses(log_density, cells))
        if settled:
            break
    masses = grid.masses(log_density, [effort.fineness * count for count in _FINAL_CELLS])
    # The square root has heavier tails, which bounds the weight of a point that the grid misjudged.
    masses = 0.8 * masses + 0.2 * (flatter := np.sqrt(masses)) / flatter.sum()
    shares, cell = _invert(masses, effort)
    coordinates, stretch = grid.place(shares)
    return coordinates, np.log(masses.ravel()[cell]) - stretch


def _invert(masses: Floats, effort: Effort) -> tuple[list[Floats], Indices]:
    """Takes the lattice through each axis's distribution, given the cell on the earlier axes."""
    shares, cell = [], np.zeros(effort.points, np.intp)
    for axis, count in enumerate(masses.shape):
        rows = masses.sum(tuple(range(axis + 1, masses.ndim))).reshape(-1, count)
        chances = (rows / rows.sum(1, keepdims=True)).ravel()
        # Row r covers r to r + 1, so that one search serves every row.
        ends = (chances.reshape(-1, count).cumsum(1) + np.arange(len(rows))[:, None]).ravel()
        target = cell + effort.uniform(axis)
        cell = np.searchsorted(ends, target)
        shares.append((cell % count + 1 - (ends[cell] - target) / chances[cell]) / count)
    return shares, cell


def _middles(cells: int) -> Floats:
    return (np.arange(cells) + 0.5) / cells
