"""A deployment to break: Redis, MLflow, two replicas of one BentoML service, and a gateway."""

import signal
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import psutil

from nephron_cli.launcher.processes import BENTOML_PROBE, MLFLOW_PROBE, REDIS_PROBE, Processes
from nephron_serving.ports import free_port
from tests.support import BIN, Running, environment, open_registry, set_champion, toy

HOST = "127.0.0.1"


class Site(ExitStack):
    """Plugin `equations` is remote, and `toy` runs in the gateway. Nothing is revived unasked."""

    def __init__(self, home, silences=5):
        super().__init__()
        self.home, self._silences = home, silences

    def __enter__(self):
        with ExitStack() as started:
            self.processes = started.enter_context(Processes(HOST, 1, self._silences))
            self.registry = open_registry(self.home)
            set_champion(self.registry, "toy", toy(2))
            command = [BIN / "redis-server", "--bind", HOST, "--save", "", "--dir", self.home]
            self.redis = self._start("Redis", command, REDIS_PROBE)
            serve = [BIN / "nephron", "serve"]
            self.mlflow = self._start("MLflow", [*serve, "registry"], MLFLOW_PROBE)
            self.processes.wait_until_listening()
            uri = f"http://{HOST}:{self.mlflow.port}"
            command = [*serve, "estimator", "equations"]
            self.replicas = [
                self._start(f"replica {n}", command, BENTOML_PROBE, tracking_uri=uri) for n in "12"
            ]
            self.settings = {
                "tracking_uri": uri,
                "redis_url": f"redis://{HOST}:{self.redis.port}",
                "estimators__equations": ",".join(f"http://{HOST}:{r.port}" for r in self.replicas),
                "poll_seconds": 1,
            }
            self.gateway = started.enter_context(self.another_gateway())
            self.processes.wait_until_listening()
            self.push(started.pop_all())
        return self

    def mend(self):
        """Starts again what was killed, and then a gateway that has seen no fault."""
        children = (self.redis, self.mlflow, *self.replicas)
        if any(child.process.poll() is not None for child in children):
            self.gateway.__exit__()
            for child in children:
                self.processes.ensure_running(child)
                self.processes.wait_until_listening(child)
            self.gateway = self.enter_context(self.another_gateway())

    def another_gateway(self):
        return Running(self.home, "serve", "gateway", "--port", 0, **self.settings)

    def _start(self, name, command, probe, **settings):
        port, env = free_port(HOST), environment(self.home, poll_seconds=1, **settings)
        return self.processes.start(name, port, [*command, "--port", str(port)], env, probe=probe)


@contextmanager
def frozen(child):
    child.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        child.process.send_signal(signal.SIGCONT)


def set_corrupt_champion(registry, name, version):
    """Makes a champion whose file was damaged before any service could copy it."""
    put = registry.store.put

    def damaging(run, folder, path):
        file = Path(folder, "artifacts", "version.json")
        file.write_text(file.read_text().replace('"scale": ', '"scale": 1'))
        put(run, folder, path)

    # As from another machine, so that no intact copy lies in the services' home.
    with patch.object(registry.store, "put", damaging), patch.object(registry.store, "keep_copy"):
        set_champion(registry, name, version)


def kill(child):
    child.process.kill()
    child.process.wait()


@contextmanager
def disk_full(pid):
    """For that process, no file can grow."""
    process = psutil.Process(pid)
    before = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, before)
