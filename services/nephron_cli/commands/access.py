"""Commands for secrets, clients and the audit log."""

import json
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from nephron_cli.commands.arguments import load_settings


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--host", "hosts", multiple=True, metavar="NAME", help="A host name to certify.")
def secrets(folder: Path, hosts: tuple[str, ...]) -> None:
    """Write a site's secrets and trial certificates. No file is replaced."""
    from nephron.runtime.secrets import write_secrets

    before = set(folder.glob("*"))
    write_secrets(folder, hosts, load_settings().home)
    for path in sorted(folder.glob("*")):
        click.echo(f"{'kept ' if path in before else 'wrote'} {path}")


@click.group()
def clients() -> None:
    """Manage the gateway's clients and their tokens. Changes need no restart."""


_file = click.option(
    "--file", type=click.Path(dir_okay=False, path_type=Path), help="[default: clients_file]"
)


def _clients_file(given: Path | None) -> Path:
    if not (path := given or load_settings().clients_file):
        raise click.UsageError("set clients_file, as the gateway must too, or give --file")
    return path


@clients.command()
@click.argument("name")
@click.option("--model", "models", multiple=True, help="Allow this model; * is a wildcard.")
@click.option("--simulate", is_flag=True, help="Allow simulations.")
@click.option("--rate", type=float, help="Rate limit, in calls a second.")
@click.option("--certificate", metavar="NAME", help="Authenticate by this certificate name.")
@_file
def add(name: str, models: tuple[str, ...], file: Path | None, **entry: Any) -> None:
    """Add a client, and print its token. Only the token's hash is kept."""
    from nephron_gateway.admission.clients import add_client

    if not (models or entry["simulate"]):
        raise click.UsageError("give it a scope: --model NAME, --model '*' or --simulate")
    if token := add_client(_clients_file(file), name, models=list(models), **entry):
        click.echo(token)


@clients.command()
@click.argument("name")
@_file
def revoke(name: str, file: Path | None) -> None:
    """Revoke a client's access, and end its open streams."""
    from nephron_gateway.admission.clients import REREAD_SECONDS, revoke_client

    revoke_client(_clients_file(file), name)
    time.sleep(REREAD_SECONDS)  # so that it has taken effect when the command ends
    click.echo(f"revoked {name}")


@clients.command("list")
@_file
def list_clients(file: Path | None) -> None:
    """Show each client's scopes. This also checks the file."""
    from nephron_cli.output.display import console, grid
    from nephron_gateway.admission.clients import read_clients

    rows = [
        (
            name,
            "revoked" if grant.revoked else grant.credential[0],
            " ".join(grant.models),
            "yes" if grant.simulate else "no",
            f"{grant.rate:g}" if grant.rate else "any",
        )
        for name, grant in read_clients(_clients_file(file)).items()
    ]
    console().print(grid(("client", "credential", "models", "simulate", "calls/s"), rows))


def _moment(_: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    if text and option.name == "until" and len(text) <= len("YYYY-MM-DD"):
        text += "T23:59:59.999999"
    try:
        return datetime.fromisoformat(text) if text else None
    except ValueError:
        raise click.BadParameter("write it as 2027-01-31 or 2027-01-31T14:05") from None


@click.command()
@click.option("--since", callback=_moment, metavar="TIME", help="In UTC, unless it names a zone.")
@click.option("--until", callback=_moment, metavar="TIME", help="A date means the end of that day.")
@click.option("--client", metavar="NAME", help="Only this client's calls.")
@click.option("--model", metavar="NAME[@VERSION]", help="Only calls to this model.")
@click.option("--status", metavar="STATUS", help="Such as OK or UNAUTHENTICATED.")
@click.option("--request-id", metavar="ID", help="The caller's request_id, or an id from a log.")
@click.option(
    "--inputs", type=click.File("rb"), help="A request as JSON: finds calls with the same inputs."
)
def audit(since: datetime | None, until: datetime | None, **wanted: Any) -> None:
    """Search the audit log. Prints a line of JSON for each record; exit status 1 if none."""
    from nephron_gateway.admission.audit_search import search

    wanted["inputs"] = wanted["inputs"] and wanted["inputs"].read()
    status = 1
    for record in search(load_settings(), since, until, **wanted):
        print(json.dumps(record))  # click would flush each line
        status = 0
    sys.exit(status)
