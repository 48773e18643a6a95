"""What every call passes through: admitted on the way in, recorded on the way out."""

import asyncio
import time
from collections.abc import AsyncIterator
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
from nephron_gateway.admission import metrics
from nephron_gateway.admission.access import Access, Caller, Credential
from nephron_gateway.admission.audit import AuditLog
from nephron_gateway.admission.calls import Call
from nephron_gateway.admission.limits import Backlog, ConcurrencyLimiter, TokenBucket

# Calls that are turned away, and so cost their sender nothing, must not be able to fill the disk.
_RECORDED_A_SECOND, _RECORDED_AT_ONCE = 10, 1000
_DRAIN_SECONDS, _DRAIN_TURNS = 0.1, 5


class AdmissionControl:
    """What all calls share: the clients, the limits on load, and the audit log."""

    def __init__(self, settings: Settings) -> None:
        self.access, self.audit = Access(settings), AuditLog(settings)
        self.limiter, self.backlog = ConcurrencyLimiter(settings.max_calls), Backlog()
        self.calls = 0  # that have ended
        self._held: int | None = None
        self._released = asyncio.Event()
        self._turned_away: dict[type, TokenBucket] = {
            kind: TokenBucket(_RECORDED_A_SECOND, _RECORDED_AT_ONCE)
            for kind in (BusyError, UnauthenticatedError, PermissionDeniedError)
        }

    @asynccontextmanager
    async def drain(self) -> AsyncIterator[None]:
        """Holds new calls until no more come, runs the block, and then lets them be answered."""
        self._held = 0
        for _ in range(_DRAIN_TURNS):
            before = self._held
            await asyncio.sleep(_DRAIN_SECONDS)
            if self._held == before:
                break
        yield
        self._released.set()

    async def hold_while_draining(self) -> None:
        if self._held is not None:
            self._held += 1
            await self._released.wait()

    def works(self) -> bool:
        """Whether the clients file can be read and the audit log written."""
        return self.access.works() and self.audit.works()

    def record_failure(self, call: Call, error: BaseException) -> None:
        """Gives the call the error's status, and audits it."""
        if isinstance(error, NephronError):
            call.status, call.reason = error.status, error.reason
            if isinstance(error, UnauthenticatedError) and call.client:
                call.reason = "revoked_credential"  # which the caller is not told
        elif isinstance(error, Exception):
            call.status, call.reason = NephronError.status, "internal"
        else:
            call.status = "CANCELLED"
        bucket = self._turned_away.get(type(error))
        if call.reason != "audit_failed" and (not bucket or bucket.take()):
            with suppress(UnavailableError):  # the call has failed already
                self.audit.write(call)


class CallContext(Call):
    """A call in progress. `async with` admits it, and leaving either kind of block records it.

    Both raise a NephronError: if the call is turned away, or if it cannot be recorded.
    """

    caller: Caller
    _queue = ""
    _recorded = False

    def __init__(
        self, admission: AdmissionControl, rpc: str, credential: Credential, size: int = 0
    ) -> None:
        """`rpc` names the operation in the audit log, and `size` is the request's in bytes."""
        super().__init__(rpc)
        self._admission, self._credential, self._size = admission, credential, size
        request_id.set(self.id)

    def authenticate(self) -> Caller:
        """Finds the caller. A stream does so for each message, so that a revocation reaches it."""
        access, credential = self._admission.access, self._credential
        try:
            self.caller = access.authenticate(credential)
        except UnauthenticatedError:
            self.client, self.peer = access.revoked_client(credential), unquote(credential.peer())
            raise
        self.client = self.caller.name
        return self.caller

    def admit(self) -> None:
        """Checks the credential, the caller's rate and the gateway's load."""
        self.authenticate().take_token()
        self._admission.backlog.check()

    def adopt_id(self, own_id: str) -> None:
        """Names the call by a hash of the caller's own id, which may be a specimen's number."""
        if own_id:
            self.id = self._admission.audit.hashes.of_request_id(own_id)
            request_id.set(self.id)

    def occupy(self, queue: str) -> None:
        """Counts the call against the limit of a model's calls in progress, until it ends."""
        self._admission.limiter.acquire(queue, self._size)
        self._queue = queue

    def vacate(self) -> None:
        """Stops counting the call against the limit that it occupies."""
        self._admission.limiter.release(self._queue, self._size, 0)
        self._queue = ""

    def record(self) -> None:
        """Writes the audit record, which must come before any of the answer is sent."""
        if not self._recorded:
            self._admission.audit.write(self)
            self._recorded = True

    async def __aenter__(self) -> Self:
        try:
            self.admit()
            await self._admission.hold_while_draining()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.__exit__(None, error, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        admission, seconds = self._admission, time.perf_counter() - self.started
        admission.calls += 1
        if self._queue:  # a stream or a simulation is not late for lasting long
            admission.limiter.release(self._queue, self._size, seconds * bool(self.served.version))
        try:
            if error:
                admission.record_failure(self, error)
            else:
                self.record()
        except UnavailableError as failure:
            admission.record_failure(self, failure)
            raise
        finally:
            metrics.count(self, seconds)
