"""Commands that account for the HL7 listener's messages, whether or not it is running."""

import json
import sys

import click

from nephron_cli.commands.arguments import load_settings


@click.group()
def labfeed() -> None:
    """See what has become of HL7 messages and their results."""


@labfeed.command()
@click.option("--format", "form", type=click.Choice(["table", "json"]), default="table")
def status(form: str) -> None:
    """Count every message and result. Exit status 1 if a result stands rejected."""
    from nephron_cli.display import console, grid
    from nephron_labfeed import accounts
    from nephron_labfeed.store import visited_store

    with visited_store(load_settings()) as store:
        counts, waits = accounts.counts(store), accounts.longest_waits(store)
    if form == "json":
        totals = {k: {s: sum(r.values()) for s, r in by.items()} for k, by in counts.items()}
        click.echo(json.dumps(totals | {"reasons": counts, "wait_seconds": waits}))
    else:
        rows = [
            (kind, state, sum(why.values()), ", ".join(f"{r} {n}" for r, n in why.items() if r))
            for kind, states in counts.items()
            for state, why in states.items()
        ]
        console().print(grid(("of", "state", "count", "reasons"), rows))
        for kind, seconds in waits.items():
            if seconds:
                console().print(f"{kind} have waited for up to {seconds:,.0f} s")
    sys.exit(bool(counts["results"]["rejected"]))


@labfeed.command()
@click.argument("control_id", metavar="[MSH-10]", required=False)
@click.option("--state", help="Of the message or its result, such as refused or rejected.")
def trace(control_id: str | None, state: str | None) -> None:
    """Print a line of JSON for each message and result. Exit status 1 if there is none."""
    from nephron_labfeed import accounts
    from nephron_labfeed.store import visited_store

    with visited_store(load_settings()) as store:
        rows = accounts.trace(store, control_id, state)
    for row in rows:
        click.echo(json.dumps(dict(row)))
    sys.exit(not rows)


@labfeed.command()
@click.argument("control_id", metavar="[MSH-10]", required=False)
def retry(control_id: str | None) -> None:
    """Try one failed message or rejected result again, or all of them."""
    from nephron_labfeed import inbox, outbox
    from nephron_labfeed.store import visited_store

    with visited_store(load_settings()) as store:
        count = inbox.retry(store, control_id) + outbox.retry(store, control_id)
    click.echo(f"messages and results that wait again: {count}")
    sys.exit(bool(control_id) and not count)


@labfeed.command()
@click.argument("control_id", metavar="MSH-10")
def discard(control_id: str) -> None:
    """Give up a rejected result, and erase its content."""
    from nephron_labfeed import outbox
    from nephron_labfeed.store import visited_store

    with visited_store(load_settings()) as store:
        count = outbox.discard(store, control_id)
    click.echo(f"rejected results that were discarded: {count}")
    sys.exit(not count)
