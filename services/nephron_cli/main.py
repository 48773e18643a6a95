"""The `nephron` command."""

import sys
from typing import Any

import click

from nephron_cli.commands import (
    developing,
    installing,
    plugins,
    promoting,
    scoring,
    serving,
    simulating,
)


class _Commands(click.Group):
    """Any failure is exit status 2, as 1 means that some patients were refused."""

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


for command in (
    *(serving.demo, serving.up, serving.serve, serving.ui),
    *(scoring.models, scoring.describe, scoring.score, simulating.simulators, simulating.simulate),
    *(developing.train, developing.register, developing.evaluate, developing.recalibrate),
    *(developing.compare, promoting.promote, promoting.rollback, promoting.history),
    *(promoting.shadow, plugins.plugin, installing.install_stan),
):
    main.add_command(command)
