"""Turns calls away at once when taking them would only make every answer late."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine
from typing import NoReturn

from nephron.engine.limits import MAX_BYTES
from nephron.errors import BusyError

_MAX_HELD_BYTES = 8 * MAX_BYTES
_LATE_SECONDS, _CALLS_WHEN_LATE = 2, 32
# The seconds and calls that make a backlog: at first, and for a while after there was one.
_LENIENT, _STRICT, _STRICT_SECONDS = (1, 8), (0.1, 1), 5
_TICK_SECONDS, _LONGEST_TICK_SECONDS = 0.05, 0.25


class TokenBucket:
    """A rate limit: `per_second` calls a second, in bursts of up to `most`."""

    def __init__(self, per_second: float, most: float) -> None:
        self._per_second, self._most = per_second, most
        self._left, self._counted = most, time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        left = min(self._most, self._left + (now - self._counted) * self._per_second)
        self._left, self._counted = left - (left >= 1), now
        return left >= 1


class ConcurrencyLimiter:
    """Bounds the calls in progress for each model, so that a slow one starves no other.

    A model gets fewer while its answers come late, or its callers would time out in the queue.
    """

    def __init__(self, each: int) -> None:
        self.taken: dict[str, int] = defaultdict(int)
        self._late: dict[str, bool] = {}
        self._each, self._bytes = each, 0

    def acquire(self, queue: str, size: int) -> None:
        """Counts a call of `size` bytes in, or raises BusyError."""
        taken = self.taken[queue]
        full = taken >= self._each or (taken >= _CALLS_WHEN_LATE and self._late.get(queue))
        if full or self._bytes + size > _MAX_HELD_BYTES:
            raise _overloaded()
        self.taken[queue] = taken + 1
        self._bytes += size

    def release(self, queue: str, size: int, seconds: float) -> None:
        """Counts out a call that took `seconds`."""
        self.taken[queue] = taken = self.taken[queue] - 1
        self._late[queue] = taken > 0 and seconds > _LATE_SECONDS
        self._bytes -= size


class Backlog:
    """Sheds load while calls queue too long inside the transport, where they cannot be counted.

    Quick models are scored on the event loop, so that is where their calls wait. A probe times
    the queue by joining it. While it is overdue, every call that comes out has waited longer.
    """

    def __init__(self) -> None:
        self._too_long = False
        self._ahead = 0  # calls that were seen while the probe waited

    def check(self) -> None:
        self._ahead += 1
        if self._too_long:
            raise _overloaded()

    async def watch(self, send_probe: Callable[[], Coroutine[None, None, None]]) -> NoReturn:
        """Keeps sending probes. `send_probe` returns once its call has been through the queue."""
        strict_until = 0.0
        while True:
            await asyncio.sleep(2 * _TICK_SECONDS)
            probe = asyncio.create_task(send_probe())
            await self._wait_for(probe, *(_STRICT if time.monotonic() < strict_until else _LENIENT))
            if not probe.done():
                self._too_long = True
                await probe
                self._too_long = False
                if self._ahead > _LENIENT[1]:
                    strict_until = time.monotonic() + _STRICT_SECONDS

    async def _wait_for(self, probe: "asyncio.Task[None]", seconds: float, calls: int) -> None:
        """Waits until both limits are passed. One pause, or a few long calls, are no backlog."""
        self._ahead = 0
        while not probe.done() and (seconds > 0 or self._ahead < calls):
            start = time.monotonic()
            await asyncio.wait([probe], timeout=_TICK_SECONDS)
            seconds -= min(time.monotonic() - start, _LONGEST_TICK_SECONDS)


def _overloaded() -> BusyError:
    return BusyError("overloaded", "the gateway is overloaded; wait and try again")
