import asyncio
import os
import sys
from itertools import count

import pytest

from nephron_gateway.scheduling import follow_load


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a batch policy")
def test_the_batch_policy_lasts_only_as_long_as_the_load():
    async def policies():
        calls = count(step=10_000)
        watching = asyncio.create_task(follow_load(lambda: next(calls)))
        await asyncio.sleep(0.2)
        busy, calls = os.sched_getscheduler(0), count(step=1)
        await asyncio.sleep(0.2)
        watching.cancel()
        return busy, os.sched_getscheduler(0)

    if os.sched_getscheduler(0) != os.SCHED_OTHER:
        pytest.skip("the tests run under another policy")
    assert asyncio.run(policies()) == (os.SCHED_BATCH, os.SCHED_OTHER)
