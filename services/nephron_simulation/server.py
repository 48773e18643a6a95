"""Serves SimulationService until it is told to stop."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor

import uvloop

from nephron.contract.plugin import installed_plugins
from nephron.errors import UnavailableError
from nephron.protocol import wire
from nephron.runtime.settings import Settings
from nephron.simulation.local import LocalSimulations
from nephron.v1 import simulation_pb2 as pb
from nephron_serving import rpc, tls
from nephron_serving.ports import free_port

log = logging.getLogger(__name__)

_MAX_RUNS = 16
_NICENESS = 10


class SimulationService:
    """Runs simulations for the gateway, a limited number at once."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._simulations = LocalSimulations(settings.scheduler, settings.simulation_threads)
        self._slots = asyncio.Semaphore(_MAX_RUNS)

    def handlers(self) -> dict[str, rpc.Handler]:
        return {
            "Simulate": rpc.streaming(self._simulate),
            "ListSimulators": rpc.unary(self._list_simulators),
            "GetSimulator": rpc.unary(self._get_simulator),
        }

    def authenticate(self, context: rpc.Context) -> None:
        tls.authenticate_gateway(self._settings, rpc.headers(context))

    async def _simulate(self, data: bytes, context: rpc.Context) -> AsyncGenerator[bytes, None]:
        self.authenticate(context)
        log.debug("a simulation begins")
        chunks = self._simulations.chunks(wire.parse(pb.SimulateRequest, data))
        if self._slots.locked():
            message = f"{_MAX_RUNS} simulations are running; try again when one has ended"
            raise UnavailableError("simulation_busy", message)
        async with self._slots:
            # A generator cannot be closed while it runs. One thread for both keeps them in turn.
            thread = ThreadPoolExecutor(1)
            try:
                while chunk := await asyncio.wrap_future(thread.submit(next, chunks, b"")):
                    yield chunk
            finally:
                thread.submit(chunks.close)
                thread.shutdown(wait=False)

    async def _list_simulators(self, data: bytes, context: rpc.Context) -> bytes:
        self.authenticate(context)
        simulators = await asyncio.to_thread(self._simulations.simulators)
        return pb.ListSimulatorsResponse(simulators=simulators).SerializeToString()

    async def _get_simulator(self, data: bytes, context: rpc.Context) -> bytes:
        self.authenticate(context)
        name = wire.parse(pb.GetSimulatorRequest, data).simulator
        simulator = await asyncio.to_thread(self._simulations.describe_simulator, name)
        return pb.GetSimulatorResponse(simulator=simulator).SerializeToString()


def serve(settings: Settings, port: int, on_ready: Callable[[str], None]) -> None:
    """Runs the service until a signal stops it. `on_ready` is given its address."""
    certificate = tls.backend_certificate(settings)
    installed_plugins()  # now, and not at a low priority while a caller waits
    os.nice(_NICENESS)  # on a shared machine, scoring comes first
    address = settings.address(free_port(settings.host, port))

    async def run() -> None:
        service = SimulationService(settings)
        services = {rpc.SIMULATION_SERVICE: service.handlers()}
        server = rpc.Server(services, service.authenticate, settings.connection_seconds)
        server.listen(address, tls.server_credentials(*certificate) if certificate else None)
        await server.run(lambda: on_ready(address), settings.drain_seconds)

    uvloop.run(run())
