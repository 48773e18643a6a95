"""What every call passes through: admitted on the way in, recorded on the way out."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Self
from urllib.parse import unquote

from nephron.errors import (
    BusyError,
    NephronError,
    PermissionDeniedError,
    UnauthenticatedError,
    UnavailableError,
)
from nephron.runtime.logs import request_id
from nephron.runtime.settings import Settings
from nephron_gateway.admission.access import Access, Caller, Credential
from nephron_gateway.admission.audit import AuditLog
from nephron_gateway.admission.calls import Call
from nephron_gateway.admission.limits import Backlog, ConcurrencyLimiter, TokenBucket
from nephron_gateway.admission.metrics import CallMetrics
from nephron_serving import rpc

# Calls that are turned away, and so cost their sender nothing, must not be able to fill the disk.
_RECORDED_A_SECOND, _RECORDED_AT_ONCE = 10, 1000
_LULL_SECONDS, _LULL_TURNS = 0.1, 5


class AdmissionControl:
    def __init__(self, settings: Settings) -> None:
        self.access, self.audit = Access(settings), AuditLog(settings)
        self.places, self.backlog = ConcurrencyLimiter(settings.max_calls), Backlog()
        self.metrics = CallMetrics()
        self._held: int | None = None
        self._released = asyncio.Event()
        self._turned_away: dict[type, TokenBucket] = {
            kind: TokenBucket(_RECORDED_A_SECOND, _RECORDED_AT_ONCE)
            for kind in (BusyError, UnauthenticatedError, PermissionDeniedError)
        }

    def unary(
        self, name: str, method: Callable[["CallContext", bytes], Awaitable[bytes]]
    ) -> rpc.Handler:
        async def handle(data: bytes, context: rpc.Context) -> bytes:
            with CallContext(self, name, self.access.credential(context)) as call:
                call.admit()
                if self._held is not None:
                    self._held += 1
                    await self._released.wait()
                return await method(call, data)

        return rpc.unary(handle)

    @asynccontextmanager
    async def drain(self) -> AsyncIterator[None]:
        """Takes calls and holds them until no more come, and answers them after the block."""
        self._held = 0
        for _ in range(_LULL_TURNS):
            before = self._held
            await asyncio.sleep(_LULL_SECONDS)
            if self._held == before:
                break
        yield
        self._released.set()

    def reflect(self, context: rpc.Context) -> None:
        with CallContext(self, "ServerReflectionInfo", self.access.credential(context)) as call:
            call.identify()

    def works(self) -> bool:
        return self.access.works() and self.audit.works()

    def record_failure(self, call: Call, error: BaseException) -> None:
        if isinstance(error, NephronError):
            call.status, call.reason = error.status, error.reason
            if isinstance(error, UnauthenticatedError) and call.client:
                call.reason = "revoked_credential"  # which the caller is not told
        elif isinstance(error, Exception):
            call.status, call.reason = NephronError.status, "internal"
        else:
            call.status = "CANCELLED"
        allowance = self._turned_away.get(type(error))
        if call.reason != "audit_failed" and (not allowance or allowance.take()):
            with suppress(UnavailableError):  # the call has failed already
                self.audit.write(call)


class CallContext(Call):
    """A call on its way through. Leaving the `with` block records it, or fails it."""

    caller: Caller
    _place: tuple[str, int] | None = None
    _recorded = False

    def __init__(self, admission: AdmissionControl, rpc: str, credential: Credential) -> None:
        super().__init__(rpc)
        self._admission, self._credential = admission, credential
        self.hashes = admission.audit.hashes
        request_id.set(self.id)

    def identify(self) -> Caller:
        access, credential = self._admission.access, self._credential
        try:
            self.caller = access.identify(credential)
        except UnauthenticatedError:
            self.client, self.peer = access.revoked_client(credential), unquote(credential.peer())
            raise
        self.client = self.caller.name
        return self.caller

    def admit(self) -> None:
        self.identify().spend()
        self._admission.backlog.check()

    def name(self, own_id: str) -> None:
        """The caller's own id may be a specimen's number, so only its hash goes further."""
        if own_id:
            self.id = self.hashes.of_request_id(own_id)
            request_id.set(self.id)

    def take_place(self, queue: str, size: int) -> None:
        self._admission.places.take(queue, size)
        self._place = queue, size

    def record(self) -> None:
        """Before any of the answer is sent."""
        if not self._recorded:
            self._admission.audit.write(self)
            self._recorded = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        admission = self._admission
        seconds = time.perf_counter() - self.started
        if self._place:  # a stream or a simulation is not late for lasting long
            admission.places.free(*self._place, seconds if self.served.version else 0)
        try:
            if error:
                admission.record_failure(self, error)
            else:
                self.record()
        except UnavailableError as failure:
            admission.record_failure(self, failure)
            raise
        finally:
            admission.metrics.count(self, seconds)
