"""Takes patients through intake, the cache and the model's placement, to serialised answers.

Serialised protobuf messages merge when they are joined, so an answer is built from parts.
"""

from collections.abc import AsyncIterator, Iterable
from itertools import compress

import numpy as np

from nephron.contract.columns import Columns, keep
from nephron.engine.scorer import Batch
from nephron.engine.version import Model
from nephron.errors import Reason, Refusal
from nephron.protocol import wire
from nephron.rows import Row, stack, unstack
from nephron.v1.gateway_pb2 import ScoreBatchRequest, ScoreBatchResponse, ScoreResponse
from nephron_gateway.admission.metrics import counted
from nephron_gateway.backends.cache import Cache
from nephron_gateway.backends.estimators import Estimators
from nephron_serving import threads
from nephron_serving.slow_models import SlowModelScheduler

_CACHED = ScoreResponse(cached=True).SerializeToString()
# For a quick model, hashing and storing more patients than this costs about what a hit saves.
_MAX_CACHED_BATCH = 5_000


class Answerer:
    def __init__(self, estimators: Estimators, cache: Cache | None) -> None:
        self._estimators, self._cache, self._lanes = estimators, cache, SlowModelScheduler()

    async def each(
        self, model: Model, rows: list[Row], options: Row
    ) -> AsyncIterator[Iterable[tuple[int, bytes]]]:
        """A ScoreResponse for each row, which is a request of its own and is cached alone.

        Refusals and hits come first, so that they do not share the fate of a remote call.
        """
        identity = ScoreResponse(**model.identity).SerializeToString()
        valid = model.scorer.validate(stack(rows), len(rows), options)
        refusals = valid.refusals.tolist()
        yield [(i, identity + _serialise(refusal)) for i, refusal in enumerate(refusals) if refusal]
        positions, columns = [i for i, r in enumerate(refusals) if not r], valid.columns

        if cache := self._cache_for(model, min(1, len(positions))):
            clean = unstack(columns, len(positions))
            keys = [cache.key(model, repr((options, row)).encode()) for row in clean]
            hits = counted(await cache.get(keys))
            yield [(i, hit + _CACHED) for i, hit in zip(positions, hits, strict=True) if hit]
            if all(hits):
                return
            missed = [not hit for hit in hits]
            positions, keys = list(compress(positions, missed)), list(compress(keys, missed))
            columns = keep(columns, np.array(missed))
        if positions:
            scored = await self._run(model, columns, len(positions), options)
            answers = [identity + _serialise(outcome) for outcome in scored.outcomes()]
            # First, so that a caller who repeats the request finds it.
            if cache and _is_final(scored):
                await cache.put(dict(zip(keys, answers, strict=True)))
            yield zip(positions, answers, strict=True)

    async def batch(
        self, model: Model, request: ScoreBatchRequest, columns: Columns, size: int, options: Row
    ) -> ScoreBatchResponse:
        cache = self._cache_for(model, size)
        if self._estimators.serves(model) and not (cache or model.scorer.spec.slow):
            return await self._estimators.ask(model, request)  # it has the same intake

        long = threads.is_long(columns, size)
        valid = await threads.run(lambda: model.scorer.validate(columns, size, options), long)
        if not cache or not valid.size:
            scored = await self._run(model, valid.columns, valid.size, options)
            return wire.batch_response(model, valid.then(scored))

        clean = wire.batch_request(model.label, valid.columns, options)
        key = cache.key(model, b"batch " + clean.SerializeToString(deterministic=True))
        (hit,) = counted(await cache.get([key]))
        if hit is None:
            scored = await self._run(model, valid.columns, valid.size, options)
            if _is_final(scored):
                await cache.put({key: wire.batch_response(model, scored).SerializeToString()})
        else:
            scored = wire.read_answers(ScoreBatchResponse.FromString(hit))
        response = wire.batch_response(model, valid.then(scored))
        response.cached = hit is not None
        return response

    def _cache_for(self, model: Model, size: int) -> Cache | None:
        """The cache, where a hit is faster than the work."""
        remote = self._estimators.serves(model) and size <= _MAX_CACHED_BATCH
        return self._cache if size and (remote or model.scorer.spec.slow) else None

    async def _run(self, model: Model, columns: Columns, size: int, options: Row) -> Batch:
        async def ask(piece: Columns, _: int) -> Batch:
            request = wire.batch_request(model.label, piece, options)
            return wire.read_answers(await self._estimators.ask(model, request))

        remote = ask if self._estimators.serves(model) else None
        return await self._lanes.run(model, columns, size, options, remote)


def _is_final(answers: Batch) -> bool:
    """A patient whom an engine did not finish may be finished the next time."""
    return all(refusal.reason != Reason.NOT_FINISHED for refusal, _ in answers.refusals.groups())


def _serialise(outcome: Row | Refusal) -> bytes:
    if isinstance(outcome, Refusal):
        return ScoreResponse(refusal=wire.write_refusal(outcome)).SerializeToString()
    response = ScoreResponse()
    wire.write_row(outcome, response.outputs)
    return response.SerializeToString()
