"""The BentoML service: a JSON API for people, and a binary route for the gateway."""

import asyncio
import logging
from typing import Any

import bentoml
from bentoml._internal.server.http import traffic
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from nephron.contract.columns import Columns
from nephron.engine.limits import MAX_BYTES, MAX_PATIENTS, check_limit
from nephron.engine.scorer import Batch
from nephron.engine.version import Model
from nephron.errors import NephronError
from nephron.protocol import wire
from nephron.rows import Row, row_of
from nephron.runtime.settings import Settings
from nephron.v1.gateway_pb2 import ListModelsResponse, ScoreBatchRequest
from nephron_estimator import json_api, pages
from nephron_registry import Catalog
from nephron_serving import threads
from nephron_serving.slow_models import SlowModelScheduler, validate
from nephron_serving.tls import authenticate_gateway

log = logging.getLogger(__name__)

_HTTP_STATUS = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "NOT_FOUND": 404,
    "FAILED_PRECONDITION": 409,
    "RESOURCE_EXHAUSTED": 413,
    "UNAVAILABLE": 503,
}
_PROBES = ("/livez", "/readyz", "/healthz")


def define_service(catalog: Catalog, settings: Settings) -> Any:
    """Returns a BentoML service for the versions in `catalog`."""
    # BentoML never cancels a request's timeout, so it holds minutes of them in memory. No setting
    # turns that off, and under `bentoml serve` it builds the application itself. Hence its pin.
    traffic.TimeoutMiddleware = lambda app, timeout: app  # type: ignore[assignment,misc,return-value]
    scheduler = SlowModelScheduler(yielding=True)

    # Not batchable: BentoML would fail a whole batch of strangers' requests for one bad one.
    @bentoml.service(
        name="nephron",
        tracing={"excluded_urls": "/binary"},
        metrics={"enabled": False},
        logging={"access": {"enabled": False}},
    )
    class Estimator:
        @bentoml.api(input_spec=json_api.OnePatient, output_spec=json_api.OneAnswer)
        async def score(self, model: str, inputs: Any, options: Any) -> Response:
            """Scores one patient."""
            try:
                head, (result,) = await _score_json(catalog, scheduler, model, [inputs], options)
            except NephronError as error:
                return _json_error(error)
            return _json(head | result)

        @bentoml.api(input_spec=json_api.ManyPatients, output_spec=json_api.ManyAnswers)
        async def score_batch(self, model: str, patients: Any, options: Any) -> Response:
            """Scores many patients. One who is refused does not stop the others."""
            try:
                head, results = await _score_json(catalog, scheduler, model, patients, options)
            except NephronError as error:
                return _json_error(error)
            return _json(head | {"results": results})

        @bentoml.api
        async def models(self) -> dict[str, Any]:
            """Describes every version that this service holds."""
            listed = ListModelsResponse(models=catalog.routes.describe_all())
            return MessageToDict(listed, preserving_proto_field_name=True)

    service: Any = Estimator  # the decorator has made it a bentoml.Service

    async def binary(request: Request) -> Response:
        return await _score_binary(catalog, scheduler, await request.body())

    async def index(_: Request) -> Response:
        return HTMLResponse(pages.INDEX)

    async def openapi(_: Request) -> Response:
        generated = service.openapi_spec.asdict()
        return JSONResponse(pages.add_models(generated, catalog.routes.describe_all()))

    routes = [
        Route("/binary", binary, methods=["POST"]),
        Route("/", index),
        Route("/docs.json", openapi),
    ]
    service.mount_asgi_app(Starlette(routes=routes))
    # A group of single requests can outgrow the limit of one.
    service.add_asgi_middleware(RequestBodyLimitMiddleware, max_body_size=4 * MAX_BYTES)
    service.add_asgi_middleware(_guarded, settings=settings)
    return service


def _guarded(app: ASGIApp, settings: Settings) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and scope["path"] not in _PROBES:
            try:
                authenticate_gateway(settings, Headers(scope=scope))
            except NephronError as error:
                return await _json_error(error)(scope, receive, send)
        return await app(scope, receive, send)

    return guard


async def _score_json(
    catalog: Catalog,
    scheduler: SlowModelScheduler,
    reference: str,
    patients: list[dict[str, Any]],
    options: dict[str, Any],
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    check_limit(len(patients), MAX_PATIENTS, "patients")
    model = catalog.routes.resolve(reference)
    scorer, long = model.scorer, len(patients) > 100
    columns = await threads.run(lambda: scorer.stack(list(map(row_of, patients))), long)
    chosen = scorer.read_options(row_of(options))
    answers = await _score(scheduler, model, columns, len(patients), chosen)
    results = await threads.run(lambda: list(map(json_api.outcome_json, answers.outcomes())), long)
    units = {f.name: f.unit for f in scorer.spec.outputs if f.quantity}
    return model.identity | {"units": units}, results


async def _score_binary(catalog: Catalog, scheduler: SlowModelScheduler, body: bytes) -> Response:
    """Answers the gateway. Status 500 says that the model itself failed, as it would anywhere."""
    try:
        request = wire.parse(ScoreBatchRequest, body)
        if request.model not in catalog.routes.by_reference:
            await asyncio.to_thread(catalog.refresh)  # the gateway saw this version first
        model = catalog.routes.resolve(request.model)
        patients = wire.read_batch(request, model.scorer)
    except NephronError as error:
        return _binary(wire.write_error(error), _http_status(error))
    try:
        return _binary(wire.batch_response(model, await _score(scheduler, model, *patients)), 200)
    except NephronError as error:
        return _binary(wire.write_error(error), 500)


async def _score(
    scheduler: SlowModelScheduler, model: Model, columns: Columns, size: int, options: Row
) -> Batch:
    log.debug("scoring %d patients with %s", size, model.label)
    valid = await validate(model, columns, size, options)
    return valid.then(await scheduler.run(model, valid.columns, valid.size, options))


def _http_status(error: NephronError) -> int:
    return _HTTP_STATUS.get(error.status, 500)


def _binary(message: Message, status: int) -> Response:
    return Response(message.SerializeToString(), status, media_type=wire.MEDIA_TYPE)


def _json(body: dict[str, Any]) -> Response:
    return Response(to_json(body), media_type="application/json")  # four times json's speed


def _json_error(error: NephronError) -> Response:
    return JSONResponse({"error": MessageToDict(wire.write_error(error))}, _http_status(error))
