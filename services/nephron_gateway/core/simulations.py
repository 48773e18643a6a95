"""Passes SimulationService through to the simulation service, and caches small cohorts.

Chunks go through as bytes, so that a long run costs the gateway little.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any

import grpc

from nephron.engine.limits import SIMULATOR_LOAD_SECONDS
from nephron.errors import UnauthenticatedError, UnavailableError
from nephron.protocol import wire
from nephron.protocol.loopback import is_loopback
from nephron.protocol.tls import channel_credentials
from nephron.runtime.settings import Settings
from nephron.v1 import simulation_pb2 as pb
from nephron_gateway.admission.calls import Served
from nephron_gateway.admission.control import AdmissionControl, CallContext
from nephron_gateway.admission.metrics import counted
from nephron_gateway.backends.cache import Cache
from nephron_serving import rpc, tls

NAME = pb.DESCRIPTOR.services_by_name["SimulationService"].full_name

_MAX_CACHED_PATIENTS = 10_000
_MAX_CACHED_BYTES = 4 * 2**20
_SILENCE_MS = 5000
_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    "grpc.enable_http_proxy": 0,
    "grpc.use_local_subchannel_pool": 1,  # or a failed connection's back-off outlives its call
    # A run has no deadline. A service that is busy still answers pings, and a frozen one does not.
    "grpc.keepalive_time_ms": 2000,
    "grpc.keepalive_timeout_ms": _SILENCE_MS,
    "grpc.http2.ping_timeout_ms": _SILENCE_MS,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.min_reconnect_backoff_ms": _SILENCE_MS,  # in fact, how long connecting may take
}


class SimulationProxy:
    def __init__(
        self,
        settings: Settings,
        admission: AdmissionControl,
        locate: Callable[[], str],
        cache: Cache | None,
    ) -> None:
        """`locate` gives the service's address, and may block while it starts."""
        self._settings, self._admission, self._locate, self._cache = (
            settings,
            admission,
            locate,
            cache,
        )
        self._credentials = channel_credentials(settings.tls_ca)

    def handlers(self) -> dict[str, rpc.Handler]:
        names = ("ListSimulators", "GetSimulator")
        unary = {name: self._admission.unary(name, self._describe) for name in names}
        return unary | {"Simulate": rpc.streaming(self._simulate)}

    async def _describe(self, call: CallContext, data: bytes) -> bytes:
        call.caller.check_simulation()
        call.take_place(NAME, len(data))
        return await self._ask(call.rpc, data)

    async def _simulate(self, data: bytes, context: rpc.Context) -> AsyncGenerator[bytes, None]:
        with CallContext(
            self._admission, "Simulate", self._admission.access.credential(context)
        ) as call:
            call.admit()
            call.caller.check_simulation()
            call.take_place(NAME, len(data))
            request = wire.parse(pb.SimulateRequest, data)
            call.inputs = call.hashes.of_inputs(request)
            if not request.digest:  # it belongs in the cache's key and the audit log
                question = pb.GetSimulatorRequest(simulator=request.simulator).SerializeToString()
                answer = await self._ask("GetSimulator", question)
                request.digest = pb.GetSimulatorResponse.FromString(answer).simulator.model.digest
            small = request.patients <= _MAX_CACHED_PATIENTS and len(data) <= _MAX_CACHED_BYTES
            data = request.SerializeToString(deterministic=True)
            chunks = self._cached(self._cache, data) if self._cache and small else self._run(data)
            async with aclosing(chunks):
                async for chunk in chunks:
                    call.identify().check_simulation()
                    if not call.served.name:  # a chunk shows that there is such a simulator
                        first = pb.SimulateResponse.FromString(chunk)
                        call.served = Served(request.simulator, "", request.digest)
                        call.patients, call.cached = first.total, first.cached
                        call.record()
                    yield chunk

    async def _cached(self, cache: Cache, data: bytes) -> AsyncGenerator[bytes, None]:
        key = cache.key_of(b"simulation " + data)
        (hit,) = counted(await cache.get([key]))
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
            async for chunk in simulate(data, metadata=self._metadata()):
                yield chunk

    async def _ask(self, method: str, data: bytes) -> bytes:
        async with self._channel() as channel:
            call: Any = channel.unary_unary(f"/{NAME}/{method}")
            return bytes(
                await call(data, timeout=SIMULATOR_LOAD_SECONDS, metadata=self._metadata())
            )

    def _metadata(self) -> tuple[tuple[str, str], ...]:
        return tuple(tls.backend_access(self._settings)[0].items())

    @asynccontextmanager
    async def _channel(self) -> AsyncIterator[grpc.aio.Channel]:
        """One for each call. Closing it cancels the call, and so the service's work."""
        if not (address := await asyncio.to_thread(self._locate)):
            message = "this gateway has no simulation service; name one in the setting `simulation`"
            raise UnavailableError("simulation_unavailable", message)
        settings, options = self._settings, list(_OPTIONS.items())
        if is_loopback(address) and not (settings.tls_cert and settings.backend_tls):
            channel = grpc.aio.insecure_channel(address, options)
        else:
            channel = grpc.aio.secure_channel(address, self._credentials, options)
        try:
            async with channel:
                yield channel
        except grpc.aio.AioRpcError as error:
            failure = wire.read_failure(error)
            if failure and not isinstance(failure, UnauthenticatedError):
                raise failure from None
            fault = "has another service_secret" if failure else "does not answer"
            message = f"the simulation service {fault}"
            raise UnavailableError("simulation_unavailable", message) from None
