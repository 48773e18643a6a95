"""The `nephron` command."""

import atexit
import gc
import pkgutil
import sys
from importlib import import_module
from typing import Any

import click

from nephron_cli import commands


class _Commands(click.Group):
    """Gives any failure exit status 2, as 1 means that some patients were refused."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, SystemExit):
            raise
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:
            sys.exit(141)
        except BaseException as error:  # a panic in polars is no Exception
            import logging

            from nephron.errors import NephronError

            if isinstance(error, NephronError | OSError):
                click.echo(f"nephron: {error}", err=True)
            else:
                logging.exception("nephron failed unexpectedly")
            sys.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nephron")
def main() -> None:
    """A registry and serving platform for kidney models."""
    gc.set_threshold(20_000)  # or short commands keep searching fresh imports for garbage
    atexit.register(gc.freeze)  # or they would do so again as they end


def _commands_of(module: str) -> set[click.Command]:
    """A module's top-level commands. Each imports what it needs only when it runs."""
    members = vars(import_module(f"{commands.__name__}.{module}")).values()
    found = {member for member in members if isinstance(member, click.Command)}
    for command in found:  # or click cuts the summary short in its list of commands
        command.short_help = (command.help or "").partition("\n\n")[0]
    return found.difference(*(g.commands.values() for g in found if isinstance(g, click.Group)))


for module in pkgutil.iter_modules(commands.__path__):
    for command in _commands_of(module.name):
        main.add_command(command)
