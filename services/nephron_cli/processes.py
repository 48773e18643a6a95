"""Child processes that cannot outlive their launcher."""

import logging
import os
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn, Self

from nephron.errors import UnavailableError

log = logging.getLogger(__name__)

_START_SECONDS = 180
_STOP_SECONDS = 5


@dataclass
class Child:
    name: str
    port: int
    spawn: Callable[[], "subprocess.Popen[bytes]"]
    process: "subprocess.Popen[bytes]"


class Processes:
    """The children join the process group of a guard, which reads a pipe from the launcher.

    However the launcher ends, the system closes the pipe, and the guard kills the whole group.
    """

    def __init__(self, host: str) -> None:
        self._host = host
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
            for child in reversed(self._children):  # the gateway drains before the rest go
                child.process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    child.process.wait(_STOP_SECONDS)
        finally:
            self._guard.communicate()

    def start(
        self,
        name: str,
        port: int,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        config: str = "",
    ) -> Child:
        """`config` goes to standard input, where other users of the machine cannot read it."""

        def spawn() -> "subprocess.Popen[bytes]":
            process = subprocess.Popen(
                command,
                env={**os.environ, **(env or {})},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                process_group=self._guard.pid,
            )
            assert process.stdin is not None
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(config.encode())
            return process

        self._children.append(child := Child(name, port, spawn, spawn()))
        return child

    def ensure_running(self, child: Child) -> None:
        if child.process.poll() is not None and not self._listens(child.port):
            log.warning("%s stopped; starting it again", child.name)
            child.process = child.spawn()

    def revive_forever(self) -> NoReturn:
        while True:
            time.sleep(1)
            for child in self._children:
                self.ensure_running(child)

    def wait_until_listening(self, *only: Child) -> None:
        deadline = time.monotonic() + _START_SECONDS
        for child in only or self._children:
            while not self._listens(child.port):
                if child.process.poll() is not None or time.monotonic() > deadline:
                    raise UnavailableError("start_failed", f"{child.name} did not start")
                time.sleep(0.05)

    def _listens(self, port: int) -> bool:
        with suppress(OSError), socket.create_connection((self._host, port), timeout=1):
            return True
        return False
