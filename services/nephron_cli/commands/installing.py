"""Commands that install optional programs."""

from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

import click


@click.command("install-stan")
def install_stan() -> None:
    """Install CmdStan from conda-forge (1 GB), and compile the plugins' Stan programs."""
    from nephron.runtime import stan

    click.echo(f"CmdStan is in {stan.install()}")
    # Now, as a first request's deadline would pass while its program compiled.
    for plugin in entry_points(group="nephron.plugins"):
        found = find_spec(plugin.module)
        for folder in (found and found.submodule_search_locations) or ():
            for program in sorted(Path(folder).glob("*.stan")):
                click.echo(f"{program.name} of plugin {plugin.name} is {stan.compiled(program)}")
