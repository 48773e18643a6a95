"""Fits one hidden layer: a genetic algorithm finds starting weights, and back-propagation ends.

A chromosome is the hidden weights and biases, then the output weights and bias. Output weights
stay at or above zero, and hidden weights on creatinine at or below, so GFR falls as it rises.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from nephron.arrays import Floats, Mask
from nephron_ann_gfr.estimator import sigmoid

_POPULATION = 16
_GENERATIONS = 8
_TRIAL_STEPS = 8  # of back-propagation, by which a chromosome is judged
_FINAL_STEPS = 500
_MOST_SEARCHED = 12_000  # patients on whom the size and the starting weights are chosen
_MUTATION_RATE = 0.15
_DECAY = 0.05  # a weight costs this share of one patient's squared error


@dataclass(frozen=True)
class Data:
    inputs: Floats  # one row for each variable, scaled, and a last row of ones
    target: Floats

    def of(self, rows: Mask) -> "Data":
        return Data(self.inputs[:, rows], self.target[rows])


@dataclass(frozen=True)
class Layers:
    """A network's shape, which says how to read a chromosome."""

    units: int
    variables: int
    creatinine: int  # its position among the variables

    def unpack(self, chromosome: Floats) -> tuple[Floats, Floats, float]:
        hidden = chromosome[: -self.units - 1].reshape(self.units, self.variables + 1)
        return hidden, chromosome[-self.units - 1 : -1], float(chromosome[-1])

    def bounds(self) -> optimize.Bounds:
        size = self.units * (self.variables + 2) + 1
        low, high = np.full(size, -np.inf), np.full(size, np.inf)
        self.unpack(high)[0][:, self.creatinine] = 0
        self.unpack(low)[1][:] = 0
        return optimize.Bounds(low, high)

    def error(self, chromosome: Floats, data: Data) -> float:
        hidden, output, bias = self.unpack(chromosome)
        return float(np.mean((output @ sigmoid(hidden @ data.inputs) + bias - data.target) ** 2))

    def loss_and_gradient(self, chromosome: Floats, data: Data) -> tuple[float, Floats]:
        hidden, output, bias = self.unpack(chromosome)
        active = sigmoid(hidden @ data.inputs)
        error = output @ active + bias - data.target
        into_hidden = (output[:, None] * active * (1 - active) * error) @ data.inputs.T
        gradient = np.concatenate([into_hidden.ravel(), active @ error, [error.sum()]])
        loss = error @ error + _DECAY * chromosome @ chromosome
        return float(loss) / len(error), 2 * (gradient + _DECAY * chromosome) / len(error)

    def descend(self, start: Floats, data: Data, steps: int) -> Floats:
        found = optimize.minimize(
            self.loss_and_gradient,
            start,
            args=(data,),
            jac=True,
            method="L-BFGS-B",
            bounds=self.bounds(),
            options={"maxiter": steps},
        )
        return np.asarray(found.x)


def evolve(
    layers: Layers, development: Data, validation: Data, draws: np.random.Generator
) -> Floats:
    """The starting weights that do best in the internal validation set."""
    bounds = layers.bounds()

    def allowed(genes: Floats) -> Floats:
        return np.where((genes < bounds.lb) | (genes > bounds.ub), -genes, genes)

    def errors_of(chromosomes: Floats) -> Floats:
        trials = (layers.descend(start, development, _TRIAL_STEPS) for start in chromosomes)
        return np.array([layers.error(trial, validation) for trial in trials])

    population = allowed(draws.normal(size=(_POPULATION, len(bounds.lb))))
    errors = errors_of(population)
    for _ in range(_GENERATIONS):
        fittest = np.argsort(errors, kind="stable")[: _POPULATION // 2]
        parents = population[fittest]
        mothers, fathers = parents[draws.integers(len(parents), size=(2, len(parents)))]
        children = np.where(draws.random(parents.shape) < 0.5, mothers, fathers)
        steps = 0.5 * draws.normal(size=parents.shape)
        children = allowed(children + steps * (draws.random(parents.shape) < _MUTATION_RATE))
        population = np.concatenate([parents, children])
        errors = np.concatenate([errors[fittest], errors_of(children)])
    return np.asarray(population[errors.argmin()])


def fit_network(
    sizes: list[Layers], everyone: Data, draws: np.random.Generator
) -> tuple[Layers, Floats]:
    """Chooses the size on a third of the patients, as the paper does, and ends on all of them."""
    place = draws.permutation(len(everyone.target))
    searched = min(len(place), _MOST_SEARCHED)
    aside = place < searched // 3
    development, validation = everyone.of((place < searched) & ~aside), everyone.of(aside)
    fits = []
    for layers in sizes:
        start = evolve(layers, development, validation, draws)
        fits.append((layers, layers.descend(start, development, _FINAL_STEPS)))
    layers, chromosome = min(fits, key=lambda fit: fit[0].error(fit[1], validation))
    return layers, layers.descend(chromosome, everyone, _FINAL_STEPS)
