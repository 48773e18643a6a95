"""Real processes, and invented patients, for the tests."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc
import pytest

from nephron import Client, NotFoundError, Version
from nephron.contract.plugin import installed_plugins
from nephron.rows import plain, row_of
from nephron.runtime.settings import Settings
from nephron.v1.gateway_pb2_grpc import GatewayServiceStub
from nephron_registry import Registry
from nephron_registry.history import Event
from nephron_serving.ports import free_port

ROOT = Path(__file__).parents[2]
TOY = Path(__file__).with_name("toy")
BIN = Path(sys.executable).parent

WOMAN = {"age": 60, "sex": "F", "creatinine": "106 umol/L"}  # CKD-EPI 2021: 51.87
MAN_WITH_CKD = {  # KFRE-4 at five years: 35.63%
    "age": 65,
    "sex": "M",
    "egfr": "25 mL/min/1.73m2",
    "acr": "300 mg/g",
    "region": "north-america",
}
SAMPLED = {  # mean phosphate: 5 mg/dL
    "weight": "70 kg",
    "samples": [
        {"time": "0 h", "phosphate": "6 mg/dL"},
        {"time": "90 min", "phosphate": "4 mg/dL"},
    ],
}


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the reference data {name} is not beside the checkout")
    return path


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def bundled(model):
    (path,) = ROOT.glob(f"plugins/*/versions/{model}.json")
    return Version.read(path)


def toy(scale, **parameters):
    return Version.create("toy", {"scale": scale, **parameters}, "imported", "a test")


def score(version, options=None, **inputs):
    """The outputs or the refusal, in this process."""
    scorer = (bundled(version) if isinstance(version, str) else version).load()
    (outcome,) = scorer.score_rows([row_of(inputs)], row_of(options or {}))
    return plain(outcome) if isinstance(outcome, dict) else outcome


def open_registry(home, **settings):
    return Registry(Settings(home=home, **settings))


def set_champion(registry, name, version):
    """Makes a champion without the gate, for tests of other things."""
    number = registry.register(name, version)
    registry.set_champion(name, Event("promoted", number, version.digest, "a test"))
    return number


def mlflow_of(registry):
    from mlflow import MlflowClient  # after nephron_registry has turned its telemetry off

    return MlflowClient(registry.store.uri, registry.store.uri)


def is_setting(variable):
    """The user's own settings must not reach a test. Where they installed Stan may."""
    return variable.startswith("NEPHRON_") and variable != "NEPHRON_STAN_DIR"


def environment(home, **settings):
    env = {name: value for name, value in os.environ.items() if not is_setting(name)}
    env |= {"PYTHONPATH": str(TOY), "PATH": f"{BIN}{os.pathsep}{env['PATH']}"}
    settings = {"home": home, "poll_seconds": 0.5, **settings}
    return env | {f"NEPHRON_{name.upper()}": str(value) for name, value in settings.items()}


def only_services_of(*plugins):
    """An `estimators` setting with which `up --services` starts no other plugin's service.

    Each takes three seconds to start. The others are placed at a port where nothing listens.
    """
    nowhere = f"http://127.0.0.1:{free_port('127.0.0.1')}"
    return json.dumps(dict.fromkeys(installed_plugins().keys() - set(plugins), nowhere))


def eventually(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def wait_for_champion(gateway, name, number=1):
    """Waits until the bare name answers with this version. A version is listed before its alias."""

    def is_served():
        with suppress(NotFoundError):
            return gateway.client.describe(name).version == str(number)

    eventually(is_served)


class Running:
    """A `nephron` command that prints `ready on ADDRESS`."""

    is_allowed = True  # conftest.py turns this off for the tests of `make quick`

    def __init__(self, home, *arguments, env=None, **settings):
        assert self.is_allowed, "a test that starts a server needs @pytest.mark.slow"
        self.home = home
        self._log = home / f"log-{time.monotonic_ns()}"
        with self._log.open("w") as log:
            command = [BIN / "nephron", *map(str, arguments)]
            env = env or environment(home, **settings)
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log, cwd=home)

    def __enter__(self):
        try:
            eventually(lambda: "ready on" in self.log or self.process.poll() is not None, 120)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.process.kill()
            raise
        self.address = self.printed("ready on")
        self._open = ExitStack()
        if not self.address.startswith("http"):
            self.client = self._open.enter_context(Client(self.address))
            self.channel = self._open.enter_context(grpc.insecure_channel(self.address))
            self.stub = GatewayServiceStub(self.channel)
        return self

    def __exit__(self, *_):
        self._open.close()
        self.process.terminate()
        self.process.wait(60)

    @property
    def log(self):
        return self._log.read_text()

    def printed(self, before):
        return re.search(f"{before} (\\S+)", self.log)[1]
