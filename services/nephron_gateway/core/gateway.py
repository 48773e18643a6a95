"""The operations that every transport offers, on the messages of `nephron.v1`.

A transport authenticates nobody and records nothing. It reads a `Credential` from its request, and:

    async with gateway.admit("Score", credential, len(body)) as call:
        response = await gateway.score(call, parse(body))

A failure is a `NephronError`, whose `status` the transport turns into its own.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from functools import partial

from nephron.engine.version import Model
from nephron.errors import NotFoundError
from nephron.protocol import wire
from nephron.v1 import gateway_pb2 as pb
from nephron_gateway.admission.access import Credential
from nephron_gateway.admission.calls import Served
from nephron_gateway.admission.control import AdmissionControl, CallContext
from nephron_gateway.core.answering import Answerer
from nephron_gateway.core.batching import MicroBatcher, Pending
from nephron_gateway.core.shadow import Shadows
from nephron_gateway.core.simulations import SimulationProxy
from nephron_gateway.core.streams import ScoreStream, Send
from nephron_registry import Catalog

_NEW = "@"  # the queue of calls that wait for a new version; no model has this name
_WAIT_SECONDS, _MOST_WAITS = 0.05, 300


class Gateway:
    """Scores patients and describes models, for calls that `admit` has let in."""

    def __init__(
        self,
        admission: AdmissionControl,
        catalog: Catalog,
        answerer: Answerer,
        shadows: Shadows,
        simulations: SimulationProxy,
    ) -> None:
        self.admission, self.simulations = admission, simulations
        self.admit = partial(CallContext, admission)
        self._catalog, self._answerer, self._shadows = catalog, answerer, shadows
        self._batcher = MicroBatcher(answerer.answer_rows)

    async def score(self, call: CallContext, request: pb.ScoreRequest) -> pb.ScoreResponse:
        """Scores one patient, in a batch with others who arrive at the same time."""
        if request.model not in self._catalog.routes.by_reference:
            await self._wait_for_new(call, request.model)
        request_id, model = request.request_id, self._begin(call, request)
        call.occupy(model.name)
        response = await self._submit(model, request)
        call.note_answer(response)
        response.request_id = request_id
        return response

    async def score_stream(
        self, credential: Credential, messages: AsyncIterator[bytes], send: Send
    ) -> None:
        """Answers each serialised ScoreStreamRequest in order. Each is admitted as a call."""

        def submit(call: CallContext, request: pb.ScoreRequest) -> Pending:
            return self._submit(self._begin(call, request), request)

        new_call = partial(self.admit, "ScoreStream", credential)
        await ScoreStream(new_call, submit, self._batcher.expect_more).run(messages, send)

    async def score_batch(
        self, call: CallContext, request: pb.ScoreBatchRequest
    ) -> pb.ScoreBatchResponse:
        """Scores columns of patients. One who is refused does not stop the others."""
        if request.model not in self._catalog.routes.by_reference:
            await self._wait_for_new(call, request.model)
        request_id, model = request.request_id, self._begin(call, request)
        call.occupy(model.name)
        columns, size, options = wire.read_batch(request, model.scorer)
        self._shadows.offer_batch(model, columns, size)
        response = await self._answerer.answer_batch(model, request, columns, size, options)
        refusals: Counter[str] = Counter()
        for group in response.refusals:
            refusals[group.refusal.reason] += len(group.rows)
        call.patients, call.refusals, call.cached = size, refusals, response.cached
        response.request_id = request_id
        return response

    async def list_models(
        self, call: CallContext, request: pb.ListModelsRequest
    ) -> pb.ListModelsResponse:
        """Describes every version that the caller may use."""
        return pb.ListModelsResponse(models=call.caller.routes(self._catalog.routes).describe_all())

    async def get_model(
        self, call: CallContext, request: pb.GetModelRequest
    ) -> pb.GetModelResponse:
        """Describes the version that a name, alias, number or digest stands for."""
        await self._wait_for_new(call, request.model)
        label = self._resolve(call, request.model).label
        return pb.GetModelResponse(model=self._catalog.routes.describe(label))

    async def list_shadows(
        self, call: CallContext, request: pb.ListShadowsRequest
    ) -> pb.ListShadowsResponse:
        """Compares each challenger with its champion, for the models that the caller may use."""
        allows = call.caller.grant.allows
        shadows = [s for s in self._shadows.tallies() if allows(s.champion.rpartition("@")[0])]
        return pb.ListShadowsResponse(shadows=shadows)

    async def _wait_for_new(self, call: CallContext, reference: str) -> None:
        """Gives a version that was registered a moment ago, named by number, a poll to appear."""
        catalog, is_numbered = self._catalog, reference.partition("@")[2].isdigit()
        if not is_numbered or reference in catalog.routes.by_reference:
            return
        call.caller.check_model(reference)
        call.occupy(_NEW)
        enough = catalog.polls + 2  # one under way may have begun too early
        for _ in range(_MOST_WAITS):
            if reference in catalog.routes.by_reference or catalog.polls >= enough:
                break
            await asyncio.sleep(_WAIT_SECONDS)
        call.vacate()

    def _begin(self, call: CallContext, request: pb.ScoreRequest | pb.ScoreBatchRequest) -> Model:
        """Finds the model, and hashes the request once only its inputs and options are left."""
        call.adopt_id(request.request_id)
        model = self._resolve(call, request.model)
        request.model = request.request_id = ""
        call.inputs = self.admission.audit.hashes.of_inputs(request)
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

    def _submit(self, model: Model, request: pb.ScoreRequest) -> Pending:
        row = wire.read_row(request.inputs)
        model.scorer.shape.check_row(row)
        options = model.scorer.read_options(wire.read_row(request.options))
        self._shadows.offer_row(model, row)
        return self._batcher.submit(model, row, options)
