"""Which schedulers may be sent patients. Dask's client is a mock, so nothing connects."""

from unittest.mock import MagicMock

import pytest

from nephron.errors import InvalidRequestError
from nephron.runtime.cluster import Cluster


@pytest.fixture
def connect(monkeypatch):
    monkeypatch.setattr("distributed.Client", client := MagicMock())
    return client


@pytest.mark.parametrize("scheme", ["", "tcp://", "ws://"])
def test_a_cluster_beyond_loopback_needs_tls(connect, scheme):
    with pytest.raises(InvalidRequestError, match="needs TLS"):
        Cluster(f"{scheme}dask.invalid:8786")
    connect.assert_not_called()


@pytest.mark.parametrize("address", ["tls://dask.invalid:8786", "localhost:1", "tcp://[::1]:1"])
def test_tls_or_loopback_will_do(connect, address):
    with Cluster(address):
        connect.assert_called_once()
