"""Works through a stream of jobs on threads, in order and in flat memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Job = TypeVar("Job")
Done = TypeVar("Done")


def cores() -> int:
    """How many cores this process may use."""
    usable = getattr(os, "sched_getaffinity", None)
    return len(usable(0)) if usable else os.cpu_count() or 1


def in_order(work: Callable[[Job], Done], jobs: Iterable[Job], threads: int) -> Iterator[Done]:
    """Yields each job's result in order, working at most `threads` ahead of its reader."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Done]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(work, job))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def ahead(items: Iterator[Done]) -> Iterator[Done]:
    """Makes each item on another thread while its reader uses the one before.

    The first is made here, where Ctrl-C can stop it, as it may take the reading of a whole file.
    """
    made = list(islice(items, 1))
    with ThreadPoolExecutor(1) as pool:
        while made:
            coming = pool.submit(list, islice(items, 1))
            yield made.pop()
            made = coming.result()
