"""Simulated cohorts: populations, drawing from them, and running a simulator on the draws."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nephron.contract.plugin import Simulator

if TYPE_CHECKING:
    import polars as pl

    from nephron.simulation.cohorts import Overrides

__all__ = ["simulate"]


def simulate(
    simulator: str | Simulator,
    patients: Any,
    seed: int | None = None,
    population: "Overrides" = None,
    options: Mapping[str, Any] | None = None,
) -> "pl.DataFrame":
    """Simulates patients in this process, and returns a table of their inputs and results.

    `simulator` is an installed simulator's name, or a Simulator. `patients` is how many to draw
    with `seed`, or a table of them. `population`, a TOML file or what one would hold, overrides the
    default input by input. `options` apply to every patient. Raises NotFoundError for an unknown
    simulator, and InvalidRequestError for an impossible size, seed or population.
    """
    from nephron.simulation.cohorts import Simulation  # the service itself needs no polars
    from nephron.simulation.local import LocalSimulations
    from nephron.simulation.simulators import LoadedSimulator

    if isinstance(simulator, str):
        name, where = simulator, LocalSimulations()
    else:
        name = simulator.population.stem
        where = LocalSimulations(uninstalled=LoadedSimulator(name, simulator))
    cohort: pl.DataFrame = Simulation(where, name, options or {}).frame(patients, seed, population)
    return cohort
