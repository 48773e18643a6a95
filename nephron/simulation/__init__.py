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
    """As `Client.simulate`, in this process. `simulator` need not be installed."""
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
