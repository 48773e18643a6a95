"""Commands that start services."""

import webbrowser

import click

from nephron_cli.commands.arguments import load_settings, server

_port = click.option(
    "--port", type=int, help="The gRPC port; 0 takes a free one.  [default: 50051]"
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

    run = launch.run_services if services else launch.run_embedded
    run(load_settings(port=port), _announce)


@click.group()
def serve() -> None:
    """Run one service, as a container does."""


@serve.command()
@_port
def gateway(port: int | None) -> None:
    """The gRPC gateway."""
    settings = load_settings(port=port)
    from nephron_gateway.server import serve

    serve(settings, _announce)


@serve.command()
@click.argument("plugin")
@click.option("--port", type=click.IntRange(0, 65535), default=3000, show_default=True)
def estimator(plugin: str, port: int) -> None:
    """The BentoML service of one plugin, such as `equations`."""
    settings = load_settings()
    from nephron_estimator.server import serve

    serve(settings, plugin, port, _announce)


@serve.command()
@click.option("--port", type=click.IntRange(0, 65535), default=50052, show_default=True)
@click.option("--scheduler", metavar="ADDRESS", help="Run simulations on this Dask cluster.")
def simulation(port: int, scheduler: str | None) -> None:
    """The simulation service."""
    settings = load_settings(scheduler=scheduler)
    from nephron_simulation.server import serve

    serve(settings, port, _announce)


@serve.command()
@click.option("--port", type=click.IntRange(0, 65535), default=2575, show_default=True)
@click.option("--config", type=click.Path(dir_okay=False), help="[default: labfeed_file]")
@server
def labfeed(port: int, config: str | None, server: str | None) -> None:
    """The HL7 v2 listener, which scores lab results through the gateway."""
    settings = load_settings(labfeed_file=config, server=server)
    from nephron_labfeed.server import serve

    serve(settings, port, _announce)


@serve.command()
@click.option("--port", type=click.IntRange(0, 65535), default=5000, show_default=True)
@click.option("--read-only", is_flag=True, help="Refuse every change, whoever asks.")
@click.option("--beside-commands", is_flag=True, hidden=True)
def registry(port: int, read_only: bool, beside_commands: bool) -> None:
    """The MLflow server, on the database that tracking_uri names."""
    settings = load_settings()
    from nephron_mlflow.server import serve

    serve(settings, port, _announce, read_only=read_only, beside_commands=beside_commands)


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=5000, show_default=True)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--writable", is_flag=True, help="Allow changes, after logging in.")
def ui(port: int, no_browser: bool, writable: bool) -> None:
    """Open MLflow's pages on the registry: versions, evidence, reports and history."""
    from pydantic import SecretStr

    from nephron.runtime.secrets import secret_in
    from nephron_cli.launcher.launch import run_ui
    from nephron_registry.storage.store import PASSWORD_FILE, USER, Store

    settings = load_settings()
    if Store(settings).on_server:
        click.echo("that server's own accounts decide who may make changes")
    elif writable and not settings.tracking_password:
        path = settings.state(PASSWORD_FILE)
        settings = settings.model_copy(update={"tracking_password": SecretStr(secret_in(path))})
        click.echo(f"log in as {settings.tracking_user or USER}, with the password in {path}")

    def show(url: str) -> None:
        _announce(f"{url}/#/models")
        if not no_browser:
            webbrowser.open(f"{url}/#/models")

    run_ui(settings, port, not writable, show)
