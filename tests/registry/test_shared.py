"""Homes that share one MLflow, each in a process of its own."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from nephron import UnavailableError
from nephron_registry import Catalog
from nephron_registry import registry as registry_module
from nephron_registry.storage import lease
from nephron_registry.storage.backup import back_up
from nephron_registry.storage.restoring import restore
from tests.support import Running, environment, mlflow_of, open_registry, set_champion, toy

pytestmark = pytest.mark.slow

SECONDS = 2  # for which a claim lasts here
PASSWORD, READERS = "the administrator's", "r" * 32

# Runs each line that it is sent, and prints its value or its error's reason.
WRITER = f"""
import sys, time
from nephron import NephronError, Version
from nephron.engine.version import Model
from nephron_registry import Registry, pyfunc, registry as module
from nephron_registry.history import Event
from nephron_registry.promotion import champions
from nephron_registry.storage import lease

def toy(scale, evidence="imported"):
    return Version.create("toy", dict(scale=scale), evidence, "a test")

def promote(name, number):
    model = Model(name, str(number), toy(number), toy(number).load())
    return champions.promote(registry, model, "a test", ["no-outcome"]).version

lease.SECONDS = {SECONDS}
registry = Registry()
for line in sys.stdin:
    try:
        print(eval(line), flush=True)
    except NephronError as error:
        print(error.reason, flush=True)
"""


class Writer(subprocess.Popen):
    def __init__(self, home, **settings):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        super().__init__([sys.executable, "-c", WRITER], env=environment(home, **settings), **pipes)

    def start(self, code):
        print(code, file=self.stdin, flush=True)

    def result(self):
        return self.stdout.readline().strip()

    def do(self, code):
        self.start(code)
        return self.result()

    def hold(self):
        assert self.do("(held := registry.changing()).__enter__()") == "None"


def at_once(writers, code):
    for writer in writers:
        writer.start(code)
    return sorted(writer.result() for writer in writers)


def claims(registry):
    names = (model.name for model in mlflow_of(registry).search_registered_models())
    return [name for name in names if name.startswith(lease.CLAIM)]


@pytest.fixture(autouse=True)
def _short_leases_and_nothing_bundled(monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", SECONDS)
    monkeypatch.setattr(registry_module, "bundled_versions", lambda: iter(()))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A home with the default registry, which others reach by its database or its server."""
    registry = open_registry(tmp_path_factory.mktemp("site"))
    registry.register("first", toy(1))
    return registry


@pytest.fixture(scope="module")
def server(site):
    accounts = {"tracking_password": PASSWORD, "service_secret": READERS}
    with Running(site.settings.home, "serve", "registry", "--port", 0, **accounts) as running:
        yield running.address


@pytest.fixture(scope="module")
def writers(site, server, tmp_path_factory):
    homes = {
        site.settings.home: {},
        tmp_path_factory.mktemp("by-database"): {"tracking_uri": site.store.uri},
        tmp_path_factory.mktemp("by-server"): {
            "tracking_uri": server,
            "tracking_password": PASSWORD,
        },
    }
    with ExitStack() as stack:
        started = [stack.enter_context(Writer(home, **own)) for home, own in homes.items()]
        assert at_once(started, "bool(registry.store.versions())") == ["True"] * 3
        at_once(started, "setattr(lease, 'SECONDS', 30)")  # as a busy machine may stall them
        yield started


def test_one_version_registered_at_once_has_one_number(writers):
    for number in "123":
        assert at_once(writers, f"registry.register('same', toy({number}))") == [number] * 3


def test_bundled_versions_are_registered_and_made_champion_once(site, writers):
    at_once(writers, "setattr(module, 'bundled_versions', lambda: [('shipped', toy(1, 'refit'))])")
    assert at_once(writers, "registry.register_bundled()") == ["None"] * 3
    assert [entry.number for entry in site.entries() if entry.name == "shipped"] == ["1"]
    assert [event.action for event in site.history("shipped")] == ["bundled"]


