"""What Nephron's gRPC servers share. Methods take and give bytes, so that even a garbled
message gets the right status."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any, TypeAlias

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from nephron.errors import NephronError
from nephron.limits import MAX_BYTES
from nephron.wire import write_trailers

log = logging.getLogger(__name__)

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"
Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"

_GRACE_SECONDS = 3
_OPTIONS = {
    "grpc.so_reuseport": 0,  # or a second server would quietly share the port
    "grpc.max_receive_message_length": MAX_BYTES,
    "grpc.enable_channelz": 0,
}


async def serve(
    services: Mapping[str, dict[str, Handler]], address: str, on_ready: Callable[[str], None]
) -> None:
    """Serves, with health checks and reflection, until a signal says to stop."""
    server = grpc.aio.server(options=list(_OPTIONS.items()))
    server.add_insecure_port(address)
    checks = health.aio.HealthServicer()
    for name, handlers in services.items():
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = [*services, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server)

    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    gc.freeze()  # or every full collection walks all that was imported
    await server.start()
    on_ready(address)
    await stop.wait()
    await checks.enter_graceful_shutdown()
    await server.stop(_GRACE_SECONDS)


def unary(method: Callable[[bytes], Awaitable[bytes]]) -> Handler:
    async def handle(data: bytes, context: Context) -> bytes | None:
        try:
            return await method(data)
        except Exception as error:
            return await _abort(context, error)

    return grpc.unary_unary_rpc_method_handler(handle)


def streaming(method: Callable[[bytes], AsyncGenerator[bytes, None]]) -> Handler:
    async def handle(data: bytes, context: Context) -> None:
        async with aclosing(method(data)) as messages:
            while (message := await _next(messages, context)) is not None:
                await context.write(message)  # waits while the caller is not reading

    return grpc.unary_stream_rpc_method_handler(handle)


async def _next(messages: AsyncGenerator[bytes, None], context: Context) -> bytes | None:
    try:
        return await anext(messages, None)
    except Exception as error:
        return await _abort(context, error)


async def _abort(context: Context, cause: Exception) -> bytes | None:
    """The one place where an error becomes a status."""
    error = reportable(cause)
    await context.abort(grpc.StatusCode[error.status], error.message, write_trailers(error))


def reportable(error: Exception) -> NephronError:
    """Any other exception's text may hold a patient's value."""
    if isinstance(error, NephronError):
        return error
    log.error("a request failed", exc_info=error)
    return NephronError("internal", "the server failed; see its log")
