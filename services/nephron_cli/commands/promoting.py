"""Commands that decide what is live. Only `promote` loads the statistics."""

from datetime import date, datetime, time
from functools import partial

import click

from nephron_cli.commands import arguments

_reason = partial(click.option, "--reason", default="", help="Why, for the model's history.")


@click.command()
@click.argument("reference", metavar="MODEL@VERSION")
@_reason()
@click.option(
    "--override", "overrides", multiple=True, metavar="NAME", help="Overrule this gate objection."
)
@click.option("--alias", default="champion", help="Set this alias instead, such as challenger.")
def promote(reference: str, reason: str, overrides: tuple[str, ...], alias: str) -> None:
    """Make a version the champion: the one used when a request names no version.

    It needs a --reason, and must pass the promotion gate. Services follow within seconds.
    """
    registry = arguments.open_registry()
    from nephron_registry import Catalog
    from nephron_registry.promotion import champions

    model = Catalog(registry, "command").routes_to(reference).resolve(reference)
    if alias == "champion":
        for overridden in champions.promote(registry, model, reason, overrides).overrides:
            click.echo(f"overridden, {overridden}")
    else:
        registry.set_alias(model.name, alias, model.number)
    is_title = alias in ("champion", "challenger")
    click.echo(f"{model.label} {'is the' if is_title else 'has the alias'} {alias}")


@click.command()
@click.argument("model")
@_reason(default="rolled back")
def rollback(model: str, reason: str) -> None:
    """Return a model to its previous champion."""
    registry = arguments.open_registry()
    from nephron_registry.promotion.champions import roll_back

    click.echo(f"{model}@{roll_back(registry, model, reason).version} is the champion")


@click.command()
@click.argument("model")
@_reason()
def retire(model: str, reason: str) -> None:
    """Take a model out of service, by leaving it with no champion. Needs a --reason.

    Its versions still answer by number. `nephron rollback` brings it back.
    """
    registry = arguments.open_registry()
    from nephron_registry.promotion import champions

    champions.retire(registry, model, reason)
    click.echo(f"{model} is retired, and has no champion")


@click.command()
@click.argument("model")
@click.option("--at", metavar="DATE", help="Show the champion at 2027-01-31, or 2027-01-31T14:00.")
def history(model: str, at: str | None) -> None:
    """Show who made each version the champion, when and why."""
    period = _period(at) if at else None
    events = arguments.open_registry().history(model)
    from nephron_cli.output.display import console, grid
    from nephron_registry.history import clocks_disagree, live_during

    rows = [
        (
            event.when.astimezone().isoformat(" ", "seconds"),
            event.who,
            event.action,
            f"{model}@{event.version}" if event.version else "none",
            "; overridden, ".join([event.reason, *event.overrides]),
        )
        for event in (live_during(events, *period) if period else events)
    ]
    headers = ("since", "who", "what", "champion", "why")
    console().print(grid(headers, rows) if rows else "no champion")
    if clocks_disagree(events):
        effect = "any version that may have been live is shown" if period else "times run backwards"
        console().print(f"A machine's clock was wrong, so {effect}.")


def _period(text: str) -> tuple[datetime, datetime]:
    try:
        if len(text) > len("2027-01-31"):
            return datetime.fromisoformat(text), datetime.fromisoformat(text)
        day = date.fromisoformat(text)
    except ValueError:
        raise click.UsageError("write the date as 2027-01-31, or 2027-01-31T14:00") from None
    return datetime.combine(day, time.min), datetime.combine(day, time.max)


@click.command()
@click.argument("model", required=False)
@arguments.server
@click.option("--stop", is_flag=True, help="Remove the model's challenger.")
def shadow(model: str | None, server: str | None, stop: bool) -> None:
    """Show how far each challenger's answers differ from its champion's, on live traffic."""
    if stop:
        if not model:
            raise click.UsageError("name the model")
        registry = arguments.open_registry()
        registry.history(model)  # which says so if there is no such model
        registry.set_alias(model, "challenger", None)
        return
    from nephron import Client
    from nephron_cli.output.display import console, grid

    settings = arguments.load_settings(server=server)
    with Client.from_settings(settings) as client:
        found = [s for s in client.shadows() if model in (None, s.champion.partition("@")[0])]
    for tally in found:
        share = tally.changed_category / (tally.compared or 1)
        facts = {
            "patients compared": f"{tally.compared:,}",
            "refused by the challenger alone": f"{tally.refused:,}",
            "would change category": f"{tally.changed_category:,} ({share:.1%})",
            f"mean difference in {tally.output}": f"{tally.mean_difference:+.3g}",
            "mean absolute difference": f"{tally.mean_absolute_difference:.3g}",
            "largest absolute difference": f"{tally.max_absolute_difference:.3g}",
        }
        console().print(f"{tally.challenger} against {tally.champion}", style="bold")
        console().print(grid(("", ""), list(facts.items())[: None if tally.compared else 2]))
    if not found:
        click.echo("no challenger; set one with `nephron promote MODEL@VERSION --alias challenger`")
