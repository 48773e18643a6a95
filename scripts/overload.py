"""Offers a gateway ten times what it can answer: python scripts/overload.py

It starts its own gateway on loopback, with no cache. Calls are sent on schedule, whether or not
earlier ones were answered, and each answer must equal the one that the idle gateway gave.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import chdir

import grpc
import numpy as np
import psutil
import uvloop

from nephron import Client
from nephron.protocol import wire
from nephron.rows import stack
from nephron_cli.launcher.processes import Processes
from nephron_serving.ports import free_port

HOST = "127.0.0.1"
# A slow model's calls wait in the gateway, and a quick model's wait inside gRPC.
LOADS = {"phosphate-kinetics": 1, "panel-egfr@research": 2000}
OVERLOAD = 10


class Load:
    def __init__(self, channel, body, gateway):
        self._method = channel.unary_unary("/nephron.v1.GatewayService/ScoreBatch")
        self._body, self._gateway = body, gateway

    async def sustainable(self, seconds):
        """Calls a second, from four callers who each wait for their answer."""
        self._expected = await self._method(self._body, timeout=120)
        seen, start = defaultdict(list), time.perf_counter()

        async def caller():
            while time.perf_counter() < start + seconds:
                await self._call(seen)

        await asyncio.gather(*(caller() for _ in range(4)))
        return len(seen["OK"]) / (time.perf_counter() - start)

    async def offer(self, phase, rate, seconds):
        """Prints what became of the calls, and returns their statuses."""
        seen, memory, start = defaultdict(list), [], time.perf_counter()
        sent = 0
        async with asyncio.TaskGroup() as calls:
            while (elapsed := time.perf_counter() - start) < seconds:
                while sent < elapsed * rate:
                    calls.create_task(self._call(seen))
                    sent += 1
                memory.append(self._gateway.memory_info().rss / 2**20)
                await asyncio.sleep(0.01)
        quarters = " ".join(f"{max(part):.0f}" for part in np.array_split(memory, 4))
        print(f"  {phase}: {sent / seconds:,.0f} calls/s; most memory by quarter {quarters} MB")
        for status, latencies in sorted(seen.items()):
            median, slow = np.percentile(latencies, [50, 99]) * 1e3
            print(f"    {status:19}{len(latencies):7,}  p50 {median:,.0f} ms, p99 {slow:,.0f} ms")
        return set(seen)

    async def _call(self, seen):
        start = time.perf_counter()
        try:
            right = await self._method(self._body, timeout=30) == self._expected
            status = "OK" if right else "WRONG"
        except grpc.aio.AioRpcError as error:
            status = error.code().name
        seen[status].append(time.perf_counter() - start)


async def withstands(address, gateway, model, patients, seconds):
    with Client(address) as client:
        example = wire.read_row(client.describe(model).example)
    body = wire.batch_request(model, stack([example] * patients), {}).SerializeToString()
    async with grpc.aio.insecure_channel(address) as channel:
        rate = await (load := Load(channel, body, gateway)).sustainable(3)
        print(f"{model}, {patients:,} patients a call: sustains {rate:,.0f} calls/s")
        during = await load.offer("overload", OVERLOAD * rate, seconds)
        after = await load.offer("recovery", rate / 2, 3)
    return (during, after) == ({"OK", "RESOURCE_EXHAUSTED"}, {"OK"})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="of each overload")
    seconds = parser.parse_args().seconds
    for name in [name for name in os.environ if name.upper().startswith("NEPHRON_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as home, chdir(home), Processes(HOST) as processes:
        port = free_port(HOST)
        command = [sys.executable, "-m", "nephron_cli", "serve", "gateway", "--port", str(port)]
        child = processes.start("the gateway", port, command, {"NEPHRON_HOME": home})
        processes.wait_until_listening()
        gateway = psutil.Process(child.process.pid)
        passed = [
            uvloop.run(withstands(f"{HOST}:{port}", gateway, *load, seconds))
            for load in LOADS.items()
        ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
