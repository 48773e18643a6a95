"""Remote placement: the binary route of a plugin's BentoML service, on any of its replicas."""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from google.protobuf.message import DecodeError

from nephron.engine.version import Model
from nephron.errors import NephronError, UnavailableError, error_for
from nephron.protocol import wire
from nephron.runtime.settings import Settings
from nephron.v1.gateway_pb2 import Error, ScoreBatchRequest, ScoreBatchResponse
from nephron_serving.tls import backend_access

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 0.2  # for a reply, and then for a sign of life
_RETRY_SECONDS = 1


@dataclass
class _Replica:
    url: str
    calls: int = 0  # under way
    failed: bool = False
    checked: float = 0
    check: "asyncio.Task[None] | None" = None


class Estimators:
    """The BentoML services that the settings name, by plugin."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._replicas = {
            plugin: deque(_Replica(f"{url.rstrip('/')}/binary") for url in urls)
            for plugin, urls in settings.replicas.items()
        }
        self._session = aiohttp.ClientSession(
            # With a limit, calls to a frozen replica would use up every other one's connections.
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(settings.estimator_timeout),
            headers={"Content-Type": wire.MEDIA_TYPE},
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=2**20,
        )

    def serves(self, model: Model) -> bool:
        return model.version.plugin in self._replicas

    async def ask(self, model: Model, request: ScoreBatchRequest) -> ScoreBatchResponse:
        """Has a replica score the request, and asks another too if it fails or falls silent.

        The first answer wins. Scoring changes nothing, so asking twice is safe.
        """
        request.model = _by_digest(model)
        body, untried = request.SerializeToString(), self._best_first(model)
        if len(untried) == 1:
            return await self._post(untried[0], model, body)
        calls: list[asyncio.Task[ScoreBatchResponse]] = []
        try:
            for replica in untried:
                calls.append(asyncio.create_task(self._post(replica, model, body)))
                if replica is not untried[-1]:
                    await self._while_alive(replica, model, calls)
                if any(map(_is_final, calls)):
                    break
            while not any(map(_is_final, calls)) and (rest := [c for c in calls if not c.done()]):
                await asyncio.wait(rest, return_when=asyncio.FIRST_COMPLETED)
            return next(filter(_is_final, calls), calls[0]).result()
        finally:
            for call in calls:
                if not call.cancel():
                    call.exception()  # or asyncio would log that nobody read it

    async def close(self) -> None:
        await self._session.close()

    def _best_first(self, model: Model) -> list[_Replica]:
        """Orders replicas by load. A failed one comes last until it passes a background check."""
        (replicas := self._replicas[model.version.plugin]).rotate()
        for replica in replicas:
            if replica.failed and time.monotonic() > replica.checked + _RETRY_SECONDS:
                self._check(replica, model)
        return sorted(replicas, key=lambda replica: (replica.failed, replica.calls))

    async def _while_alive(
        self, replica: _Replica, model: Model, calls: "list[asyncio.Task[ScoreBatchResponse]]"
    ) -> None:
        """Waits for the latest call, or any answer. A replica that is only busy passes checks."""
        check = None
        while not (calls[-1].done() or any(map(_is_final, calls))):
            rest = [call for call in calls if not call.done()]
            done, _ = await asyncio.wait(
                rest, timeout=_PATIENCE_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if not done:
                if replica.failed or (check and not check.done()):
                    return _set_fault(replica, model, "is silent")
                check = self._check(replica, model)
        return None

    def _check(self, replica: _Replica, model: Model) -> "asyncio.Task[None]":
        """Asks a replica to score an empty batch, unless such a check is under way."""

        async def check() -> None:
            with suppress(NephronError):
                nobody = ScoreBatchRequest(model=_by_digest(model))
                await self._post(replica, model, nobody.SerializeToString())

        if not replica.check or replica.check.done():
            replica.check, replica.checked = asyncio.create_task(check()), time.monotonic()
        return replica.check

    async def _post(self, replica: _Replica, model: Model, body: bytes) -> ScoreBatchResponse:
        headers, tls = backend_access(self._settings)
        replica.calls += 1
        try:
            async with self._session.post(
                replica.url, data=body, headers=headers, ssl=tls, allow_redirects=False
            ) as reply:
                answer = _read(model, reply, await reply.read())
        except (aiohttp.ClientError, TimeoutError):
            answer = "does not answer"
        except DecodeError:
            answer = "gave a garbled answer"
        finally:
            replica.calls -= 1
        if isinstance(answer, str):
            _set_fault(replica, model, answer)
            message = f"the service of plugin {model.version.plugin} {answer}"
            raise UnavailableError("estimator_unavailable", message)
        _set_fault(replica, model, "")
        return answer


def _by_digest(model: Model) -> str:
    return f"{model.name}@{model.version.digest}"


def _read(model: Model, reply: aiohttp.ClientResponse, content: bytes) -> ScoreBatchResponse | str:
    """The answer if it is from the version that was asked for, or else the replica's fault."""
    if reply.content_type != wire.MEDIA_TYPE:
        return f"answered HTTP {reply.status}"
    if reply.status != 200:
        error = Error.FromString(content)
        if reply.status == 500:  # the model ran, and failed as it would have here
            raise error_for(error.status, error.reason, error.message)
        return f"cannot serve {model.label}: {error.message}"
    response = ScoreBatchResponse.FromString(content)
    if response.digest != model.version.digest:
        return f"did not answer with {model.label}"
    response.model = model.label
    return response


def _is_final(call: "asyncio.Task[ScoreBatchResponse]") -> bool:
    """Whether a call has an answer, or a failure that another replica would repeat."""
    return call.done() and not isinstance(call.exception(), UnavailableError)


def _set_fault(replica: _Replica, model: Model, fault: str) -> None:
    if replica.failed != bool(fault):
        replica.failed = bool(fault)
        place, level = replica.url.rpartition("@")[2], logging.WARNING if fault else logging.INFO
        log.log(level, "plugin %s at %s %s", model.version.plugin, place, fault or "is back")
