"""Fixtures that every folder shares, and the rules that sort tests into quick and slow."""

import gc
import os
from contextlib import ExitStack
from functools import partial

import pytest

from tests.support import Running, is_setting, open_registry, set_champion, toy
from tests.support.homes import copy_home
from tests.support.redis_server import RedisServer

# A test that uses one of these, even through another fixture, is left out of `make quick`.
SLOW_FIXTURES = {"local", "remote", "gateway", "own_gateway", "redis_server", "postgres", "trained"}


@pytest.hookimpl(tryfirst=True)  # before `-m` and xdist read the marks
def pytest_collection_modifyitems(items):
    """Marks the tests that need a server, and keeps each file on one of xdist's workers.

    The files that need `remote` go to the same worker, so that its services start only once.
    """
    need_services = {item.path for item in items if {"remote", "gateway"} & {*item.fixturenames}}
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")
        group = "services" if item.path in need_services else item.path.stem
        item.getparent(pytest.Module).group = group
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    """Spares the garbage collector from searching every imported library again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    Running.is_allowed = bool(item.get_closest_marker("slow"))


@pytest.fixture(autouse=True, scope="session")
def _no_user_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(filter(is_setting, os.environ)):
            patch.delenv(name)
        patch.setenv("NEPHRON_HOME", str(tmp_path_factory.mktemp("default-home")))
        yield


@pytest.fixture(scope="session")
def fill_home(tmp_path_factory):
    """A function that gives a folder a registry of the bundled models, `toy` and `slow-toy`."""
    registry = open_registry(template := tmp_path_factory.mktemp("template"))
    with registry.changing():
        registry.register_bundled()
        for name, version in {"toy": toy(2), "slow-toy": toy(2, slow=True)}.items():
            set_champion(registry, name, version)
    return partial(copy_home, template)


@pytest.fixture
def own_home(fill_home, tmp_path_factory):
    """A home that the test may change as it likes."""
    return fill_home(tmp_path_factory.mktemp("own-home"))


@pytest.fixture
def own_gateway(own_home):
    with Running(own_home, "serve", "gateway", "--port", 0) as running:
        yield running


@pytest.fixture(scope="session")
def home(fill_home, tmp_path_factory):
    """The home of `local` and `remote`. Tests may add models of their own, and change no other.

    Each version here makes every later poll slower, so use `own_home` where it will do.
    """
    return fill_home(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def registry(home):
    return open_registry(home)


@pytest.fixture(scope="session")
def local(home):
    """`nephron up`: the gateway runs every model itself."""
    with Running(home, "up", "--port", 0) as running:
        yield running


@pytest.fixture(scope="session")
def _services():
    with ExitStack() as services:
        services.running = None
        yield services


@pytest.fixture(autouse=True, scope="module")
def _no_idle_services(request, _services):
    """Stops `remote` at the first file that does not need it, as its polling keeps a core busy."""
    if request.node.group != "services":
        _services.close()
        _services.running = None


@pytest.fixture(scope="module")
def remote(home, _services):
    """`nephron up --services`: MLflow, and a BentoML service for each plugin."""
    if not _services.running:
        running = Running(home, "up", "--services", "--port", 0, poll_seconds=6)
        _services.running = _services.enter_context(running)
    return _services.running


@pytest.fixture(params=["local", "remote"])
def gateway(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server
