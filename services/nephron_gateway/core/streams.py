"""ScoreStream: each message is a call of its own, and the answers go out in order."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeAlias

from nephron.errors import UnauthenticatedError
from nephron.protocol import wire
from nephron.runtime.logs import request_id
from nephron.v1 import gateway_pb2 as pb
from nephron_gateway.admission.control import CallContext
from nephron_gateway.core.batching import Pending
from nephron_serving.failures import reportable

Send: TypeAlias = Callable[[bytes], Awaitable[None]]
_Started: TypeAlias = tuple[CallContext, str, Pending]

_AHEAD = 1024  # messages read but not yet answered
_LARGE_BYTES = 16 * 2**10  # nothing is read ahead of such a message


class ScoreStream:
    """Reads ahead of its answers, so that a fast sender's patients are scored in batches.

    It is not shed once it is open: a sender who outruns it is no longer read from.
    """

    def __init__(
        self,
        new_call: Callable[[], CallContext],
        submit: Callable[[CallContext, pb.ScoreRequest], Pending],
        expect_more: Callable[[], None],
    ) -> None:
        self._new_call, self._submit, self._expect_more = new_call, submit, expect_more
        self._pending: asyncio.Queue[_Started | None] = asyncio.Queue(_AHEAD)
        self._unanswered = 0
        self._is_first = True  # opening the stream has taken this message's token

    async def run(self, messages: AsyncIterator[bytes], send: Send) -> None:
        with self._new_call() as stream:
            stream.rpc = "OpenStream"
            stream.admit()
            stream.occupy(stream.rpc)
            stream.record()
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._read(messages))
                    while pending := await self._pending.get():
                        await send(await self._answer(*pending))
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
                self._expect_more()
            self._unanswered += 1
            await self._pending.put(pending := self._start(data))
            if len(data) > _LARGE_BYTES:
                await asyncio.wait([pending[2]])
        await self._pending.put(None)

    def _start(self, data: bytes) -> _Started:
        call, own_id = self._new_call(), ""
        try:
            caller = call.authenticate()
            try:
                request = wire.parse(pb.ScoreStreamRequest, data).request
                own_id = request.request_id
            finally:  # a garbled message counts too
                if not self._is_first:
                    caller.take_token()
                self._is_first = False
            answer = self._submit(call, request)
        except Exception as error:
            answer = asyncio.get_running_loop().create_future()
            answer.set_exception(error)
        # If the caller hangs up, nobody reads a failure, and asyncio would log that.
        answer.add_done_callback(lambda done: done.cancelled() or done.exception())
        return call, own_id, answer

    async def _answer(self, call: CallContext, own_id: str, answer: Pending) -> bytes:
        message = pb.ScoreStreamResponse()
        try:
            with call:
                message.response.CopyFrom(await answer)
                call.authenticate()  # the message may have been read before a revocation
                call.note_answer(message.response)
            message.response.request_id = own_id
        except UnauthenticatedError:
            raise
        except Exception as error:
            request_id.set(call.id)
            message.error.CopyFrom(wire.write_error(reportable(error)))
            message.error.request_id = own_id
        return message.SerializeToString()
