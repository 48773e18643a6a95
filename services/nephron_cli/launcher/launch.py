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
from functools import cache
from typing import Any

import click
from pydantic import SecretStr

from nephron.contract.plugin import installed_plugins
from nephron.runtime.secrets import secret_in
from nephron.runtime.settings import Settings
from nephron_cli.launcher.processes import (
    BENTOML_PROBE,
    GRPC_PROBE,
    MLFLOW_PROBE,
    REDIS_PROBE,
    Child,
    Processes,
)
from nephron_cli.launcher.running import announced
from nephron_serving.ports import free_port

_LOOPBACK = "127.0.0.1"  # for all but the gateway, wherever that listens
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
    with _launcher(settings) as launcher:
        redis_url = launcher.start_redis()
        from nephron_gateway.server import serve

        launcher.processes.wait_until_listening()
        threading.Thread(target=launcher.processes.revive, daemon=True).start()
        port = free_port(settings.host, settings.port)
        placed = {"port": port, "redis_url": redis_url}
        with announced(settings, placed):
            own = settings.model_copy(update=placed | launcher.gateway_access)
            serve(own, on_ready, launcher.simulation_on_demand())


def run_ui(settings: Settings, port: int, writable: bool, on_ready: Callable[[str], None]) -> None:
    if settings.tracking_uri.startswith("http"):
        click.echo("that server's own accounts decide who may make changes")
        on_ready(settings.tracking_uri)
        return
    with _launcher(settings) as launcher:
        on_ready(launcher.start_mlflow(port, not writable, login=writable)["tracking_uri"])
        launcher.processes.revive()


@contextmanager
def services(settings: Settings) -> Iterator[tuple[Processes, str]]:
    """Starts each service that the settings do not place elsewhere. Yields once all answer."""
    port = free_port(settings.host, settings.port)
    with _launcher(settings) as launcher:
        placed = {"redis_url": launcher.start_redis(), **launcher.start_mlflow()}
        estimators = settings.replicas
        for plugin in sorted(installed_plugins().keys() - estimators):
            name, own = f"the service of plugin {plugin}", placed | launcher.backend
            child = launcher.serve(name, ["estimator", plugin], own, BENTOML_PROBE)
            estimators[plugin] = [f"http://{_LOOPBACK}:{child.port}"]
            click.echo(f"BentoML service of plugin {plugin} on {estimators[plugin][0]}")
        if not (simulation := settings.simulation):
            simulation = f"{_LOOPBACK}:{launcher.start_simulation().port}"
            click.echo(f"Simulation service on {simulation}")
        placed |= {"port": port, "simulation": simulation, "estimators": estimators}
        own = placed | launcher.gateway_access | {"host": settings.host}
        probe = b"" if settings.tls_cert else GRPC_PROBE  # it would log each as a failed handshake
        gateway = launcher.serve("the gateway", ["gateway"], own, probe, port)
        launcher.processes.wait_until_ready(gateway)
        launcher.processes.wait_until_listening()
        with announced(settings, placed):
            yield launcher.processes, settings.address(port)


@contextmanager
def _launcher(settings: Settings) -> Iterator["_Launcher"]:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    with Processes(_LOOPBACK, settings.drain_seconds + 2) as processes:
        yield _Launcher(settings, processes)


class _Launcher:
    """Starts each kind of service. Settings go in variables, as anyone can read arguments."""

    def __init__(self, settings: Settings, processes: Processes) -> None:
        self.processes, self._settings = processes, settings
        self._is_protected = bool(settings.clients_file or settings.client_ca)
        secret = settings.service_secret
        if self._is_protected and not secret:  # or the services would be ways around the gateway
            secret = SecretStr(secrets.token_hex(32))
        self.backend = {"host": _LOOPBACK, "backend_tls": False, "service_secret": secret}
        self.gateway_access: dict[str, Any] = {"service_secret": secret}
        if not settings.simulation:
            self.gateway_access["backend_tls"] = False

    def serve(
        self, name: str, arguments: list[str], own: dict[str, Any], probe: bytes, port: int = 0
    ) -> Child:
        port = port or free_port(_LOOPBACK)
        given = {"home": self._settings.home, **own}
        env = {f"NEPHRON_{k.upper()}": _text(v) for k, v in given.items() if v is not None}
        env["no_proxy"] = f"{_LOOPBACK},{os.getenv('no_proxy', os.getenv('NO_PROXY', ''))}"
        command = [*_NEPHRON, "serve", *arguments, "--port", str(port)]
        return self.processes.start(name, port, command, env, probe=probe, host=str(own["host"]))

    def start_redis(self) -> str:
        settings = self._settings
        if settings.redis_url or not settings.cache_seconds:
            return settings.redis_url
        # `make` links it beside the interpreter, whose folder need not be on the PATH.
        path = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])  # noqa: PTH120
        if not (program := shutil.which("redis-server", path=path)):
            cause = "redis-server is not on the PATH and redis_url is not set"
            click.echo(f"Redis: running uncached, as {cause}")
            return ""
        port, password = free_port(_LOOPBACK), secrets.token_hex(32)
        folder = json.dumps(str(settings.state("")), ensure_ascii=False)
        config = _REDIS_CONFIG.format(host=_LOOPBACK, port=port, password=password, folder=folder)
        self.processes.start("Redis", port, [program, "-"], config=config, probe=REDIS_PROBE)
        click.echo(f"Redis on {_LOOPBACK}:{port}")
        return f"redis://:{password}@{_LOOPBACK}:{port}"

    def start_mlflow(
        self, port: int = 0, read_only: bool = False, login: bool = False
    ) -> dict[str, Any]:
        """Starts MLflow, and returns the settings that reach it. `login` asks for a password."""
        settings = self._settings
        if settings.tracking_uri.startswith("http"):
            return {"tracking_uri": settings.tracking_uri}
        account, advice = {"tracking_password": settings.tracking_password}, ""
        if (login or self._is_protected) and not settings.tracking_password:
            path, user = settings.state("tracking_password"), settings.tracking_user or "admin"
            account["tracking_password"] = SecretStr(secret_in(path))
            advice = f" (log in as {user}, with the password in {path})"
        own, port = self.backend | account, free_port(_LOOPBACK, port)
        command = ["registry", "--beside-commands", *(["--read-only"] if read_only else [])]
        self.processes.wait_until_ready(self.serve("MLflow", command, own, MLFLOW_PROBE, port))
        click.echo(f"MLflow on http://{_LOOPBACK}:{port}{advice}")
        return {"tracking_uri": f"http://{_LOOPBACK}:{port}", **account}

    def start_simulation(self) -> Child:
        return self.serve("the simulation service", ["simulation"], self.backend, GRPC_PROBE)

    def simulation_on_demand(self) -> Callable[[], str]:
        """A function that gives the simulation service's address, starting it at first use."""
        start, lock = cache(self.start_simulation), threading.Lock()

        def locate() -> str:
            with lock:
                self.processes.ensure_running(child := start())
                self.processes.wait_until_listening(child)
            return f"{_LOOPBACK}:{child.port}"

        return locate


def _text(value: Any) -> str:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return json.dumps(value) if isinstance(value, dict) else str(value)
