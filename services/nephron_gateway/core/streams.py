"""ScoreStream: each message is a call of its own, and the answers go out in order."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import TypeAlias

from nephron.errors import UnauthenticatedError
from nephron.protocol import wire
from nephron.runtime.logs import request_id
from nephron.v1 import gateway_pb2 as pb
from nephron_gateway.admission.calls import Call
from nephron_gateway.admission.control import CallContext
from nephron_serving import rpc

_Pending: TypeAlias = tuple[CallContext, str, "asyncio.Future[bytes]"]

_AHEAD = 1024  # messages read but not yet answered
_LARGE_BYTES = 16 * 2**10  # nothing is read ahead of such a message


def note_answer(call: Call, response: pb.ScoreResponse) -> None:
    call.patients, call.cached = 1, response.cached
    if response.HasField("refusal"):
        call.refusals = {response.refusal.reason: 1}


class ScoreStream:
    """Reads ahead of its answers, so that a fast sender's patients are scored in groups.

    It is not shed once it is open: a sender who outruns it is no longer read from.
    """

    def __init__(
        self,
        passage: Callable[[], CallContext],
        submit: Callable[[CallContext, pb.ScoreRequest], "asyncio.Future[bytes]"],
        expect_company: Callable[[], None],
    ) -> None:
        self._passage, self._submit, self._expect_company = passage, submit, expect_company
        self._pending: asyncio.Queue[_Pending | None] = asyncio.Queue(_AHEAD)
        self._unanswered = 0
        self._is_first = True  # opening the stream has spent this message's allowance

    async def run(self, messages: AsyncIterator[bytes], context: rpc.Context) -> None:
        with self._passage() as stream:
            stream.rpc = "OpenStream"
            stream.admit()
            stream.take_place(stream.rpc, 0)
            stream.record()
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._read(messages))
                    while pending := await self._pending.get():
                        await context.write(await self._answer(*pending))
                        self._unanswered -= 1
            except* UnauthenticatedError as revoked:
                ended = revoked.exceptions[0]
            else:
                return
            finally:
                while not self._pending.empty():  # nobody is left to answer
                    if pending := self._pending.get_nowait():
                        pending[2].cancel()
            raise ended

    async def _read(self, messages: AsyncIterator[bytes]) -> None:
        async for data in messages:
            if self._unanswered > 1:
                self._expect_company()
            self._unanswered += 1
            await self._pending.put(pending := self._start(data))
            if len(data) > _LARGE_BYTES:
                await asyncio.wait([pending[2]])
        await self._pending.put(None)

    def _start(self, data: bytes) -> _Pending:
        call, own_id = self._passage(), ""
        try:
            caller = call.identify()
            try:
                request = wire.parse(pb.ScoreStreamRequest, data).request
                own_id = request.request_id
            finally:  # a garbled message counts too
                if not self._is_first:
                    caller.spend()
                self._is_first = False
            answer = self._submit(call, request)
        except Exception as error:
            answer = asyncio.get_running_loop().create_future()
            answer.set_exception(error)
        # If the caller hangs up, nobody reads a failure, and asyncio would log that.
        answer.add_done_callback(lambda done: done.cancelled() or done.exception())
        return call, own_id, answer

    async def _answer(
        self, call: CallContext, own_id: str, answer: "asyncio.Future[bytes]"
    ) -> bytes:
        message = pb.ScoreStreamResponse()
        try:
            with call:
                message.response.MergeFromString(await answer)
                call.identify()  # the message may have been read before a revocation
                note_answer(call, message.response)
            message.response.request_id = own_id
        except UnauthenticatedError:
            raise
        except Exception as error:
            request_id.set(call.id)
            message.error.CopyFrom(wire.write_error(rpc.reportable(error)))
            message.error.request_id = own_id
        return message.SerializeToString()
