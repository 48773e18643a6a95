"""Sends the waiting results to the destination, one at a time over one connection."""

import asyncio
import logging
import socket
import sqlite3
import time
from contextlib import suppress

from hl7.mllp import HL7StreamReader, HL7StreamWriter, open_hl7_connection

from nephron.lab.hl7.acknowledgements import read_acknowledgement
from nephron_labfeed import outbox
from nephron_labfeed.config import Destination, is_allowed
from nephron_labfeed.envelope import Envelope, read_block
from nephron_labfeed.store import MessageStore
from nephron_labfeed.worker import Worker

log = logging.getLogger(__name__)

_AT_ONCE, _UNSETTLED_SECONDS = 64, 0.1  # answers are saved after this many results, or this long
_MOST_ANSWERS = 10  # to one result, before the connection is given up


class Delivery(Worker):
    """The worker that sends results and records the destination's answers."""

    def __init__(self, store: MessageStore, destination: Destination) -> None:
        super().__init__("delivery")
        self._store, self._destination = store, destination
        self._tls = destination.tls_context()
        self._link: tuple[HL7StreamReader, HL7StreamWriter] | None = None
        self._answers: list[tuple[sqlite3.Row, str]] = []
        self.late_errors = 0  # as when a destination answers CA, and then AE

    async def step(self) -> bool:
        await self._settle()  # first, or a full disk would have results sent over and over
        results = await asyncio.to_thread(outbox.due, self._store, _AT_ONCE)
        until = time.monotonic() + _UNSETTLED_SECONDS
        try:
            for result in results:
                self._answers.append((result, await self._send(result)))
                # Results that always fail take turns with new ones.
                if self.stopping or result["attempts"] or time.monotonic() > until:
                    break
        finally:
            await self._settle()
        return bool(results)

    async def _settle(self) -> None:
        if self._answers:
            await asyncio.to_thread(outbox.settle, self._store, self._answers)
            self._answers = []

    def hang_up(self) -> None:
        if self._link:
            self._link[1].transport.abort()
        self._link = None

    async def _send(self, result: sqlite3.Row) -> str:
        if not self._link or self._link[0].at_eof() or self._link[1].is_closing():
            self.hang_up()
            self._link = await self._connect()
        reader, writer = self._link
        failure = "no_answer"
        with suppress(OSError, EOFError):
            async with asyncio.timeout(self._destination.timeout_seconds):
                writer.writeblock(result["body"])
                await writer.drain()
                for _ in range(_MOST_ANSWERS):
                    answer = Envelope((await read_block(reader))[0])
                    code, control_id = read_acknowledgement(answer.block, answer.header)
                    if code and control_id == result["control_id"]:
                        return code
                    # It may be a second answer to the result before.
                    failure = "wrong_answer"
                    if code not in ("AA", "CA", ""):
                        self.late_errors += 1
                        log.warning("the destination answered %s to an earlier result", code)
        self.hang_up()
        return failure

    async def _connect(self) -> tuple[HL7StreamReader, HL7StreamWriter]:
        to = self._destination
        secure = {"ssl": self._tls, "server_hostname": to.host} if self._tls else {}
        failure = OSError(f"{to.host} has no address that is in destination.addresses")
        places = await asyncio.get_running_loop().getaddrinfo(
            to.host, to.port, type=socket.SOCK_STREAM
        )
        for *_, (address, *_) in places:
            if is_allowed(str(address), to.addresses):
                try:
                    async with asyncio.timeout(to.timeout_seconds):
                        reader, writer = await open_hl7_connection(address, to.port, **secure)
                        return reader, writer
                except OSError as error:
                    failure = error
        raise failure
