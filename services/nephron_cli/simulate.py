"""`nephron simulate`: from arguments to a written cohort and an exit status."""

from pathlib import Path
from typing import Any

import click

from nephron.engine.limits import check_cohort
from nephron.simulation.cohorts import Simulation, Simulations
from nephron.simulation.population import read_population
from nephron_cli.output.results import Output, Results
from nephron_cli.score import Given


def run_simulate(
    where: Simulations,
    simulator: str,
    patients: int | None,
    seed: int | None,
    population: Path | None,
    options: dict[str, str],
    output: dict[str, Any],
    **source: Any,
) -> int:
    given = Given(**source)
    if patients is None:
        if not given or seed is not None or population:
            raise click.UsageError("give --patients N and --seed S, or else a FILE of patients")
    elif given.paths or source["table"]:
        raise click.UsageError(
            "--patients takes no FILE, nor a table's options such as --unit; name a TOML file "
            "with --population, and put quotes around a NAME=VALUE that has a space"
        )
    else:
        check_cohort(patients, seed)
    entries = (read_population(population) if population else {}) | dict(given.layout.values)

    def run(chosen: dict[str, str]) -> Results:
        simulation = Simulation(where, simulator, chosen)
        if patients is None:
            return given.score(simulation.scorer)
        return Results(simulation.scorer.model, simulation.draw(patients, seed, entries), patients)

    sources = [population] if population else given.paths
    return Output(sources, **output).write(run, options)
