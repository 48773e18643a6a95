"""Passes simulations through to their service, and caches small cohorts."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from nephron.protocol import wire
from nephron.v1 import simulation_pb2 as pb
from nephron_gateway.admission.access import Credential
from nephron_gateway.admission.calls import Served
from nephron_gateway.admission.control import AdmissionControl, CallContext
from nephron_gateway.backends.cache import Cache
from nephron_gateway.backends.simulation import SimulationBackend

_MAX_CACHED_PATIENTS = 10_000
_MAX_CACHED_BYTES = 4 * 2**20
_QUEUE = "simulation service"  # no model's name has a space


class SimulationProxy:
    """The gateway's operations on simulators."""

    def __init__(
        self, admission: AdmissionControl, backend: SimulationBackend, cache: Cache | None
    ) -> None:
        self._admission, self._backend, self._cache = admission, backend, cache

    async def describe(
        self, call: CallContext, request: pb.ListSimulatorsRequest | pb.GetSimulatorRequest
    ) -> Any:
        """Answers ListSimulators or GetSimulator."""
        call.caller.check_simulation()
        call.occupy(_QUEUE)
        return await self._backend.ask(request)

    async def simulate(self, credential: Credential, data: bytes) -> AsyncGenerator[bytes, None]:
        """Admits a serialised SimulateRequest, and yields each serialised SimulateResponse."""
        with CallContext(self._admission, "Simulate", credential, len(data)) as call:
            call.admit()
            call.caller.check_simulation()
            call.occupy(_QUEUE)
            request = wire.parse(pb.SimulateRequest, data)
            call.inputs = self._admission.audit.hashes.of_inputs(request)
            if not request.digest:  # it belongs in the cache's key and the audit log
                found = await self._backend.ask(pb.GetSimulatorRequest(simulator=request.simulator))
                request.digest = found.simulator.model.digest
            small = request.patients <= _MAX_CACHED_PATIENTS and len(data) <= _MAX_CACHED_BYTES
            data = request.SerializeToString(deterministic=True)
            cache = self._cache if small else None
            chunks = self._cached(cache, data) if cache else self._backend.simulate(data)
            async with aclosing(chunks):
                async for chunk in chunks:
                    call.authenticate().check_simulation()
                    if not call.served.name:  # a chunk shows that there is such a simulator
                        first = pb.SimulateResponse.FromString(chunk)
                        call.served = Served(request.simulator, "", request.digest)
                        call.patients, call.cached = first.total, first.cached
                        call.record()
                    yield chunk

    async def _cached(self, cache: Cache, data: bytes) -> AsyncGenerator[bytes, None]:
        key = cache.key("simulation", data)
        (hit,) = await cache.get([key])
        if hit is not None:
            for chunk in pb.CachedCohort.FromString(hit).chunks:
                chunk.cached = True
                yield chunk.SerializeToString()
            return
        cohort, size = pb.CachedCohort(), 0
        async with aclosing(self._backend.simulate(data)) as chunks:
            async for fresh in chunks:
                if (size := size + len(fresh)) <= _MAX_CACHED_BYTES:
                    cohort.chunks.add().MergeFromString(fresh)
                yield fresh
        if size <= _MAX_CACHED_BYTES:
            await cache.put({key: cohort.SerializeToString()})
