"""The gateway's client of the simulation service."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc

from nephron.engine.limits import SIMULATOR_LOAD_SECONDS
from nephron.errors import UnauthenticatedError, UnavailableError
from nephron.protocol import wire
from nephron.protocol.loopback import is_loopback
from nephron.protocol.tls import channel_credentials
from nephron.runtime.settings import Settings
from nephron.v1 import simulation_pb2 as pb
from nephron.v1.simulation_pb2_grpc import SimulationServiceStub
from nephron_serving.rpc import SIMULATION_SERVICE
from nephron_serving.tls import backend_access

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


class SimulationBackend:
    """Calls the service at the address that `locate` gives. That may block while it starts."""

    def __init__(self, settings: Settings, locate: Callable[[], str]) -> None:
        self._settings, self._locate = settings, locate
        self._credentials = channel_credentials(settings.tls_ca)

    async def simulate(self, request: bytes) -> AsyncGenerator[bytes, None]:
        """Passes chunks on unparsed, so that a long run costs the gateway little."""
        async with self._channel() as channel:
            simulate: Any = channel.unary_stream(f"/{SIMULATION_SERVICE}/Simulate")
            async for chunk in simulate(request, metadata=self._metadata()):
                yield chunk

    async def ask(self, request: pb.ListSimulatorsRequest | pb.GetSimulatorRequest) -> Any:
        """Returns the response of the method that takes this request."""
        method = type(request).__name__.removesuffix("Request")
        async with self._channel() as channel:
            call = getattr(SimulationServiceStub(channel), method)
            return await call(request, timeout=SIMULATOR_LOAD_SECONDS, metadata=self._metadata())

    def _metadata(self) -> tuple[tuple[str, str], ...]:
        return tuple(backend_access(self._settings)[0].items())

    @asynccontextmanager
    async def _channel(self) -> AsyncIterator[grpc.aio.Channel]:
        """Opens a channel for one call. Closing it cancels the call, and so the service's work."""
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
