"""Shares a server between slow models' callers, and keeps them out of quick models' way."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from nephron.contract.columns import Columns, take
from nephron.engine.scorer import ENGINE, Batch
from nephron.engine.version import Model
from nephron.rows import Row
from nephron_serving import threads

Run: TypeAlias = Callable[[Columns, int], Awaitable[Batch]]

_PIECE_SECONDS = 0.05
_TURN_SECONDS = 0.1
_MAX_THREADS = 4
_NICENESS = 5


async def validate(model: Model, columns: Columns, size: int, options: Row) -> Batch:
    """Validates patients, on a thread if that would hold up the event loop."""
    long = threads.is_long(columns, size)
    return await threads.run(lambda: model.scorer.validate(columns, size, options), long)


class SlowModelScheduler:
    """Queues requests by plugin and engine. They take turns, a piece of each at a time.

    So a large batch holds up no single patient, and a caller who has gone costs one more piece.
    """

    def __init__(self, yielding: bool = False) -> None:
        """`yielding` lowers the threads' priority. That does not suit a gateway, whose event
        loop would wait for the interpreter while one of them waited for a core."""
        self._queues: dict[object, _Queue] = defaultdict(lambda: _Queue(yielding))

    async def run(
        self, model: Model, columns: Columns, size: int, options: Row, remote: Run | None = None
    ) -> Batch:
        """Scores valid patients: here, or through `remote`."""
        if not (size and model.scorer.spec.slow):
            if remote and size:
                return await remote(columns, size)
            long = threads.is_long(columns, size)
            return await threads.run(lambda: model.scorer.run(columns, size, options), long)

        queue = self._queues[model.version.plugin, options.get(ENGINE)]

        def local(piece: Columns, count: int) -> Awaitable[Batch]:
            return asyncio.wrap_future(
                queue.threads.submit(model.scorer.run, piece, count, options)
            )

        pieces, done, count = [], 0, 1
        while count := min(count, size - done):
            piece = take(columns, np.arange(done, done + count))
            answers, seconds = await queue.in_turn(remote or local, piece, count)
            pieces.append(answers)
            done += count
            count = max(1, int(count * min(2, _PIECE_SECONDS / seconds)))
        return pieces[0] if size == 1 else await asyncio.to_thread(Batch.joined, pieces)


def _lower_priority() -> None:
    with suppress(OSError):  # the priority is lower already
        os.setpriority(os.PRIO_PROCESS, 0, _NICENESS)  # on Linux, of this thread alone


class _Queue:
    """Runs one piece at a time, as more threads would keep the event loop from the interpreter.

    A piece that outlasts its turn is overtaken, until `_MAX_THREADS` of them are under way.
    """

    def __init__(self, yielding: bool) -> None:
        self.threads = ThreadPoolExecutor(
            _MAX_THREADS, "slow", _lower_priority if yielding else None
        )
        self._turn, self._slots = asyncio.Lock(), asyncio.Semaphore(_MAX_THREADS)
        self._latest: asyncio.Future[Batch] | None = None

    async def in_turn(self, run: Run, columns: Columns, size: int) -> tuple[Batch, float]:
        """Returns the answers, and the seconds that they took once their turn had come."""
        async with self._turn:
            if self._latest and not self._latest.done():
                await asyncio.wait([self._latest], timeout=_TURN_SECONDS)
            await self._slots.acquire()
            start = time.perf_counter()
            work = self._latest = asyncio.ensure_future(run(columns, size))
        # Work cannot be stopped halfway, so it keeps its slot even if its caller has gone.
        work.add_done_callback(lambda _: self._slots.release())
        return await asyncio.shield(work), time.perf_counter() - start
