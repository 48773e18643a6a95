"""Commands that describe simulators and run them."""

import sys
from pathlib import Path
from typing import Any

import click

from nephron_cli.commands import arguments


@click.command()
@click.argument("simulator", required=False)
@click.option("--population", is_flag=True, help="Print its default population, as TOML.")
@arguments.server
def simulators(simulator: str | None, population: bool, server: str | None) -> None:
    """List the simulators, or show one's inputs, outputs and limits."""
    from nephron_cli.output.display import show_simulator, show_simulators
    from nephron_cli.simulator_source import open_simulations

    where = open_simulations(arguments.load_settings(server=server))
    if simulator and population:
        click.echo(where.describe_simulator(simulator).population, nl=False)
    elif simulator:
        show_simulator(where.describe_simulator(simulator))
    elif population:
        raise click.UsageError("name the simulator whose population you want")
    else:
        show_simulators(where.simulators())


@click.command()
@click.argument("simulator")
@click.argument("given", nargs=-1, metavar="[FILE] [NAME=VALUE]...")
@click.option("--patients", type=int, metavar="N", help="How many patients to draw.")
@click.option("--seed", type=int, metavar="S", help="The same seed gives the same patients.")
@click.option(
    "--population",
    type=click.Path(path_type=Path),
    metavar="FILE.toml",
    help="Overrides the default population, input by input.",
)
@arguments.running
def simulate(server: str | None, scheduler: str | None, **rest: Any) -> None:
    """Simulate a drawn cohort, or the patients in a file.

    \b
      nephron simulate b2m --patients 1000000 --seed 1 -o cohort.parquet
      nephron simulate b2m --patients 5 --seed 1 weight="70 kg" --plot week.png -o five.csv

    Exit status: 0 all simulated, 1 some refused, 2 nothing could be done.
    """
    settings = arguments.load_placement(server, scheduler)
    from nephron_cli.simulate import run_simulate
    from nephron_cli.simulator_source import open_simulations

    sys.exit(run_simulate(open_simulations(settings), **rest))
