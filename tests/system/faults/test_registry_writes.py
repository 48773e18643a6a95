"""SIGKILL or a full disk at each write of a release, and a full disk under a service."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from nephron_registry import Catalog
from nephron_registry import registry as registry_module
from nephron_registry.promotion.champions import roll_back
from tests.support import SAMPLED, environment, open_registry, score, set_champion, toy
from tests.system.faults.site import disk_full

pytestmark = pytest.mark.slow

WRITES = 16  # more than a registration and a promotion take


@pytest.fixture
def registry(tmp_path, monkeypatch):
    monkeypatch.setattr(registry_module, "bundled_versions", lambda: iter(()))
    return open_registry(tmp_path)


@pytest.mark.parametrize(("fault", "status"), [("kill", "-9"), ("full", "2")])
def test_a_release_that_is_cut_off_leaves_the_old_champion_or_the_new(registry, fault, status):
    names = [f"m{write}" for write in range(WRITES)]
    for name in names:
        set_champion(registry, name, toy(2))
    command = [sys.executable, Path(__file__).with_name("cut_off.py"), fault, *names]
    env = environment(registry.settings.home)
    endings = subprocess.run(command, env=env, capture_output=True, text=True).stdout.split()
    assert (endings[0], endings[-1], set(endings)) == (status, "0", {status, "0"})

    routes = Catalog(registry, "test").refresh()
    assert not any(model.problem or model.held_back for model in routes.describe_all())
    for name, ending in zip(names, endings, strict=True):
        champion = routes.resolve(name)
        story = [(event.version, event.reason) for event in registry.history(name)]
        assert (champion.number, score(champion.version, **SAMPLED)["level"], story) in [
            ("1", 10, [("1", "a test")]),
            ("2", 15, [("1", "a test"), ("2", "better")]),
        ]
        if ending != "-9":  # what the command said is what happened
            assert (champion.number == "2") == (ending == "0")


def test_a_service_on_a_full_disk_follows_a_rollback_and_keeps_no_stale_table(registry):
    for scale in (2, 3):
        set_champion(registry, "m", toy(scale))
    (catalog := Catalog(registry, "test")).refresh()
    roll_back(registry, "m", "a test")
    with disk_full(os.getpid()):
        assert catalog.refresh().resolve("m").label == "m@1"
    assert not list(registry.settings.home.glob("routes-*"))

    catalog.refresh()
    (registry.settings.home / "mlflow.db").write_bytes(b"ruined" * 1000)
    (restarted := Catalog(registry, "test")).start()
    assert restarted.routes.resolve("m").version == toy(2)
