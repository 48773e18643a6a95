"""Commands that install optional programs."""

import click


@click.command("install-stan")
def install_stan() -> None:
    """Install CmdStan and its compiler from conda-forge (1 GB), for models run with Stan."""
    from nephron import stan

    click.echo(f"CmdStan is in {stan.install()}")
