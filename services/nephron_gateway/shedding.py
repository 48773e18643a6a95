"""Turns calls away at once when taking them would only make every answer late."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from typing import Any, NoReturn

import grpc

from nephron.errors import BusyError
from nephron.limits import MAX_BYTES

_MAX_HELD_BYTES = 8 * MAX_BYTES
_TICK_SECONDS = 0.05
_PATIENT_TICKS, _WARY_TICKS = 20, 2
_WARY_SECONDS = 2


class Allowance:
    """A token bucket."""

    def __init__(self, per_second: float, most: float) -> None:
        self._per_second, self._most = per_second, most
        self._left, self._counted = most, time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        left = min(self._most, self._left + (now - self._counted) * self._per_second)
        self._left, self._counted = left - (left >= 1), now
        return left >= 1


class Places:
    """Bounds the calls in progress. Each model has its own, so a slow one starves no other."""

    def __init__(self, each: int) -> None:
        self.taken: Counter[str] = Counter()
        self._each, self._bytes = each, 0

    def take(self, queue: str, size: int) -> None:
        if self.taken[queue] >= self._each or self._bytes + size > _MAX_HELD_BYTES:
            raise overloaded()
        self.taken[queue] += 1
        self._bytes += size

    def free(self, queue: str, size: int) -> None:
        self.taken[queue] -= 1
        self._bytes -= size


class Backlog:
    """Quick models are scored on the event loop, so their calls queue unseen inside gRPC.

    The gateway times that queue by joining it. While its own call is overdue, every call that
    it is handed has waited longer still.
    """

    def __init__(self) -> None:
        self.too_long = False

    async def watch(self, address: str) -> NoReturn:
        wary_until = 0.0
        async with grpc.aio.insecure_channel(address) as channel:
            while True:
                await asyncio.sleep(2 * _TICK_SECONDS)
                probe = asyncio.create_task(_queue_at(channel))
                # In ticks, so that one pause of the whole process is not taken for a backlog.
                for _ in range(_WARY_TICKS if time.monotonic() < wary_until else _PATIENT_TICKS):
                    if (await asyncio.wait([probe], timeout=_TICK_SECONDS))[0]:
                        break
                else:
                    self.too_long = True
                    await probe
                    self.too_long, wary_until = False, time.monotonic() + _WARY_SECONDS


async def _queue_at(channel: grpc.aio.Channel) -> None:
    """There is no such method, but the call waits its turn to be told so."""
    call: Any = channel.unary_unary("/nephron.Backlog/Probe")
    with suppress(grpc.aio.AioRpcError):
        await call(b"")


def overloaded() -> BusyError:
    return BusyError("overloaded", "the gateway is overloaded; wait and try again")
