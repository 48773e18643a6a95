"""`nephron up`: everything on one machine, in one process or as separate services."""

import json
import os
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial

import click

from nephron import Client
from nephron.plugin import installed_plugins
from nephron.ports import free_port
from nephron.settings import Settings
from nephron_cli.processes import Child, Processes

_NEPHRON = [sys.executable, "-P", "-m", "nephron_cli"]
_REDIS_CONFIG = """
bind {host}
port {port}
requirepass {password}
dir {folder}
save ""
appendonly no
maxmemory 256mb
maxmemory-policy allkeys-lru
"""


def run_embedded(settings: Settings, on_ready: Callable[[str], None]) -> None:
    with _processes(settings) as processes:
        redis_url = _start_redis(processes, settings)
        from nephron_gateway.server import serve

        processes.wait_until_listening()
        settings = settings.model_copy(update={"redis_url": redis_url})
        serve(settings, on_ready, _simulation_on_demand(processes, settings))


def run_services(settings: Settings, on_ready: Callable[[str], None]) -> None:
    with services(settings) as (processes, address):
        on_ready(address)
        processes.revive_forever()


def run_ui(settings: Settings, port: int, on_ready: Callable[[str], None]) -> None:
    with _processes(settings) as processes:
        url = _start_mlflow(processes, settings, port)
        processes.wait_until_listening()
        on_ready(url)
        if url != settings.tracking_uri:
            processes.revive_forever()


@contextmanager
def services(settings: Settings) -> Iterator[tuple[Processes, str]]:
    """Starts each service that the settings do not place elsewhere. Yields once all answer."""
    port = free_port(settings.host, settings.port)
    with _processes(settings) as processes:
        loopback = f"{settings.host},{os.environ.get('no_proxy', os.environ.get('NO_PROXY', ''))}"
        env = {"NEPHRON_HOME": str(settings.home), "no_proxy": loopback}
        env["NEPHRON_REDIS_URL"] = _start_redis(processes, settings)
        env["NEPHRON_TRACKING_URI"] = _start_mlflow(processes, settings)
        processes.wait_until_listening()

        estimators = dict(settings.estimators)
        for plugin in sorted(installed_plugins().keys() - estimators):
            own = free_port(settings.host)
            command = [*_NEPHRON, "serve", "estimator", plugin, "--port", str(own)]
            processes.start(f"the service of plugin {plugin}", own, command, env)
            estimators[plugin] = f"http://{settings.address(own)}"
            click.echo(f"BentoML service of plugin {plugin} on {estimators[plugin]}")
        if not (simulation := settings.simulation):
            simulation = settings.address(_start_simulation(processes, settings).port)
            click.echo(f"Simulation service on {simulation}")
        env = env | {"NEPHRON_SIMULATION": simulation, "NEPHRON_ESTIMATORS": json.dumps(estimators)}
        processes.start(
            "the gateway", port, [*_NEPHRON, "serve", "gateway", "--port", str(port)], env
        )
        processes.wait_until_listening()
        with Client(settings.address(port)) as client:
            client.models()
        yield processes, settings.address(port)


@contextmanager
def _processes(settings: Settings) -> Iterator[Processes]:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    with Processes(settings.host) as processes:
        yield processes


def _start_redis(processes: Processes, settings: Settings) -> str:
    if settings.redis_url or not settings.cache_seconds:
        return settings.redis_url
    # `make` links it beside the interpreter, whose folder need not be on the PATH.
    path = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])  # noqa: PTH120
    if not (program := shutil.which("redis-server", path=path)):
        click.echo(
            "Redis: running uncached, as redis-server is not on the PATH and redis_url is not set"
        )
        return ""
    port, password = free_port(settings.host), secrets.token_hex(32)
    folder = json.dumps(str(settings.state("")), ensure_ascii=False)
    config = _REDIS_CONFIG.format(host=settings.host, port=port, password=password, folder=folder)
    processes.start("Redis", port, [program, "-"], config=config)
    click.echo(f"Redis on {settings.address(port)}")
    return f"redis://:{password}@{settings.address(port)}"


def _start_simulation(processes: Processes, settings: Settings) -> Child:
    port = free_port(settings.host)
    command = [*_NEPHRON, "serve", "simulation", "--port", str(port)]
    env = {"NEPHRON_HOME": str(settings.home)}
    return processes.start("the simulation service", port, command, env)


def _simulation_on_demand(processes: Processes, settings: Settings) -> Callable[[], str]:
    """A process of its own, as its threads would hold up the gateway's. Many sites never ask."""
    start, lock = cache(partial(_start_simulation, processes, settings)), threading.Lock()

    def locate() -> str:
        with lock:
            processes.ensure_running(child := start())
            processes.wait_until_listening(child)
        return settings.address(child.port)

    return locate


def _start_mlflow(processes: Processes, settings: Settings, port: int = 0) -> str:
    from nephron_registry import Registry

    registry = Registry(settings)
    if registry.store.on_server:
        return registry.store.uri
    registry.register_bundled()  # creates the database under a lock, which the server would not
    port = free_port(settings.host, port)
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers", "1"]
    command += ["--host", settings.host, "--port", str(port), "--no-serve-artifacts"]
    command += ["--default-artifact-root", settings.state("artifacts").as_uri()]
    command += ["--uvicorn-opts", "--log-level warning --no-access-log"]
    env = {
        "MLFLOW_BACKEND_STORE_URI": registry.store.uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # it would take gigabytes
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "PYTHONWARNINGS": "ignore",
    }
    processes.start("MLflow", port, command, env)
    url = f"http://{settings.address(port)}"
    click.echo(f"MLflow on {url}")
    return url
