"""One bento, built by the command and run by BentoML's own."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version

import httpx
import pytest

from nephron_serving.ports import free_port
from tests.support import BIN, SAMPLED, environment, eventually, set_champion, toy

pytestmark = pytest.mark.slow

MARKER = "7357.9173"


@pytest.fixture(scope="module")
def built(home, registry, tmp_path_factory):
    """The store's environment, with no registry and no plugin in it, the tag and the folder."""
    store = tmp_path_factory.mktemp("bentoml")
    set_champion(registry, "packed", toy(2))
    command = [BIN / "nephron", "bento", "build", "toy", "--model", "packed"]
    env = environment(home) | {"BENTOML_HOME": str(store)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, cwd=store)
    assert done.returncode == 0, done.stderr
    set_champion(registry, "packed", toy(3))
    tag = done.stdout.strip()
    env = {"PATH": os.defpath, "HOME": str(store), "BENTOML_HOME": str(store)}
    return env | {"BENTOML_DO_NOT_TRACK": "True"}, tag, store / "bentos" / tag.replace(":", "/")


def test_bentoml_serves_the_pinned_version_with_no_registry(built, tmp_path):
    env, tag, folder = built
    port, secret = free_port("127.0.0.1"), "s" * 32
    command = [BIN / "bentoml", "serve", tag, "--host", "127.0.0.1", "--port", str(port)]
    env = env | {"NEPHRON_SERVICE_SECRET": secret}
    with (tmp_path / "log").open("w") as log:
        options = {"stdout": log, "stderr": log, "cwd": tmp_path, "process_group": 0}
        server = subprocess.Popen(command, env=env, **options)
    web = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120)

    def score(model, inputs, secret=secret):
        headers = {"authorization": f"Bearer {secret}"}
        return web.post("/score", json={"model": model, "inputs": inputs}, headers=headers)

    def is_ready():
        assert server.poll() is None, (tmp_path / "log").read_text()
        with suppress(httpx.ConnectError):
            return web.get("/readyz").is_success

    try:
        eventually(is_ready, 120)
        answer = score("packed", SAMPLED).json()
        assert (answer["model"], answer["digest"]) == ("packed@1", toy(2).digest)
        assert answer["outputs"]["level"] == 10
        assert score("packed@2", SAMPLED).status_code == 404
        assert score("packed", SAMPLED, secret="wrong").status_code == 401
        assert score("packed", MARKER).status_code == 400
    finally:
        web.close()
        server.terminate()  # its worker is in a session of its own
        server.wait(60)
    assert MARKER not in (tmp_path / "log").read_text()
    assert not (folder.parents[2] / ".nephron").exists()


def test_every_package_is_pinned_and_nephron_is_asked_of_no_index(built):
    pins = (built[2] / "env/python/requirements.txt").read_text().split()
    assert {"numpy", "bentoml", "scipy"} <= {pin.partition("==")[0] for pin in pins}
    for name, _, pinned in (pin.partition("==") for pin in pins):
        assert name not in ("nephron", "toy", "pytest")
        assert pinned == version(name)


_DEFAULTS = """
import asyncio, json, httpx, nephron
from bento_service import service
from bentoml._internal.configuration.containers import BentoMLContainer
from bentoml._internal.utils.analytics.usage_stats import do_not_track

# No socket is opened: the transport only tells the application which address was called.
web = httpx.AsyncClient(transport=httpx.ASGITransport(service.to_asgi()))
loop, hosts = asyncio.new_event_loop(), ("127.0.0.1", "0.0.0.0")
statuses = [loop.run_until_complete(web.get(f"http://{h}/livez")).status_code for h in hosts]
assert not loop._scheduled, "a request left its timer behind"
print(json.dumps([BentoMLContainer.http.host.get(), do_not_track(), statuses, nephron.__file__]))
"""


@pytest.mark.parametrize(
    ("image", "host"), [({}, "127.0.0.1"), ({"BENTOML_CONTAINERIZED": "true"}, "0.0.0.0")]
)
def test_it_binds_loopback_unless_in_a_container_and_reports_no_usage(built, image, host):
    env, _, folder = built
    assert "ENV BENTOML_CONTAINERIZED=true" in (folder / "env/docker/Dockerfile").read_text()
    env = {name: value for name, value in env.items() if name != "BENTOML_DO_NOT_TRACK"} | image
    command = [sys.executable, "-c", _DEFAULTS]
    done = subprocess.run(command, env=env, cwd=folder / "src", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    own_code = str(folder / "src/nephron/__init__.py")
    assert json.loads(done.stdout) == [host, True, [200, 403], own_code]
