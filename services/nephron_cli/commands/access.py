"""Commands for secrets, clients and the audit log."""

from pathlib import Path

import click


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--host", "hosts", multiple=True, metavar="NAME", help="A name of the server.")
def secrets(folder: Path, hosts: tuple[str, ...]) -> None:
    """Write a site's secrets and trial certificates. No file is replaced."""
    from nephron.site_secrets import write_secrets

    before = set(folder.glob("*"))
    write_secrets(folder, hosts)
    for path in sorted(folder.glob("*")):
        click.echo(f"{'kept ' if path in before else 'wrote'} {path}")
