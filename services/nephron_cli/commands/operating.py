"""Commands for whoever keeps Nephron running."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nephron_cli.commands import arguments

if TYPE_CHECKING:
    from nephron_registry.storage.backup import Contents


@click.command()
@arguments.server
def status(server: str | None) -> None:
    """Show each service's health and the live versions. Exits with 1 if any has a fault."""
    settings = arguments.load_settings(server=server)
    from nephron_cli.launcher.status import show_status

    sys.exit(0 if show_status(settings) else 1)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(file: Path) -> None:
    """Write the registry to a new zip file. Services may keep running."""
    arguments.check_output(file, None)
    settings = arguments.load_settings()
    from nephron_registry.storage.backup import back_up
    from nephron_registry.storage.store import Store

    _report(back_up(Store(settings), file), f"are in {file}", bool(settings.site_secret))


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Back up the present registry, then replace it.")
def restore(file: Path, replace: bool) -> None:
    """Rebuild the registry from a backup, in the home folder or wherever tracking_uri says."""
    settings = arguments.load_settings()
    from nephron_registry.storage.restoring import restore
    from nephron_registry.storage.store import Store

    store = Store(settings)
    contents = restore(store, file, replace, lambda old: click.echo(f"what was there is in {old}"))
    if contents.has_secret and settings.site_secret:
        click.echo(f"set site_secret to the backup's own, now in {settings.state('site_secret')}")
    _report(contents, f"are restored to {store.shown}", False)


def _report(contents: "Contents", outcome: str, lacks_secret: bool) -> None:
    click.echo(f"{contents.versions} versions of {contents.models} models {outcome}")
    for change in contents.changes:
        click.echo(change)
    if lacks_secret:
        click.echo("site_secret is a setting, so it is not in the backup; keep it too")
    if contents.damaged:
        click.echo(f"nephron: lost or corrupt: {', '.join(contents.damaged)}", err=True)
        sys.exit(1)
