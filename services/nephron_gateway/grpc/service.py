"""The RPCs that score patients and describe models."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from functools import partial

from nephron.engine.version import Model
from nephron.errors import NotFoundError
from nephron.protocol import wire
from nephron.v1 import gateway_pb2 as pb
from nephron_gateway.admission.calls import Served
from nephron_gateway.admission.control import AdmissionControl, CallContext
from nephron_gateway.core.answering import Answerer
from nephron_gateway.core.batching import MicroBatcher
from nephron_gateway.core.shadow import Shadows
from nephron_gateway.core.streams import ScoreStream, note_answer
from nephron_registry import Catalog
from nephron_serving import rpc

NAME = pb.DESCRIPTOR.services_by_name["GatewayService"].full_name


class GatewayService:
    def __init__(
        self, admission: AdmissionControl, catalog: Catalog, answerer: Answerer, shadows: Shadows
    ) -> None:
        self._admission, self._catalog, self._answerer, self._shadows = (
            admission,
            catalog,
            answerer,
            shadows,
        )
        self._batcher = MicroBatcher(answerer.each)

    def handlers(self) -> dict[str, rpc.Handler]:
        methods = {
            "Score": self._score,
            "ScoreBatch": self._score_batch,
            "ListModels": self._list_models,
            "GetModel": self._get_model,
            "ListShadows": self._list_shadows,
        }
        unary = {name: self._admission.unary(name, method) for name, method in methods.items()}
        return unary | {"ScoreStream": rpc.duplex(self._score_stream)}

    async def _score(self, call: CallContext, data: bytes) -> bytes:
        request = wire.parse(pb.ScoreRequest, data)
        own_id, model = request.request_id, self._begin(call, request)
        call.take_place(model.name, len(data))
        answer = await self._submit(model, request)
        note_answer(call, pb.ScoreResponse.FromString(answer))
        return (
            answer + pb.ScoreResponse(request_id=own_id).SerializeToString() if own_id else answer
        )

    async def _score_stream(self, messages: AsyncIterator[bytes], context: rpc.Context) -> None:
        def submit(call: CallContext, request: pb.ScoreRequest) -> "asyncio.Future[bytes]":
            return self._submit(self._begin(call, request), request)

        passage = partial(
            CallContext, self._admission, "ScoreStream", self._admission.access.credential(context)
        )
        await ScoreStream(passage, submit, self._batcher.expect_company).run(messages, context)

    def _submit(self, model: Model, request: pb.ScoreRequest) -> "asyncio.Future[bytes]":
        row = wire.read_row(request.inputs)
        model.scorer.shape.check_row(row)
        options = model.scorer.read_options(wire.read_row(request.options))
        self._shadows.offer_row(model, row)
        return self._batcher.submit(model, row, options)

    async def _score_batch(self, call: CallContext, data: bytes) -> bytes:
        request = wire.parse(pb.ScoreBatchRequest, data)
        own_id, model = request.request_id, self._begin(call, request)
        call.take_place(model.name, len(data))
        columns, size, options = wire.read_batch(request, model.scorer)
        self._shadows.offer_batch(model, columns, size)
        response = await self._answerer.batch(model, request, columns, size, options)
        refusals: Counter[str] = Counter()
        for group in response.refusals:
            refusals[group.refusal.reason] += len(group.rows)
        call.patients, call.refusals, call.cached = size, refusals, response.cached
        response.request_id = own_id
        return response.SerializeToString()

    def _begin(self, call: CallContext, request: pb.ScoreRequest | pb.ScoreBatchRequest) -> Model:
        """Finds the model, and leaves only inputs and options in the request."""
        call.name(request.request_id)
        model = self._resolve(call, request.model)
        request.model = request.request_id = ""
        call.inputs = call.hashes.of_inputs(request)
        return model

    def _resolve(self, call: CallContext, reference: str) -> Model:
        routes = self._catalog.routes
        if isinstance(asked := routes.by_reference.get(reference), Model):
            call.served = Served(asked.name, asked.number, asked.version.digest)
        try:
            return call.caller.routes(routes).resolve(reference)
        except NotFoundError:
            call.caller.check_model(reference)
            raise

    async def _list_models(self, call: CallContext, data: bytes) -> bytes:
        models = call.caller.routes(self._catalog.routes).describe_all()
        return pb.ListModelsResponse(models=models).SerializeToString()

    async def _get_model(self, call: CallContext, data: bytes) -> bytes:
        label = self._resolve(call, wire.parse(pb.GetModelRequest, data).model).label
        return pb.GetModelResponse(model=self._catalog.routes.describe(label)).SerializeToString()

    async def _list_shadows(self, call: CallContext, data: bytes) -> bytes:
        allows = call.caller.grant.allows
        shadows = [s for s in self._shadows.tallies() if allows(s.champion.rpartition("@")[0])]
        return pb.ListShadowsResponse(shadows=shadows).SerializeToString()
