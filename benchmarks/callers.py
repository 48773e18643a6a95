"""The load generator: sends encoded requests over gRPC or HTTP, and keeps the replies."""

import asyncio
import time
from contextlib import asynccontextmanager
from functools import partial

import aiohttp
import grpc


@asynccontextmanager
async def calling(address, path, callers):
    """Gives a function from bodies to their replies and latencies. No callers means a stream."""
    async with asyncio.timeout(120):
        if address.startswith("http"):
            headers = {"Content-Type": "application/json"}
            async with aiohttp.ClientSession(address, headers=headers) as session:
                yield partial(_in_turns, partial(_post, session, path), callers)
            return
        options = [("grpc.max_receive_message_length", -1)]
        async with grpc.aio.insecure_channel(address, options) as channel:
            if callers:
                yield partial(_in_turns, channel.unary_unary(path), callers)
            else:
                yield partial(_streamed, channel.stream_stream(path))


async def _post(session, path, body):
    async with session.post(path, data=body, raise_for_status=True) as reply:
        return await reply.read()


async def _in_turns(call, callers, bodies):
    replies, latencies, turns = [None] * len(bodies), [], iter(range(len(bodies)))

    async def caller():
        for turn in turns:
            start = time.perf_counter()
            replies[turn] = await call(bodies[turn])
            latencies.append(time.perf_counter() - start)

    await asyncio.gather(*(caller() for _ in range(callers)))
    return replies, latencies


async def _streamed(call, bodies):
    return [reply async for reply in call(iter(bodies))], []