def test_promotions_rollbacks_and_moves_at_once_are_each_recorded_once(site, writers):
    for number in (1, 2, 3):
        site.register("raced", toy(number))
        found = at_once(writers, f"promote('raced', {number})")
        assert found == [str(number), "already_champion", "already_champion"]
    found = at_once(writers, "champions.roll_back(registry, 'raced', 'a test').version")
    assert found == ["1", "2", "no_predecessor"]
    mlflow_of(site).set_registered_model_alias("raced", "champion", "3")
    assert at_once(writers, "len(registry.history('raced'))") == ["6"] * 3
    assert [event.version for event in site.history("raced")] == list("123213")
    assert not claims(site)


def test_an_account_that_only_reads_is_not_held_up_by_a_writer(site, server, writers, tmp_path):
    set_champion(site, "read", toy(1))
    account = {"tracking_user": "service", "tracking_password": READERS}
    reader = open_registry(tmp_path, tracking_uri=server, **account)
    writers[0].hold()
    try:
        routes = Catalog(reader, "gateway", keeps_history=True).refresh()
        assert (routes.resolve("read").label, len(reader.history("read"))) == ("read@1", 1)
    finally:
        writers[0].do("held.__exit__(None, None, None)")


def test_an_account_that_only_reads_sees_a_promotion_through(site, server, writers, tmp_path):
    for scale in (1, 2, 1):
        set_champion(site, "midway", toy(scale))
    account = {"tracking_user": "service", "tracking_password": READERS}
    reader = open_registry(tmp_path, tracking_uri=server, **account)
    writers[0].hold()
    mlflow_of(site).set_registered_model_alias("midway", "champion", "2")
    finish = "registry.set_champion('midway', Event('promoted', '2', toy(2).digest, 'slow'))"
    writers[0].start(f"time.sleep(1), {finish}, held.__exit__(None, None, None)")
    try:
        assert reader.history("midway")[-1].reason == "slow"
    finally:
        writers[0].result()


@pytest.fixture
def holder(tmp_path):
    """A process that holds the lock of the registry in the home `held`."""
    set_champion(open_registry(tmp_path / "held"), "m", toy(1))
    with Writer(tmp_path / "held") as writer:
        try:
            writer.hold()
            yield writer
        finally:
            writer.kill()


@pytest.fixture
def other(tmp_path, holder):
    return open_registry(tmp_path / "other", tracking_uri=f"sqlite:///{tmp_path}/held/mlflow.db")


def test_a_live_holder_is_waited_for_and_a_killed_one_is_not(holder, other, tmp_path, monkeypatch):
    back_up(other.store, tmp_path / "backup.zip")
    with monkeypatch.context() as patch:
        patch.setattr(lease, "WAIT_SECONDS", 1.5 * SECONDS)
        with pytest.raises(UnavailableError, match="is being changed by"):
            restore(other.store, tmp_path / "backup.zip", True, print)
    holder.kill()
    assert restore(other.store, tmp_path / "backup.zip", True, print).models == 1
    assert (other.register("m", toy(2)), claims(other)) == ("2", [])


def test_a_home_does_not_wait_for_its_own_killed_holder(holder, tmp_path, monkeypatch):
    holder.kill()
    monkeypatch.setattr(lease, "WAIT_SECONDS", 0)
    holder.wait()
    assert open_registry(tmp_path / "held").register("m", toy(2)) == "2"


def test_a_holder_that_was_suspended_changes_nothing_when_it_wakes(holder, other):
    with closing(sqlite3.connect(other.store.uri.removeprefix("sqlite:///"))) as database:
        database.execute("BEGIN EXCLUSIVE")  # or it might stop with SQLite's own lock
        os.kill(holder.pid, signal.SIGSTOP)
        os.waitpid(holder.pid, os.WUNTRACED)
    set_champion(other, "m", toy(2))
    os.kill(holder.pid, signal.SIGCONT)
    stale = "registry.set_champion('m', Event('promoted', '1', toy(1).digest, 'a test'))"
    assert holder.do(stale) == "registry_busy"
    assert [event.version for event in other.history("m")] == ["1", "2"]
