from contextlib import closing
from functools import partial

import pytest

from tests.services.labfeed.bench import Bench
from tests.services.labfeed.support import Destination, listening


@pytest.fixture(autouse=True)
def _keep_logging(monkeypatch):
    """A command would point this process's logs at a stream that is then closed."""
    monkeypatch.setattr("nephron.runtime.logs.configure_logging", lambda *_: None)


@pytest.fixture
def destination():
    with Destination() as destination:
        yield destination


@pytest.fixture
def start(tmp_path, local, destination):
    return partial(listening, tmp_path, local.address, destination.port)


@pytest.fixture
def feed(start):
    with start() as feed:
        yield feed


@pytest.fixture
def bench(tmp_path, local, monkeypatch):
    with closing(Bench(tmp_path, local.client, monkeypatch)) as bench:
        yield bench.start()
