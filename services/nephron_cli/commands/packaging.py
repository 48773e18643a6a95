"""Commands that package models for other platforms."""

import click

from nephron_cli.commands.arguments import load_settings


@click.group()
def bento() -> None:
    """Package a plugin's service for BentoML."""


@bento.command()
@click.argument("plugin")
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="MODEL",
    help="A version to include.  [default: the plugin's versions that have an alias]",
)
def build(plugin: str, models: tuple[str, ...]) -> None:
    """Build a BentoML package of a plugin's versions, which runs without the registry."""
    settings = load_settings()
    from nephron_estimator import bento
    from nephron_registry import Registry

    tag, labels = bento.build(Registry(settings), plugin, models)
    click.echo(f"{tag} holds {', '.join(labels)}", err=True)
    click.echo(tag)
