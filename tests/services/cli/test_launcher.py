import contextlib
import io
import ipaddress
import json
import os
import re
import signal
import subprocess
import time

import httpx
import psutil
import pytest

from nephron import Client
from nephron.errors import UnauthenticatedError, UnavailableError
from nephron_gateway.admission.clients import add_client
from tests.support import (
    BIN,
    WOMAN,
    Running,
    environment,
    eventually,
    only_services_of,
    open_registry,
    toy,
)
from tests.system.faults.load import EQUATION, Load

pytestmark = pytest.mark.slow


def family(running):
    root = psutil.Process(running.process.pid)
    return [root, *root.children(recursive=True)]


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("flags", "number", "status"),
    [
        (["--services"], signal.SIGKILL, -9),
        ([], signal.SIGKILL, -9),
        ([], signal.SIGINT, 0),
    ],
)
def test_stopping_the_launcher_leaves_no_child(own_home, flags, number, status):
    placed = {"estimators": only_services_of("equations", "toy")} if flags else {}
    with Running(own_home, "up", *flags, "--port", 0, poll_seconds=60, **placed) as running:
        processes = family(running)
        assert any("redis" in process.name() for process in processes)
        assert len(processes) >= (8 if flags else 3)
        stop(running, number, status)


def stop(running, number, status):
    processes = family(running)
    running.process.send_signal(number)
    assert running.process.wait(60) == status
    eventually(lambda: not any(map(alive, processes)), 10)
    assert "Traceback" not in running.log


def test_nothing_behind_a_protected_gateway_is_a_way_around_it(own_home, tmp_path):
    home = own_home
    token = add_client(clients := tmp_path / "clients.toml", "lab", models=["*"], simulate=True)
    settings = {"clients_file": clients, "poll_seconds": 10}
    settings["estimators"] = others = only_services_of("equations")
    with Running(home, "up", "--services", "--port", 0, **settings) as running:
        with Client(running.address, token=token) as client:
            assert client.score("ckd-epi-2021-cr", **WOMAN)["egfr_reported"] == 52
            assert client.simulators()
        with httpx.Client(trust_env=False) as http:
            models = f"{running.printed('MLflow on')}/api/2.0/mlflow/registered-models/search"
            password = (home / "tracking_password").read_text()
            assert http.get(models).status_code == 401
            assert http.get(models, auth=("admin", password)).status_code == 200
            assert http.post(f"{running.printed('equations on')}/models").status_code == 401
        simulation = running.printed("Simulation service on")
        with Client(simulation) as direct, pytest.raises(UnauthenticatedError):
            direct.simulators()
        arguments = " ".join(word for process in family(running) for word in process.cmdline())
        assert not re.search("[0-9a-f]{64}", arguments + running.log)

        server = {"tracking_uri": running.printed("MLflow on"), "tracking_password": password}
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert open_registry(home, **server).register("guarded", toy(4)) == "1"
        assert not printed.getvalue()
        with pytest.raises(UnavailableError):
            open_registry(home / "stranger", tracking_uri=server["tracking_uri"]).entries()

        env = environment(home, token=token)
        shown = subprocess.run(
            [BIN / "nephron", "status"], env=env, capture_output=True, text=True
        ).stdout
        (nowhere,) = set(json.loads(others).values())
        parts = shown.split("\n\n")[0].splitlines()[1:]
        started = [line for line in parts if nowhere.removeprefix("http://") not in line]
        assert all(line.split()[-1] == "ok" for line in started), shown
        assert all(part in shown for part in ("Redis", "MLflow", "plugin equations", "kfre-4@1"))
        stop(running, signal.SIGTERM, 0)


