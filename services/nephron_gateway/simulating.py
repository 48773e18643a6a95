"""Passes SimulationService through to the simulation service, and caches small cohorts.

Chunks go through as bytes, so that a long run costs the gateway little.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any

import grpc

from nephron import rpc, wire
from nephron.errors import UnavailableError
from nephron.limits import SIMULATOR_LOAD_SECONDS
from nephron.v1 import simulation_pb2 as pb
from nephron_gateway.cache import Cache

NAME = pb.DESCRIPTOR.services_by_name["SimulationService"].full_name

_MAX_CACHED_PATIENTS = 10_000
_MAX_CACHED_BYTES = 4 * 2**20
_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    "grpc.enable_http_proxy": 0,
    "grpc.use_local_subchannel_pool": 1,  # or a failed connection's back-off outlives its call
}


class SimulationProxy:
    def __init__(self, locate: Callable[[], str], cache: Cache | None) -> None:
        """`locate` gives the service's address, and may block while it starts."""
        self._locate, self._cache = locate, cache

    def handlers(self) -> dict[str, rpc.Handler]:
        return {
            "Simulate": rpc.streaming(self._simulate),
            "ListSimulators": rpc.unary(partial(self._ask, "ListSimulators")),
            "GetSimulator": rpc.unary(partial(self._ask, "GetSimulator")),
        }

    async def _simulate(self, data: bytes) -> AsyncGenerator[bytes, None]:
        request = wire.parse(pb.SimulateRequest, data)
        small = request.patients <= _MAX_CACHED_PATIENTS and len(data) <= _MAX_CACHED_BYTES
        chunks = self._cached(self._cache, request) if self._cache and small else self._run(data)
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk

    async def _cached(
        self, cache: Cache, request: pb.SimulateRequest
    ) -> AsyncGenerator[bytes, None]:
        if not request.digest:  # it belongs in the key
            question = pb.GetSimulatorRequest(simulator=request.simulator).SerializeToString()
            answer = pb.GetSimulatorResponse.FromString(await self._ask("GetSimulator", question))
            request.digest = answer.simulator.model.digest
        data = request.SerializeToString(deterministic=True)
        key = cache.key_of(b"simulation " + data)
        (hit,) = await cache.get([key])
        if hit is not None:
            for chunk in pb.CachedCohort.FromString(hit).chunks:
                chunk.cached = True
                yield chunk.SerializeToString()
            return
        cohort, size = pb.CachedCohort(), 0
        async with aclosing(self._run(data)) as chunks:
            async for fresh in chunks:
                if (size := size + len(fresh)) <= _MAX_CACHED_BYTES:
                    cohort.chunks.add().MergeFromString(fresh)
                yield fresh
        if size <= _MAX_CACHED_BYTES:
            await cache.put({key: cohort.SerializeToString()})

    async def _run(self, data: bytes) -> AsyncGenerator[bytes, None]:
        async with self._channel() as channel:
            simulate: Any = channel.unary_stream(f"/{NAME}/Simulate")
            async for chunk in simulate(data):
                yield chunk

    async def _ask(self, method: str, data: bytes) -> bytes:
        async with self._channel() as channel:
            call: Any = channel.unary_unary(f"/{NAME}/{method}")
            answer: bytes = await call(data, timeout=SIMULATOR_LOAD_SECONDS)
            return answer

    @asynccontextmanager
    async def _channel(self) -> AsyncIterator[grpc.aio.Channel]:
        """One for each call. Closing it cancels the call, and so the service's work."""
        if not (address := await asyncio.to_thread(self._locate)):
            message = "this gateway has no simulation service; name one in the setting `simulation`"
            raise UnavailableError("simulation_unavailable", message)
        try:
            async with grpc.aio.insecure_channel(address, list(_OPTIONS.items())) as channel:
                yield channel
        except grpc.aio.AioRpcError as error:
            message = "the simulation service does not answer"
            silent = UnavailableError("simulation_unavailable", message)
            raise wire.read_failure(error) or silent from None
