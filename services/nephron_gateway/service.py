"""The RPCs that score patients and describe models."""

import asyncio
from collections.abc import AsyncIterator

import grpc

from nephron import wire
from nephron.errors import NephronError
from nephron.rpc import Context, Handler, reportable, unary
from nephron.v1 import gateway_pb2 as pb
from nephron_gateway.answering import Answerer
from nephron_gateway.grouping import Grouper
from nephron_gateway.shadow import Shadows
from nephron_registry import Catalog

NAME = pb.DESCRIPTOR.services_by_name["GatewayService"].full_name

_STREAM_AHEAD = 1024  # messages read but not yet answered


class GatewayService:
    def __init__(self, catalog: Catalog, answerer: Answerer, shadows: Shadows) -> None:
        self._catalog, self._answerer, self._shadows = catalog, answerer, shadows
        self._grouper = Grouper(answerer.each)

    def handlers(self) -> dict[str, Handler]:
        return {
            "Score": unary(self._score),
            "ScoreBatch": unary(self._score_batch),
            "ScoreStream": grpc.stream_stream_rpc_method_handler(self._score_stream),
            "ListModels": unary(self._list_models),
            "GetModel": unary(self._get_model),
            "ListShadows": unary(self._list_shadows),
        }

    async def _score(self, data: bytes) -> bytes:
        request = wire.parse(pb.ScoreRequest, data)
        return await self._submit(request) + _request_id(request.request_id)

    def _submit(self, request: pb.ScoreRequest) -> "asyncio.Future[bytes]":
        model = self._catalog.routes.resolve(request.model)
        row = wire.read_row(request.inputs)
        model.scorer.shape.check_row(row)
        options = model.scorer.read_options(wire.read_row(request.options))
        self._shadows.offer_row(model, row)
        return self._grouper.submit(model, row, options)

    async def _score_batch(self, data: bytes) -> bytes:
        request = wire.parse(pb.ScoreBatchRequest, data)
        model = self._catalog.routes.resolve(request.model)
        columns, size, options = wire.read_batch(request, model.scorer)
        self._shadows.offer_batch(model, columns, size)
        response = await self._answerer.batch(model, request, columns, size, options)
        response.request_id = request.request_id
        return response.SerializeToString()

    async def _score_stream(self, messages: AsyncIterator[bytes], context: Context) -> None:
        """Reads ahead of its answers, so that a fast sender's patients are scored in groups."""
        pending: asyncio.Queue[tuple[str, asyncio.Future[bytes]] | None] = asyncio.Queue(
            _STREAM_AHEAD
        )

        sent = answered = 0

        async def read() -> None:
            nonlocal sent
            async for data in messages:
                if sent > answered + 1:
                    self._grouper.expect_company()
                sent += 1
                await pending.put(self._submit_streamed(data))
            await pending.put(None)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(read())
            while item := await pending.get():
                await context.write(await _streamed_answer(*item))
                answered += 1

    def _submit_streamed(self, data: bytes) -> tuple[str, "asyncio.Future[bytes]"]:
        request = pb.ScoreRequest()
        try:
            request = wire.parse(pb.ScoreStreamRequest, data).request
            answer = self._submit(request)
        except NephronError as error:
            answer = asyncio.get_running_loop().create_future()
            answer.set_exception(error)
        # If the caller hangs up, nobody reads a failure, and asyncio would log that.
        answer.add_done_callback(lambda done: done.cancelled() or done.exception())
        return request.request_id, answer

    async def _list_models(self, data: bytes) -> bytes:
        return pb.ListModelsResponse(models=self._catalog.routes.describe_all()).SerializeToString()

    async def _get_model(self, data: bytes) -> bytes:
        model = self._catalog.routes.describe(wire.parse(pb.GetModelRequest, data).model)
        return pb.GetModelResponse(model=model).SerializeToString()

    async def _list_shadows(self, data: bytes) -> bytes:
        return pb.ListShadowsResponse(shadows=self._shadows.tallies()).SerializeToString()


def _request_id(request_id: str) -> bytes:
    return pb.ScoreResponse(request_id=request_id).SerializeToString() if request_id else b""


async def _streamed_answer(request_id: str, answer: "asyncio.Future[bytes]") -> bytes:
    message = pb.ScoreStreamResponse()
    try:
        message.response.MergeFromString(await answer)
        message.response.request_id = request_id
    except Exception as error:
        message.error.CopyFrom(wire.write_error(reportable(error)))
        message.error.request_id = request_id
    return message.SerializeToString()
