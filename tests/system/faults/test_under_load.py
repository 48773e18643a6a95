"""Each service is frozen or killed under load."""

import subprocess
import threading

import pytest

from nephron_cli.launcher.processes import REDIS_PROBE, Processes, fault_at
from nephron_serving.ports import free_port
from tests.support import BIN, WOMAN, environment, eventually, toy
from tests.system.faults.load import EQUATION, Load
from tests.system.faults.site import HOST, Site, frozen, kill, set_corrupt_champion

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared_site(fill_home, tmp_path_factory):
    with Site(fill_home(tmp_path_factory.mktemp("site"))) as site:
        yield site


@pytest.fixture
def site(shared_site):
    shared_site.mend()
    return shared_site


@pytest.fixture(scope="module")
def corruption(shared_site):
    """Makes a corrupt toy@2 the champion. Returns the load that the gateway bore meanwhile."""
    shared_site.mend()
    with Load(shared_site.gateway.address) as load:
        set_corrupt_champion(shared_site.registry, "toy", toy(7))
        eventually(lambda: "champion stays on toy@1" in shared_site.gateway.log)
        load.wait(20)
    return load


def test_a_frozen_or_killed_redis_costs_no_call(site):
    with Load(site.gateway.address) as load:
        with frozen(site.redis):
            load.wait(50)
        eventually(lambda: site.gateway.client.score(EQUATION, **WOMAN).cached)
        kill(site.redis)
        load.wait(50)
    assert load.kinds == {"right"}


def test_a_corrupt_champion_is_never_served(corruption):
    assert corruption.kinds == {"right"}


def test_a_frozen_or_killed_replica_costs_no_call(site):
    with Load(site.gateway.address) as load:
        for replica in site.replicas:
            with frozen(replica):
                eventually(lambda: f"{replica.port}/binary is silent" in site.gateway.log)  # noqa: B023
                load.wait(50)
        kill(site.replicas[0])
        load.wait(50)
    assert load.kinds == {"right"}


def test_a_backup_is_taken_from_the_server_while_it_serves(site, corruption, tmp_path):
    env, path = environment(tmp_path, **site.settings), tmp_path / "backup.zip"
    with Load(site.gateway.address, rate=20) as load:
        done = subprocess.run([BIN / "nephron", "backup", path], env=env, capture_output=True)
    assert (done.returncode, load.kinds) == (1, {"right"})
    assert done.stderr.endswith(b"lost or corrupt: toy@2\n")


def test_status_names_what_is_down_and_what_is_live(site, corruption):
    kill(site.redis)
    kill(site.replicas[0])
    env = environment(site.home, server=site.gateway.address, **site.settings)
    done = subprocess.run([BIN / "nephron", "status"], env=env, capture_output=True, text=True)
    lines = [line.split() for line in done.stdout.splitlines() if line.strip()]
    health = [words[3 if words[0] == "plugin" else 2] for words in lines[1:6]]
    assert (done.returncode, health) == (1, ["ok", "ok", "down", "down", "ok"])
    assert ["toy@1", "champion", "imported", "ok"] in lines
    assert "toy@2 cannot be served" in done.stdout


def test_mlflow_may_freeze_or_die_and_a_gateway_starts_without_it(site):
    with Load(site.gateway.address) as load:
        with frozen(site.mlflow):
            load.wait(120)
        kill(site.mlflow)
        eventually(lambda: "aliases are not being followed" in site.gateway.log)
        load.wait(20)
    with site.another_gateway() as restarted, Load(restarted.address) as later:
        later.wait(20)
    assert load.kinds == later.kinds == {"right"}


def test_with_no_replica_left_only_its_own_models_are_unavailable(site):
    for child in (site.redis, *site.replicas):
        kill(child)
    with Load(site.gateway.address) as load:
        load.wait(50)
    assert {model: set(kinds) for model, kinds in load.outcomes.items()} == {
        EQUATION: {"UNAVAILABLE"},
        "toy": {"right"},
    }


def test_the_launcher_replaces_a_frozen_child(tmp_path):
    with Processes(HOST, silences=1) as processes:
        port = free_port(HOST)
        command = [BIN / "redis-server", "--bind", HOST, "--port", str(port), "--dir", tmp_path]
        child = processes.start("Redis", port, command, probe=REDIS_PROBE)
        processes.wait_until_listening()
        first = child.process
        with frozen(child):
            threading.Thread(target=processes.revive).start()
            eventually(lambda: child.process is not first)
        eventually(lambda: not fault_at(HOST, port, REDIS_PROBE))