def is_loopback(host):
    address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def sockets_of(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            yield from member.net_connections("inet")


def test_everything_listens_on_and_talks_to_loopback_only(gateway):
    sockets = list(sockets_of(psutil.Process(gateway.process.pid)))
    assert sum(socket.status == psutil.CONN_LISTEN for socket in sockets) >= 2
    assert all(is_loopback(end.ip) for s in sockets for end in (s.laddr, s.raddr) if end)


def test_usage_reports_are_off_outside_tests_too(tmp_path):
    code = (
        "import nephron_estimator, nephron_registry\n"
        "from mlflow.telemetry.utils import is_telemetry_disabled\n"
        "from bentoml._internal.utils.analytics.usage_stats import do_not_track\n"
        "print(is_telemetry_disabled(), do_not_track())"
    )
    env = {"HOME": str(tmp_path), "PATH": os.defpath}
    assert (
        subprocess.check_output([BIN / "python", "-c", code], env=env, text=True) == "True True\n"
    )


def test_a_killed_estimator_is_started_again(remote):
    (estimator,) = [p for p in family(remote) if p.cmdline()[-4:-2] == ["estimator", "equations"]]
    start = len(remote.log)
    with Load(remote.address, rate=30) as load:
        estimator.kill()
        eventually(lambda: load.outcomes[EQUATION]["UNAVAILABLE"])
        eventually(lambda: remote.log[start:].count("plugin equations stopped") == 1)
        eventually(lambda: re.search(r"plugin equations at \S+ is back", remote.log[start:]), 60)
    assert {model: set(kinds) for model, kinds in load.outcomes.items()} == {
        EQUATION: {"right", "UNAVAILABLE"},
        "toy": {"right"},
    }


@pytest.mark.parametrize("command", [["up"], ["up", "--services"], ["serve", "estimator", "toy"]])
def test_a_port_is_never_shared(home, local, command):
    port = local.address.rpartition(":")[2]
    done = subprocess.run(
        [BIN / "nephron", *command, "--port", port],
        env=environment(home),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert f"cannot use port {port}" in done.stderr


# Loaded by every Python process. It sees a look-up or an attempt that leaves no socket to find.
WATCHER = """
import sys

def note(event, given):
    if event in ("socket.bind", "socket.connect", "socket.sendto") and type(given[1]) is tuple:
        host = given[1][0] or "0.0.0.0"
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = given[0]
    else:
        return
    with open(__file__ + ".hosts", "a") as hosts:
        print(host, file=hosts)

sys.addaudithook(note)
"""


def test_the_demo_uses_loopback_only_and_leaves_the_users_home_alone(tmp_path):
    """Without the variables by which MLflow knows pytest and CI, and keeps quiet."""
    (tmp_path / "sitecustomize.py").write_text(WATCHER)
    (home := tmp_path / "home").mkdir()
    env = {"HOME": home, "PATH": os.defpath, "PYTHONPATH": tmp_path}
    env |= {"NEPHRON_HOME": home, "NEPHRON_TRACKING_URI": "sqlite:////nowhere/at/all.db"}
    sockets = set()
    with psutil.Popen([BIN / "nephron", "demo"], env=env, cwd=home, stdout=subprocess.PIPE) as demo:
        while demo.poll() is None:
            sockets.update(sockets_of(demo))
            time.sleep(0.2)
        shown = demo.stdout.read().decode()
    assert (demo.returncode, shown.count("from the Redis cache")) == (0, 1)
    models = ("ann-gfr", "progres-ckd-24", "panel-egfr", "pk-rrf", "phosphate-kinetics")
    assert all(text in shown for text in ("51.87", "post_phosphate", *(f"{m}@1" for m in models)))
    assert not list(home.iterdir())

    # Redis, MLflow, nine plugins, the simulation service and the gateway.
    assert len({s.laddr.port for s in sockets if s.status == psutil.CONN_LISTEN}) >= 13
    hosts = set((tmp_path / "sitecustomize.py.hosts").read_text().split())
    assert "127.0.0.1" in hosts
    hosts |= {end.ip for s in sockets for end in (s.laddr, s.raddr) if end and end.port}
    assert all(map(is_loopback, hosts)), hosts
