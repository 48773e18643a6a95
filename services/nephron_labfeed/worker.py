"""A loop that works off a queue in the store, and waits out whatever is down."""

import asyncio
import logging
import sqlite3
from abc import ABC, abstractmethod
from contextlib import suppress

from nephron.errors import NephronError

log = logging.getLogger(__name__)

_POLL_SECONDS, _LONGEST_PAUSE = 0.25, 10


class Worker(ABC):
    """Calls `step` until stopped, with growing pauses while it fails."""

    def __init__(self, name: str) -> None:
        self.name, self.stopping, self.problem = name, False, ""
        self._woken, self._stopped = asyncio.Event(), asyncio.Event()

    @abstractmethod
    async def step(self) -> bool:
        """Does some work, and says whether there was any."""

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self.stopping = True
        self._stopped.set()
        self.wake()

    async def run(self) -> None:
        pause = _POLL_SECONDS
        while not self.stopping:
            self._woken.clear()
            try:
                has_worked = await self.step()
            except (NephronError, OSError, sqlite3.Error) as error:
                self._report(str(error) or type(error).__name__)
                await _wait(self._stopped, pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
                continue
            pause = _POLL_SECONDS
            self._report("")
            if not has_worked:
                await _wait(self._woken, _POLL_SECONDS)

    def _report(self, problem: str) -> None:
        if problem and problem != self.problem:
            log.error("%s is held up, and will be tried again: %s", self.name, problem)
        elif self.problem and not problem:
            log.info("%s has resumed", self.name)
        self.problem = problem


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
