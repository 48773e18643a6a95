"""Takes patients through validation, the cache and the model's placement, to responses."""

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
from nephron_gateway.backends.cache import Cache
from nephron_gateway.backends.estimators import Estimators
from nephron_serving.slow_models import SlowModelScheduler, validate

# For a quick model, hashing and storing more patients than this costs about what a hit saves.
_MAX_CACHED_BATCH = 5_000


class Answerer:
    """Scores patients in this process or in a BentoML service, and caches where that pays."""

    def __init__(self, estimators: Estimators, cache: Cache | None) -> None:
        self._estimators, self._cache, self._scheduler = estimators, cache, SlowModelScheduler()

    async def answer_rows(
        self, model: Model, rows: list[Row], options: Row
    ) -> AsyncIterator[Iterable[tuple[int, ScoreResponse]]]:
        """Yields each row's position and response. A row is a request, and is cached alone.

        Refusals and hits come first, so that they do not share the fate of a remote call.
        """
        valid = model.scorer.validate(stack(rows), len(rows), options)
        refusals = valid.refusals.tolist()
        yield [(i, _response(model, refusal)) for i, refusal in enumerate(refusals) if refusal]
        positions, columns = [i for i, r in enumerate(refusals) if not r], valid.columns

        if cache := self._cache_for(model, min(1, len(positions))):
            clean = unstack(columns, len(positions))
            keys = [cache.key(_name(model), repr((options, row)).encode()) for row in clean]
            hits = await cache.get(keys)
            yield [(i, _cached(hit)) for i, hit in zip(positions, hits, strict=True) if hit]
            if all(hits):
                return
            missed = [not hit for hit in hits]
            positions, keys = list(compress(positions, missed)), list(compress(keys, missed))
            columns = keep(columns, np.array(missed))
        if positions:
            scored = await self._run(model, columns, len(positions), options)
            responses = [_response(model, outcome) for outcome in scored.outcomes()]
            # First, so that a caller who repeats the request finds it.
            if cache and _is_final(scored):
                entries = (response.SerializeToString() for response in responses)
                await cache.put(dict(zip(keys, entries, strict=True)))
            yield zip(positions, responses, strict=True)

    async def answer_batch(
        self, model: Model, request: ScoreBatchRequest, columns: Columns, size: int, options: Row
    ) -> ScoreBatchResponse:
        """Answers a request whose columns have been read. Its valid patients are cached as one."""
        cache = self._cache_for(model, size)
        if self._estimators.serves(model) and not (cache or model.scorer.spec.slow):
            return await self._estimators.ask(model, request)  # it validates in the same way

        valid, key, hit = await validate(model, columns, size, options), b"", None
        if cache and valid.size:
            clean = wire.batch_request(model.label, valid.columns, options)
            key = cache.key(_name(model), b"batch " + clean.SerializeToString(deterministic=True))
            (hit,) = await cache.get([key])
        if hit:
            scored = wire.read_answers(ScoreBatchResponse.FromString(hit))
        else:
            scored = await self._run(model, valid.columns, valid.size, options)
            if cache and key and _is_final(scored):
                await cache.put({key: wire.batch_response(model, scored).SerializeToString()})
        response = wire.batch_response(model, valid.then(scored))
        response.cached = bool(hit)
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
        return await self._scheduler.run(model, columns, size, options, remote)


def _name(model: Model) -> str:
    return f"{model.label} {model.version.digest}"


def _is_final(answers: Batch) -> bool:
    """Whether answers may be cached. A patient who was not finished may be the next time."""
    return all(refusal.reason != Reason.NOT_FINISHED for refusal, _ in answers.refusals.groups())


def _response(model: Model, outcome: Row | Refusal) -> ScoreResponse:
    if isinstance(outcome, Refusal):
        return ScoreResponse(**model.identity, refusal=wire.write_refusal(outcome))
    response = ScoreResponse(**model.identity)
    wire.write_row(outcome, response.outputs)
    return response


def _cached(entry: bytes) -> ScoreResponse:
    response = ScoreResponse.FromString(entry)
    response.cached = True
    return response
