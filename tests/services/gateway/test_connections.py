"""Connections to the gateway and to Redis, when they are idle, silent, old or many."""

import asyncio
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import grpc
import pytest

from nephron import Client, NephronError
from nephron.runtime.secrets import write_secrets
from nephron.runtime.settings import Settings
from nephron_gateway.backends.cache import Cache
from nephron_serving.ports import free_port
from tests.support import BIN, WOMAN, Running, eventually

HOST, MODEL = "127.0.0.1", "ckd-epi-2021-cr"


class Firewall:
    """Passes connections on to an address, until it forgets those that are open."""

    def __init__(self, address):
        self._port, self._sockets = int(address.rpartition(":")[2]), ExitStack()
        self._listener = self._sockets.enter_context(socket.create_server((HOST, 0)))
        self.address = f"{HOST}:{self._listener.getsockname()[1]}"
        self.connections = self.forgotten = 0

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._sockets.close()

    def _accept(self):
        with suppress(OSError):
            while near := self._sockets.enter_context(self._listener.accept()[0]):
                far = self._sockets.enter_context(socket.create_connection((HOST, self._port)))
                self.connections += 1
                for ends in ((near, far), (far, near)):
                    threading.Thread(
                        target=self._copy, args=[*ends, self.connections], daemon=True
                    ).start()

    def _copy(self, source, sink, number):
        with suppress(OSError):
            while data := source.recv(65536):
                if number > self.forgotten:
                    sink.sendall(data)


def test_a_silent_connection_is_left_and_an_idle_one_that_pings_is_kept(local):
    def is_answered():
        with suppress(NephronError):
            return client.score(MODEL, **WOMAN)["egfr_reported"] == 52

    pings = {"grpc.keepalive_time_ms": 2000, "grpc.keepalive_permit_without_calls": 1}
    options = [*pings.items(), ("grpc.http2.max_pings_without_data", 0)]
    with (
        Firewall(local.address) as firewall,
        Client(firewall.address, timeout=2) as client,
        grpc.insecure_channel(local.address, options) as idle,
    ):
        grpc.channel_ready_future(idle).result(30)
        idle.subscribe((states := []).append)
        eventually(is_answered)
        firewall.forgotten = firewall.connections
        assert not is_answered()
        eventually(is_answered, 45)
        assert (firewall.connections, states) == (2, [grpc.ChannelConnectivity.READY])


@pytest.mark.slow
def test_callers_reconnect_in_time_and_lose_no_call_or_stream(home):
    with (
        Running(home, "serve", "gateway", "--port", 0, connection_seconds=1) as gateway,
        Firewall(gateway.address) as firewall,
        Client(firewall.address) as client,
        ThreadPoolExecutor() as pool,
    ):

        def call():
            deadline, answers = time.monotonic() + 30, set()
            while firewall.connections < 4 and time.monotonic() < deadline:
                answers.add(client.score(MODEL, **WOMAN)["egfr_reported"])
            return answers

        def slowly():
            for _ in range(2):
                yield b""
                eventually(lambda: firewall.connections >= 4)

        stream = gateway.channel.stream_stream("/nephron.v1.GatewayService/ScoreStream")(slowly())
        assert [each.result() for each in [pool.submit(call) for _ in range(3)]] == [{52}] * 3
        assert (firewall.connections >= 4, len(list(stream))) == (True, 2)


async def hits_in_a_burst(cache, size):
    keys = [cache.key("test", b"%d" % number) for number in range(size)]
    await cache.put(dict.fromkeys(keys, b"answer"))
    found = await asyncio.gather(*(cache.get([key]) for key in keys))
    await cache.close()
    return found.count([b"answer"])


@pytest.fixture
def patient_cache(monkeypatch):
    """So that a busy machine is not taken for a silent Redis."""
    monkeypatch.setattr("nephron_gateway.backends.cache._TIMEOUT_SECONDS", 10)


@pytest.mark.usefixtures("patient_cache")
def test_a_burst_does_not_turn_the_cache_off(redis_server):
    assert asyncio.run(hits_in_a_burst(Cache(Settings(redis_url=redis_server.url)), 1000)) == 1000


@pytest.mark.usefixtures("patient_cache")
def test_one_failed_command_does_not_turn_the_cache_off(redis_server, caplog):
    async def after_a_dropped_connection():
        await (cache := Cache(Settings(redis_url=redis_server.url))).put({b"key": b"answer"})
        redis_server.client.client_kill_filter(_type="normal", skipme=True)
        for _ in range(500):
            if (found := await cache.get([b"key"])) != [None]:
                break
            await asyncio.sleep(0.01)
        await cache.close()
        return found

    assert (asyncio.run(after_a_dropped_connection()), caplog.text) == ([b"answer"], "")


@pytest.mark.slow
@pytest.mark.usefixtures("patient_cache")
def test_redis_with_tls_is_trusted_by_tls_ca(tmp_path):
    write_secrets(tmp_path)
    port = free_port(HOST)
    flags = f"--bind {HOST} --port 0 --tls-port {port} --tls-auth-clients no"
    flags += " --tls-cert-file server.crt --tls-key-file server.key"
    command = [BIN / "redis-server", *flags.split()]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as server:
        try:
            next(line for line in server.stdout if b"Ready to accept" in line)
            caches = (
                Cache(Settings(redis_url=f"rediss://{HOST}:{port}", tls_ca=authority))
                for authority in (tmp_path / "ca.crt", None)
            )
            assert [asyncio.run(hits_in_a_burst(cache, 200)) for cache in caches] == [200, 0]
        finally:
            server.kill()
