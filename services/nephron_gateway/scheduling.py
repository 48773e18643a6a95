"""While calls pour in, keeps the gateway's threads from interrupting each other.

gRPC hands each call between threads several times. Under Linux's batch policy a thread that wakes
lets the running one go on, and then finds more to do, which saves about a fifth of the CPU. On a
busy machine it would delay a lone call, so it applies only under load.
"""

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_TICK_SECONDS = 0.05
_BUSY_CALLS_A_SECOND = 2500  # more than one caller can make, waiting for each answer


async def follow_load(calls_so_far: Callable[[], int]) -> None:
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        return  # a policy that the site chose stays
    was_busy = False
    while True:
        before = calls_so_far()
        await asyncio.sleep(_TICK_SECONDS)
        if (busy := calls_so_far() - before > _BUSY_CALLS_A_SECOND * _TICK_SECONDS) != was_busy:
            was_busy, policy = busy, os.SCHED_BATCH if busy else os.SCHED_OTHER
            for thread in Path("/proc/self/task").glob("*"):
                with suppress(OSError):  # it has ended, or a sandbox forbids this
                    os.sched_setscheduler(int(thread.name), policy, os.sched_param(0))
