import os
import subprocess

import pytest
import redis

from nephron_serving.ports import free_port
from tests.support import BIN, Running, eventually, is_setting, open_registry, set_champion, toy


@pytest.fixture(autouse=True, scope="session")
def _no_user_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(filter(is_setting, os.environ)):
            patch.delenv(name)
        patch.setenv("NEPHRON_HOME", str(tmp_path_factory.mktemp("default-home")))
        yield


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """A registry that tests share. They may add models of their own, and change no other."""
    home = tmp_path_factory.mktemp("home")
    registry = open_registry(home)
    registry.register_bundled()
    for name, version in {"toy": toy(2), "slow-toy": toy(2, slow=True)}.items():
        set_champion(registry, name, version)
    return home


@pytest.fixture(scope="session")
def registry(home):
    return open_registry(home)


@pytest.fixture(scope="session")
def local(home):
    with Running(home, "up", "--port", 0, poll_seconds=1) as running:
        yield running


@pytest.fixture(scope="session")
def remote(home):
    # Nine services that poll often would keep MLflow, and a core, busy for the whole run.
    with Running(home, "up", "--services", "--port", 0, poll_seconds=6) as running:
        yield running


@pytest.fixture(params=["local", "remote"])
def gateway(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def redis_server(tmp_path_factory):
    port = free_port("127.0.0.1")
    command = [BIN / "redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(
        command, cwd=tmp_path_factory.mktemp("redis"), stdout=subprocess.DEVNULL
    ) as process:
        process.url = f"redis://127.0.0.1:{port}"
        process.client = redis.Redis(port=port, host="127.0.0.1")
        eventually(process.client.ping)
        yield process
        process.kill()
