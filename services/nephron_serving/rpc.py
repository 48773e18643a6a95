"""A gRPC server whose methods take and give bytes, so that a garbled one gets the right status."""

import asyncio
import gc
import signal
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from typing import Any, TypeAlias

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest

from nephron.engine.limits import MAX_BYTES
from nephron.errors import NephronError
from nephron.protocol.wire import parse, write_trailers
from nephron.runtime.logs import request_id
from nephron_serving.failures import reportable

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"
Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"

GATEWAY_SERVICE, SIMULATION_SERVICE = "nephron.v1.GatewayService", "nephron.v1.SimulationService"

_GOAWAY_SECONDS = 0.1  # for callers to hear that they must reconnect
_OPTIONS = {
    "grpc.so_reuseport": 0,  # or a second server would quietly share the port
    "grpc.max_receive_message_length": MAX_BYTES,
    "grpc.max_concurrent_streams": 1024,  # a connection's further calls wait at its own end
    "grpc.http2.min_ping_interval_without_data_ms": 1000,  # callers may check for a freeze
    "grpc.keepalive_permit_without_calls": 1,  # also while they are idle
    "grpc.keepalive_time_ms": 60_000,  # or a caller that vanished would hold its streams for hours
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.enable_channelz": 0,
}


class Server:
    """A gRPC server with health checks, open to all, and reflection, behind `authenticate`."""

    def __init__(
        self,
        services: Mapping[str, dict[str, Handler]],
        authenticate: Callable[[Context], object],
        connection_seconds: float,
    ) -> None:
        """Callers reconnect after `connection_seconds`, and so may reach a newer replica."""
        self.serving = False
        age = {"grpc.max_connection_age_ms": int(1000 * connection_seconds)}
        self._server = grpc.aio.server(options=list((_OPTIONS | age).items()))
        self._names = [*services, health.SERVICE_NAME, reflection.SERVICE_NAME]
        described = {reflection.SERVICE_NAME: _reflection(self._names, authenticate)}
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(*s) for s in {**services, **described}.items()]
        )

    def listen(self, address: str, credentials: grpc.ServerCredentials | None = None) -> None:
        if credentials:
            self._server.add_secure_port(address, credentials)
        else:
            self._server.add_insecure_port(address)

    async def run(
        self,
        on_ready: Callable[[], None],
        drain_seconds: float,
        drain: Callable[[], AbstractAsyncContextManager[None]] = nullcontext,
    ) -> None:
        """Serves until a signal says to stop, and then lets calls in progress finish.

        Stopping cancels the calls that gRPC has not yet handed over, so it is done inside `drain`.
        """
        checks = health.aio.HealthServicer()
        for name in self._names:
            await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, self._server)
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        gc.freeze()  # or every full collection walks all that was imported
        await self._server.start()
        self.serving = True
        on_ready()
        await stop.wait()
        self.serving = False
        await checks.enter_graceful_shutdown()
        async with drain():
            stopping = asyncio.create_task(self._server.stop(drain_seconds))
            await asyncio.wait([stopping], timeout=_GOAWAY_SECONDS)
        await stopping


def headers(context: Context) -> dict[str, Any]:
    return dict(context.invocation_metadata() or ())


def unary(method: Callable[[bytes, Context], Awaitable[bytes]]) -> Handler:
    """Makes the handler of a method with one request and one response."""

    async def handle(data: bytes, context: Context) -> bytes | None:
        try:
            return await method(data, context)
        except Exception as error:
            return await _abort(context, error)

    return grpc.unary_unary_rpc_method_handler(handle)


def streaming(method: Callable[[bytes, Context], AsyncGenerator[bytes, None]]) -> Handler:
    """Makes the handler of a method that yields its responses."""

    async def handle(data: bytes, context: Context) -> None:
        async with aclosing(method(data, context)) as messages:
            while (message := await _next(messages, context)) is not None:
                try:
                    await context.write(message)  # waits while the caller is not reading
                except grpc.aio.InternalError:  # the caller hung up just then
                    return

    return grpc.unary_stream_rpc_method_handler(handle)


def duplex(method: Callable[[AsyncIterator[bytes], Context], Awaitable[None]]) -> Handler:
    """Makes the handler of a method that reads a stream and writes its own responses."""

    async def handle(messages: AsyncIterator[bytes], context: Context) -> None:
        try:
            await method(messages, context)
        except NephronError as error:
            await _abort(context, error)

    return grpc.stream_stream_rpc_method_handler(handle)


def _reflection(names: list[str], authenticate: Callable[[Context], object]) -> dict[str, Handler]:
    servicer: Any = reflection.aio.ReflectionServicer(names)

    async def reflect(messages: AsyncIterator[bytes], context: Context) -> None:
        async def requests() -> AsyncIterator[ServerReflectionRequest]:
            async for data in messages:
                authenticate(context)
                yield parse(ServerReflectionRequest, data)

        authenticate(context)
        async for response in servicer.ServerReflectionInfo(requests(), context):
            await context.write(response.SerializeToString())

    return {"ServerReflectionInfo": duplex(reflect)}


async def _next(messages: AsyncGenerator[bytes, None], context: Context) -> bytes | None:
    try:
        return await anext(messages, None)
    except Exception as error:
        return await _abort(context, error)


async def _abort(context: Context, cause: Exception) -> bytes | None:
    """Ends the call with the status of an error. No other code chooses a status."""
    error = reportable(cause)
    trailers = (*write_trailers(error), ("nephron-request-id", request_id.get()))
    await context.abort(grpc.StatusCode[error.status], error.message, trailers)
