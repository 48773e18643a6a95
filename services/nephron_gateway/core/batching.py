"""Scores together the single patients that arrive together: a group costs little more than one."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from nephron.engine.version import Model
from nephron.errors import UnavailableError
from nephron.rows import Row
from nephron.runtime.logs import MAX_REQUEST_IDS, request_id

# Gives rows' answers, by position, as they become known.
Answer: TypeAlias = Callable[[Model, list[Row], Row], AsyncIterator[Iterable[tuple[int, bytes]]]]
Waiting: TypeAlias = list[tuple[Row, "asyncio.Future[bytes]"]]

_MAX_AWAITED = 32
_LEAST_WAIT_SECONDS, _MAX_WAIT_SECONDS = 0.002, 0.005
_IDLE_SECONDS = 0.02


@dataclass
class _Group:
    filled: "asyncio.Future[None]"
    waiting: Waiting = field(default_factory=list)
    request_ids: list[str] = field(default_factory=list)

    def release(self) -> None:
        if not self.filled.done():
            self.filled.set_result(None)


class MicroBatcher:
    """gRPC hands over calls one at a time, so under load a group waits briefly for company.

    How many it waits for grows while they come, and halves when they do not. A lone caller is
    never seen with company, and never waits; nor does the first after a pause. No group waits for
    another.
    """

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._loop = asyncio.get_running_loop()
        self._forming: dict[object, _Group] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._awaited, self._last_gathered, self._last_cost = 1.0, 0.0, 0.0

    def submit(self, model: Model, row: Row, options: Row) -> "asyncio.Future[bytes]":
        future = self._loop.create_future()
        if model.scorer.spec.slow:  # its patients go alone, so that none holds up another
            task = self._start(self._settle(model, [(row, future)], options))
            future.add_done_callback(lambda _: future.cancelled() and task.cancel())
            return future
        if not (group := self._forming.get(key := (model, repr(options)))):
            group = self._forming[key] = _Group(self._loop.create_future())
            self._start(self._gather(key, model, options))
        group.waiting.append((row, future))
        group.request_ids.append(request_id.get())
        if len(group.waiting) >= int(self._awaited):
            group.release()
        return future

    def expect_company(self) -> None:
        """Says that a caller sends its next patient without waiting for an answer."""
        self._awaited = max(2, self._awaited)

    def _start(self, work: Coroutine[None, None, None]) -> "asyncio.Task[None]":
        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _gather(self, key: object, model: Model, options: Row) -> None:
        group = self._forming[key]
        if not group.filled.done() and self._loop.time() < self._last_gathered + _IDLE_SECONDS:
            timer = self._loop.call_later(self._patience(), group.release)
            await group.filled
            timer.cancel()
        del self._forming[key]
        self._last_gathered = self._loop.time()
        if len(group.waiting) < int(self._awaited):
            self._awaited = max(1, self._awaited / 2)
        elif len(group.waiting) > 1:
            self._awaited = min(_MAX_AWAITED, max(2, self._awaited * 1.05))
        request_id.set(",".join(group.request_ids[:MAX_REQUEST_IDS]))
        started = time.perf_counter()
        await self._settle(model, group.waiting, options)
        self._last_cost = time.perf_counter() - started

    def _patience(self) -> float:
        """Longer for a large group, and where each group costs much, as in a remote placement."""
        filling = _MAX_WAIT_SECONDS * self._awaited / _MAX_AWAITED
        return min(_MAX_WAIT_SECONDS, max(_LEAST_WAIT_SECONDS, filling, 4 * self._last_cost))

    async def _settle(self, model: Model, group: Waiting, options: Row) -> None:
        if not (group := _unanswered(group)):
            return
        try:
            async for answers in self._answer(model, [row for row, _ in group], options):
                for position, answer in answers:
                    if not (future := group[position][1]).done():
                        future.set_result(answer)
        except Exception as error:
            group = _unanswered(group)
            if len(group) > 1 and not isinstance(error, UnavailableError):
                # The fault may lie with one patient, whose neighbours are strangers' requests.
                for half in (group[: len(group) // 2], group[len(group) // 2 :]):
                    await self._settle(model, half, options)
            else:
                for _, future in group:
                    future.set_exception(error)


def _unanswered(group: Waiting) -> Waiting:
    """A caller whose deadline has passed is done too."""
    return [(row, future) for row, future in group if not future.done()]
