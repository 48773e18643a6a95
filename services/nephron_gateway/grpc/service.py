"""GatewayService and SimulationService: each method parses its message and calls the core."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, NoReturn

import grpc
from google.protobuf.message import Message

from nephron.protocol import wire
from nephron.runtime.settings import Settings
from nephron.v1 import gateway_pb2 as pb
from nephron.v1 import simulation_pb2
from nephron_gateway.admission.access import Credential
from nephron_gateway.admission.control import CallContext
from nephron_gateway.admission.limits import Backlog
from nephron_gateway.core.gateway import Gateway
from nephron_serving import rpc


def grpc_server(gateway: Gateway, settings: Settings) -> rpc.Server:
    """A server with the gateway's methods, which does not listen yet."""

    def credential(context: rpc.Context) -> Credential:
        peer = context.auth_context() if settings.client_ca else {}
        kinds = "x509_common_name", "x509_subject_alternative_name"
        names = [name.decode(errors="replace") for kind in kinds for name in peer.get(kind, ())]
        header = rpc.headers(context).get("authorization", "") if settings.clients_file else ""
        return Credential.of(header, names, context.peer)

    def unary(
        kind: type[wire.M], operation: Callable[[CallContext, wire.M], Awaitable[Message]]
    ) -> dict[str, rpc.Handler]:
        name = kind.__name__.removesuffix("Request")

        async def handle(data: bytes, context: rpc.Context) -> bytes:
            async with gateway.admit(name, credential(context), len(data)) as call:
                return (await operation(call, wire.parse(kind, data))).SerializeToString()

        return {name: rpc.unary(handle)}

    async def score_stream(messages: AsyncIterator[bytes], context: rpc.Context) -> None:
        await gateway.score_stream(credential(context), messages, context.write)

    def simulate(data: bytes, context: rpc.Context) -> AsyncGenerator[bytes, None]:
        return gateway.simulations.simulate(credential(context), data)

    def authenticate(context: rpc.Context) -> None:
        with gateway.admit("ServerReflectionInfo", credential(context)) as call:
            call.authenticate()

    scoring = {
        **unary(pb.ScoreRequest, gateway.score),
        **unary(pb.ScoreBatchRequest, gateway.score_batch),
        **unary(pb.ListModelsRequest, gateway.list_models),
        **unary(pb.GetModelRequest, gateway.get_model),
        **unary(pb.ListShadowsRequest, gateway.list_shadows),
        "ScoreStream": rpc.duplex(score_stream),
    }
    simulating = {
        **unary(simulation_pb2.ListSimulatorsRequest, gateway.simulations.describe),
        **unary(simulation_pb2.GetSimulatorRequest, gateway.simulations.describe),
        "Simulate": rpc.streaming(simulate),
    }
    services = {rpc.GATEWAY_SERVICE: scoring, rpc.SIMULATION_SERVICE: simulating}
    return rpc.Server(services, authenticate, settings.connection_seconds)


async def watch_backlog(backlog: Backlog, address: str) -> NoReturn:
    """Times the queue inside the gRPC server at `address`, which has no way to report on it."""
    async with grpc.aio.insecure_channel(address) as channel:
        call: Any = channel.unary_unary("/nephron.Backlog/Probe")

        async def probe() -> None:
            # There is no such method, but the call waits its turn to be told so.
            with suppress(grpc.aio.AioRpcError):
                await call(b"")

        await backlog.watch(probe)
