"""Commands that describe models and score with them."""

import sys
from pathlib import Path
from typing import Any

import click

from nephron_cli.commands import arguments


@click.command()
@arguments.server
def models(server: str | None) -> None:
    """List every version of every model."""
    from nephron.local_models import open_models
    from nephron_cli.output.display import show_models

    show_models(open_models(arguments.load_settings(server=server)).models())


@click.command()
@click.argument("model")
@arguments.server
def describe(model: str, server: str | None) -> None:
    """Show a model's inputs, outputs, evidence and limits."""
    from nephron.local_models import open_models
    from nephron_cli.output.display import show_model

    show_model(open_models(arguments.load_settings(server=server)).describe(model))


@click.command()
@click.argument("model")
@click.argument("given", nargs=-1, metavar="[FILE]... [NAME=VALUE]...")
@arguments.running
@click.option(
    "--map",
    "site_map",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="SITE.toml",
    help="What the local codes in HL7 v2 or FHIR input stand for.",
)
def score(server: str | None, scheduler: str | None, **rest: Any) -> None:
    """Score one patient, a table, a folder of Parquet, or files and folders of HL7 v2 or FHIR.

    \b
      nephron score ckd-epi-2021-cr age=60 sex=F creatinine="106 umol/L"
      nephron score kfre-4 clinic.csv region=other -o risks.csv
      nephron score ckd-epi-2021-cr results.hl7 --map site.toml --format fhir

    Exit status: 0 all scored, 1 some refused, 2 nothing could be done.
    """
    settings = arguments.load_placement(server, scheduler)
    from nephron.local_models import LocalModels, open_models
    from nephron_cli.score import run_score

    if not scheduler:  # patients go to a cluster only when the command itself says so
        sys.exit(run_score(open_models(settings), **rest))
    from nephron.runtime.cluster import Cluster

    with Cluster(scheduler) as cluster:
        sys.exit(run_score(LocalModels(settings, cluster), **rest))
