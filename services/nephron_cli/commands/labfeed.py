"""Commands that account for the HL7 listener's messages, whether or not it is running."""

import json
import sys

import click

from nephron_cli.commands.arguments import load_settings


@click.group()
def labfeed() -> None:
    """Inspect, retry or discard the HL7 listener's messages and results."""


@labfeed.command()
@click.option("--format", "form", type=click.Choice(["table", "json"]), default="table")
def status(form: str) -> None:
    """Count every message and result. Exit status 1 if something needs an operator."""
    from nephron_cli.output.display import console, grid
    from nephron_labfeed import store_status
    from nephron_labfeed.store import visited_store

    with visited_store(load_settings()) as store:
        counts, waits = store_status.counts(store), store_status.longest_waits(store)
        kept, unusable = store_status.kept(store), store_status.unusable_models(store)
    if form == "json":
        totals = {k: {s: sum(r.values()) for s, r in by.items()} for k, by in counts.items()}
        rest = {"reasons": counts, "wait_seconds": waits, "kept": kept, "unusable_models": unusable}
        click.echo(json.dumps(totals | rest))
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
        for reason, count in kept.items():
            click.echo(f"messages kept for {reason}: {count}")
        if unusable:
            console().print(grid(["cannot be used"], [[own["problem"]] for own in unusable]))
    sys.exit(bool(counts["results"]["rejected"] or kept or unusable))


@labfeed.command()
@click.argument("control_id", metavar="[MSH-10]", required=False)
@click.option("--state", help="Only those in this state, such as refused, kept or rejected.")
def trace(control_id: str | None, state: str | None) -> None:
    """Print a line of JSON for each message and result. Exit status 1 if there is none."""
    from nephron_labfeed import store_status
    from nephron_labfeed.store import visited_store

    with visited_store(load_settings()) as store:
        rows = store_status.trace(store, control_id, state)
    for row in rows:
        click.echo(json.dumps(dict(row)))
    sys.exit(not rows)


@labfeed.command()
@click.argument("control_id", metavar="[MSH-10]", required=False)
def retry(control_id: str | None) -> None:
    """Try one kept message or undelivered result again now, or all of them."""
    from nephron_labfeed import inbox, outbox
    from nephron_labfeed.store import visited_store

    with visited_store(load_settings()) as store:
        held = 0 if control_id else inbox.held(store)
        count = inbox.retry(store, control_id) + outbox.retry(store, control_id)
    click.echo(f"messages and results that wait again: {count}")
    if held:
        click.echo(f"other messages, to be scored if the site map now has their codes: {held}")
    sys.exit(bool(control_id) and not count)


@labfeed.command()
@click.argument("control_id", metavar="[MSH-10]", required=False)
@click.option("--kept", metavar="REASON", help="Every message that is kept for this reason.")
def discard(control_id: str | None, kept: str | None) -> None:
    """Erase a result that the destination rejected, or a message kept for an operator."""
    from nephron_labfeed import inbox, outbox
    from nephron_labfeed.store import visited_store

    if bool(control_id) == bool(kept):
        raise click.UsageError("give either an MSH-10 or --kept")
    with visited_store(load_settings()) as store:
        count = inbox.discard(store, control_id, kept)
        count += outbox.discard(store, control_id) if control_id else 0
    click.echo(f"messages and results that were discarded: {count}")
    sys.exit(not count)
