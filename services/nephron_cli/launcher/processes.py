"""Child processes that cannot outlive their launcher."""

import logging
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Self

from nephron.errors import UnavailableError

log = logging.getLogger(__name__)

_START_SECONDS = 180
_PROBE_SECONDS = 3
_RELAY_SECONDS = 0.1  # for a child's last words to arrive
_STANDARD_ERROR = 2

# What each kind of server replies to without a credential.
REDIS_PROBE = b"PING\r\n"
BENTOML_PROBE = b"GET /livez HTTP/1.0\r\n\r\n"
MLFLOW_PROBE = b"GET /health HTTP/1.0\r\n\r\n"
GRPC_PROBE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


@dataclass
class Child:
    """One service that the launcher has started."""

    name: str
    host: str
    port: int
    spawn: Callable[[], "subprocess.Popen[bytes]"]
    process: "subprocess.Popen[bytes]"
    probe: bytes
    output: IO[bytes]
    logged: deque[bytes]  # its last line on standard error
    probed_at: float = 0
    silences: int = 0  # in a row

    @property
    def fault(self) -> str:
        """Why it is not serving, in its own last words where it has any."""
        if (status := self.process.returncode) is None:
            cause = f"it was not ready in {_START_SECONDS} s"
        elif status < 0:
            cause = f"it was ended by {signal.Signals(-status).name}"
        else:
            cause = f"it exited with status {status}"
        time.sleep(_RELAY_SECONDS)
        lines = list(self.logged) or os.pread(self.output.fileno(), 2**16, 0).strip().splitlines()
        said = f", saying {lines[-1].decode(errors='replace').strip()!r}" if lines else ""
        return f"{cause}{said}. Its log is on this command's standard error"


def _relay(stream: IO[bytes], last: deque[bytes]) -> None:
    """Copies a child's log to the launcher's own."""
    with stream:
        for line in stream:
            last.append(line)
            with suppress(OSError):
                os.write(_STANDARD_ERROR, line)


def fault_at(host: str, port: int, probe: bytes = b"") -> str:
    """Empty if a server listens there and reacts to the probe in any way, as by hanging up."""
    try:
        with socket.create_connection((host, port), timeout=_PROBE_SECONDS) as connection:
            if probe:
                with suppress(ConnectionError):
                    connection.sendall(probe)
                    connection.recv(4096)
    except TimeoutError:
        return "silent"
    except OSError:
        return "down"
    return ""


class Processes:
    """Starts and revives children, in the process group of a guard that reads a pipe from here.

    However the launcher ends, the system closes the pipe, and the guard kills the whole group.
    """

    def __init__(self, host: str, stop_seconds: float = 5, silences: int = 5) -> None:
        """A child that leaves `silences` probes in a row unanswered is taken for frozen."""
        self._host, self._stop_seconds, self._silences = host, stop_seconds, silences
        self._spawning, self._stopping = threading.Lock(), threading.Event()
        self._children: list[Child] = []
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -KILL 0"],
            stdin=subprocess.PIPE,
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            with self._spawning:
                self._stopping.set()
            for child in reversed(self._children):  # the gateway drains before the rest go
                child.process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    child.process.wait(self._stop_seconds)
        finally:
            self._guard.communicate()
            for child in self._children:
                child.output.close()

    def start(
        self,
        name: str,
        port: int,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        config: str = "",
        probe: bytes = b"",
        host: str = "",
    ) -> Child:
        """Starts a child. `config` goes to its standard input, where other users cannot read it."""
        output = tempfile.TemporaryFile()  # noqa: SIM115
        logged = deque[bytes](maxlen=1)

        def spawn() -> "subprocess.Popen[bytes]":
            process = subprocess.Popen(
                command,
                env={**os.environ, **(env or {})},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.PIPE,
                process_group=self._guard.pid,
            )
            assert process.stdin is not None
            threading.Thread(target=_relay, args=[process.stderr, logged], daemon=True).start()
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(config.encode())
            return process

        child = Child(name, host or self._host, port, spawn, spawn(), probe, output, logged)
        self._children.append(child)
        return child

    def ensure_running(self, child: Child) -> None:
        with self._spawning:
            has_ended = child.process.poll() is not None and not self._stopping.is_set()
            if has_ended and fault_at(child.host, child.port):
                log.warning("%s stopped; starting it again", child.name)
                child.process = child.spawn()

    def revive(self) -> None:
        """Starts again each child that dies or freezes, until they are stopped."""
        while not self._stopping.wait(1):
            for child in self._children:
                self._end_if_frozen(child)
                try:
                    self.ensure_running(child)
                except OSError as error:  # such as no memory, which is no cause to end the rest
                    log.error("%s could not be started: %s", child.name, error)

    def wait_until_listening(self, *only: Child) -> None:
        for child in only or self._children:
            self._wait(child, lambda child: not fault_at(child.host, child.port))

    def wait_until_ready(self, child: Child) -> None:
        """Waits for the child to print that it is ready, which needs no credential."""
        self._wait(child, lambda child: b"ready on" in os.pread(child.output.fileno(), 2**16, 0))

    def _wait(self, child: Child, has_started: Callable[[Child], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not has_started(child):
            if child.process.poll() is not None or time.monotonic() > deadline:
                raise UnavailableError("start_failed", f"{child.name} did not start: {child.fault}")
            time.sleep(0.05)

    def _end_if_frozen(self, child: Child) -> None:
        if not child.probe or time.monotonic() < child.probed_at + _PROBE_SECONDS:
            return
        is_silent = fault_at(child.host, child.port, child.probe) == "silent"
        child.probed_at, child.silences = time.monotonic(), (child.silences + 1) * is_silent
        if child.silences >= self._silences and not self._stopping.is_set():
            log.warning("%s does not answer; ending it", child.name)
            child.process.kill()
            child.silences = 0
