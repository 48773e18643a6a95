"""Micro-batching: scores single patients together, as a batch costs little more than one."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from nephron.engine.version import Model
from nephron.errors import UnavailableError
from nephron.rows import Row
from nephron.runtime.logs import MAX_REQUEST_IDS, request_id
from nephron.v1.gateway_pb2 import ScoreResponse

Pending: TypeAlias = "asyncio.Future[ScoreResponse]"
# Gives rows' answers, by position, as they become known.
Answer: TypeAlias = Callable[
    [Model, list[Row], Row], AsyncIterator[Iterable[tuple[int, ScoreResponse]]]
]
Waiting: TypeAlias = list[tuple[Row, Pending]]

_MAX_TARGET_SIZE = 32
_LEAST_WAIT_SECONDS, _MAX_WAIT_SECONDS = 0.002, 0.005
_IDLE_SECONDS = 0.02


@dataclass
class _Forming:
    filled: "asyncio.Future[None]"
    waiting: Waiting = field(default_factory=list)
    request_ids: list[str] = field(default_factory=list)

    def release(self) -> None:
        if not self.filled.done():
            self.filled.set_result(None)


class MicroBatcher:
    """Gathers single calls for the same version and options. Under load, a batch waits briefly.

    The size that it waits for grows while batches fill, and halves when they do not. So a lone
    caller never waits, nor does the first after a pause. No batch waits for another.
    """

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._loop = asyncio.get_running_loop()
        self._forming: dict[object, _Forming] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._target_size, self._last_gathered, self._last_cost = 1.0, 0.0, 0.0

    def submit(self, model: Model, row: Row, options: Row) -> Pending:
        """Adds a patient to the batch that is forming, and returns the future response."""
        future = self._loop.create_future()
        if model.scorer.spec.slow:  # its patients go alone, so that none holds up another
            task = self._start(self._settle(model, [(row, future)], options))
            future.add_done_callback(lambda _: future.cancelled() and task.cancel())
            return future
        if not (batch := self._forming.get(key := (model, repr(options)))):
            batch = self._forming[key] = _Forming(self._loop.create_future())
            self._start(self._gather(key, model, options))
        batch.waiting.append((row, future))
        batch.request_ids.append(request_id.get())
        if len(batch.waiting) >= int(self._target_size):
            batch.release()
        return future

    def expect_more(self) -> None:
        """Notes that a caller sends its next patient without waiting for an answer."""
        self._target_size = max(2, self._target_size)

    def _start(self, work: Coroutine[None, None, None]) -> "asyncio.Task[None]":
        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _gather(self, key: object, model: Model, options: Row) -> None:
        batch = self._forming[key]
        if not batch.filled.done() and self._loop.time() < self._last_gathered + _IDLE_SECONDS:
            timer = self._loop.call_later(self._wait_seconds(), batch.release)
            await batch.filled
            timer.cancel()
        del self._forming[key]
        self._last_gathered = self._loop.time()
        if len(batch.waiting) < int(self._target_size):
            self._target_size = max(1, self._target_size / 2)
        elif len(batch.waiting) > 1:
            self._target_size = min(_MAX_TARGET_SIZE, max(2, self._target_size * 1.05))
        request_id.set(",".join(batch.request_ids[:MAX_REQUEST_IDS]))
        started = time.perf_counter()
        await self._settle(model, batch.waiting, options)
        self._last_cost = time.perf_counter() - started

    def _wait_seconds(self) -> float:
        """How long to wait: longer for a large batch, or a costly one, as in a remote placement."""
        filling = _MAX_WAIT_SECONDS * self._target_size / _MAX_TARGET_SIZE
        return min(_MAX_WAIT_SECONDS, max(_LEAST_WAIT_SECONDS, filling, 4 * self._last_cost))

    async def _settle(self, model: Model, batch: Waiting, options: Row) -> None:
        if not (batch := _unanswered(batch)):
            return
        try:
            async for answers in self._answer(model, [row for row, _ in batch], options):
                for position, answer in answers:
                    if not (future := batch[position][1]).done():
                        future.set_result(answer)
        except Exception as error:
            batch = _unanswered(batch)
            if len(batch) > 1 and not isinstance(error, UnavailableError):
                # The fault may lie with one patient, whose neighbours are strangers' requests.
                for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
                    await self._settle(model, half, options)
            else:
                for _, future in batch:
                    future.set_exception(error)


def _unanswered(batch: Waiting) -> Waiting:
    """The patients whose callers still wait: not answered, and not past their deadline."""
    return [(row, future) for row, future in batch if not future.done()]
