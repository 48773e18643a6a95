"""Commands that start services."""

import webbrowser
from functools import partial

import click

from nephron_cli.commands.arguments import load_settings, server

_port = click.option(
    "--port", type=int, help="The gRPC port; 0 takes a free one.  [default: 50051]"
)
_own_port = partial(
    click.option, "--port", type=click.IntRange(0, 65535), show_default=True, help="The TCP port."
)


def _announce(address: str) -> None:
    click.echo(f"ready on {address}")


@click.command()
def demo() -> None:
    """Start everything, score invented patients over gRPC, and stop."""
    from nephron_cli.launcher.demo import run_demo

    run_demo()


@click.command()
@click.option("--services", is_flag=True, help="Run MLflow and each plugin as its own process.")
@_port
def up(services: bool, port: int | None) -> None:
    """Serve every model over gRPC until stopped."""
    from nephron_cli.launcher import launch

    if services:
        with launch.services(load_settings(port=port)) as (processes, address):
            _announce(address)
            processes.revive()
    else:
        launch.run_embedded(load_settings(port=port), _announce)


@click.group()
def serve() -> None:
    """Run a single service in the foreground, as each container does."""


@serve.command()
@_port
def gateway(port: int | None) -> None:
    """Run the gRPC gateway, which clients call."""
    settings = load_settings(port=port)
    from nephron_gateway.server import serve

    serve(settings, _announce)


@serve.command()
@click.argument("plugin")
@_own_port(default=3000)
def estimator(plugin: str, port: int) -> None:
    """Run the BentoML service that scores one plugin's models, such as `equations`."""
    settings = load_settings()
    from nephron_estimator.server import serve

    serve(settings, plugin, port, _announce)


@serve.command()
@_own_port(default=50052)
@click.option("--scheduler", metavar="ADDRESS", help="Run simulations on this Dask cluster.")
def simulation(port: int, scheduler: str | None) -> None:
    """Run the service that simulates cohorts for the gateway."""
    settings = load_settings(scheduler=scheduler)
    from nephron_simulation.server import serve

    serve(settings, port, _announce)


@serve.command()
@_own_port(default=2575)
@click.option("--config", type=click.Path(dir_okay=False), help="The listener's TOML file.")
@server
def labfeed(port: int, config: str | None, server: str | None) -> None:
    """Run the HL7 v2 listener, which scores lab results through the gateway."""
    settings = load_settings(labfeed_file=config, server=server)
    from nephron_labfeed.server import serve

    serve(settings, port, _announce)


@serve.command()
@_own_port(default=5000)
@click.option("--read-only", is_flag=True, help="Refuse every change, whoever asks.")
@click.option("--beside-commands", is_flag=True, hidden=True)
def registry(port: int, read_only: bool, beside_commands: bool) -> None:
    """Run the registry's MLflow server, on the database that the setting tracking_uri names."""
    settings = load_settings()
    from nephron_mlflow.server import serve

    serve(settings, port, _announce, read_only=read_only, beside_commands=beside_commands)


@click.command()
@_own_port(default=5000)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--writable", is_flag=True, help="Allow changes, after logging in.")
def ui(port: int, no_browser: bool, writable: bool) -> None:
    """Open MLflow's pages on the registry: versions, evidence, reports and history."""
    from nephron_cli.launcher.launch import run_ui

    def show(url: str) -> None:
        _announce(f"{url}/#/models")
        if not no_browser:
            webbrowser.open(f"{url}/#/models")

    run_ui(load_settings(), port, writable, show)
