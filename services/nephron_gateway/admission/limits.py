"""Turns calls away at once when taking them would only make every answer late."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any, NoReturn

import grpc

from nephron.engine.limits import MAX_BYTES
from nephron.errors import BusyError

_MAX_HELD_BYTES = 8 * MAX_BYTES
_LATE_SECONDS, _CALLS_WHEN_LATE = 2, 32
# The seconds and calls that make a backlog: at first, and for a while after there was one.
_PATIENT, _WARY, _WARY_SECONDS = (1, 8), (0.1, 1), 5
_TICK_SECONDS, _LONGEST_TICK_SECONDS = 0.05, 0.25


class TokenBucket:
    """A token bucket."""

    def __init__(self, per_second: float, most: float) -> None:
        self._per_second, self._most = per_second, most
        self._left, self._counted = most, time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        left = min(self._most, self._left + (now - self._counted) * self._per_second)
        self._left, self._counted = left - (left >= 1), now
        return left >= 1


class ConcurrencyLimiter:
    """Bounds the calls in progress. Each model has its own, so a slow one starves no other.

    It has fewer while its answers come late, or its queue would outlast its callers' deadlines.
    """

    def __init__(self, each: int) -> None:
        self.taken: dict[str, int] = defaultdict(int)
        self._late: dict[str, bool] = {}
        self._each, self._bytes = each, 0

    def take(self, queue: str, size: int) -> None:
        taken = self.taken[queue]
        full = taken >= self._each or (taken >= _CALLS_WHEN_LATE and self._late.get(queue))
        if full or self._bytes + size > _MAX_HELD_BYTES:
            raise overloaded()
        self.taken[queue] = taken + 1
        self._bytes += size

    def free(self, queue: str, size: int, seconds: float) -> None:
        self.taken[queue] = taken = self.taken[queue] - 1
        self._late[queue] = taken > 0 and seconds > _LATE_SECONDS
        self._bytes -= size


class Backlog:
    """Quick models are scored on the event loop, so their calls queue unseen inside gRPC.

    The gateway times that queue by joining it. While its own call is overdue, every call that
    it is handed has waited longer still.
    """

    def __init__(self) -> None:
        self._too_long = False
        self._ahead = 0  # calls that were seen while the probe waited

    def check(self) -> None:
        self._ahead += 1
        if self._too_long:
            raise overloaded()

    async def watch(self, address: str) -> NoReturn:
        wary_until = 0.0
        async with grpc.aio.insecure_channel(address) as channel:
            while True:
                await asyncio.sleep(2 * _TICK_SECONDS)
                probe = asyncio.create_task(_queue_at(channel))
                await self._bear_with(
                    probe, *(_WARY if time.monotonic() < wary_until else _PATIENT)
                )
                if not probe.done():
                    self._too_long = True
                    await probe
                    self._too_long = False
                    if self._ahead > _PATIENT[1]:
                        wary_until = time.monotonic() + _WARY_SECONDS

    async def _bear_with(self, probe: "asyncio.Task[None]", seconds: float, calls: int) -> None:
        """Neither one pause of the whole process nor a few long calls are a backlog."""
        self._ahead = 0
        while not probe.done() and (seconds > 0 or self._ahead < calls):
            start = time.monotonic()
            await asyncio.wait([probe], timeout=_TICK_SECONDS)
            seconds -= min(time.monotonic() - start, _LONGEST_TICK_SECONDS)


async def _queue_at(channel: grpc.aio.Channel) -> None:
    """There is no such method, but the call waits its turn to be told so."""
    call: Any = channel.unary_unary("/nephron.Backlog/Probe")
    with suppress(grpc.aio.AioRpcError):
        await call(b"")


def overloaded() -> BusyError:
    return BusyError("overloaded", "the gateway is overloaded; wait and try again")
