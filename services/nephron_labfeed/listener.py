"""Takes senders' connections, and acknowledges each message once it is on the disk."""

import asyncio
import logging
import socket
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from hl7.mllp import HL7StreamProtocol, HL7StreamReader, HL7StreamWriter

from nephron.errors import InvalidRequestError
from nephron.lab.hl7.segments import checked
from nephron_labfeed.config import Config, Peer, is_allowed
from nephron_labfeed.envelope import Envelope, Fault, TurnedAwayError, read_block
from nephron_labfeed.inbox import Arrival, Inbox
from nephron_serving import threads

log = logging.getLogger(__name__)

_HANDSHAKE_SECONDS = 10
_MAX_SEGMENTS = 1000
_QUICK_BYTES = 2**14
# A peer that has vanished is noticed within two minutes. Not every system has these options.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}


class Listener:
    """Serves MLLP connections, within the limits on their number and addresses."""

    def __init__(self, config: Config, inbox: Inbox) -> None:
        self._config, self._inbox = config, inbox
        self._tls = config.tls.context() if config.tls else None
        self._stopping = False
        # For each idle connection: whether it has sent a good message, and since when.
        self._idle: dict[asyncio.Task[None], tuple[bool, float]] = {}
        self.connections: set[asyncio.Task[None]] = set()
        self.refused: Counter[str] = Counter()
        self.displaced = 0

    async def run(self, server: socket.socket) -> None:
        """Accepts by hand, so that the limits apply before any TLS handshake."""
        server.setblocking(False)
        while True:
            try:
                connection, (address, *_) = await asyncio.get_running_loop().sock_accept(server)
            except OSError as error:
                log.error("a connection cannot be accepted: %s", error)
                await asyncio.sleep(1)
                continue
            if not any(is_allowed(address, own.addresses) for own in self._config.senders.values()):
                self._refuse(connection, address, "address_not_allowed")
            elif not await self._make_room():
                self._refuse(connection, address, "too_many_connections")
            else:
                self.connections.add(task := asyncio.create_task(self._serve(connection, address)))
                task.add_done_callback(self.connections.discard)
                await asyncio.sleep(0)  # lets the task start, so that it can be displaced

    def stop(self) -> None:
        """Closes idle connections. A message that has been read still gets its answer."""
        self._stopping = True
        for task in self._idle:
            task.cancel()

    async def _make_room(self) -> bool:
        """Closes the idlest connection if all are taken. A proven sender's is the last to go."""
        if len(self.connections) < self._config.max_connections:
            return True
        if not self._idle:
            return False
        idlest = min(self._idle, key=self._idle.__getitem__)
        idlest.cancel()
        self.displaced += 1
        await asyncio.wait([idlest])
        return True

    @contextmanager
    def _idling(self, is_proven: bool) -> Iterator[None]:
        task = asyncio.current_task()
        assert task
        self._idle[task] = is_proven, time.monotonic()
        try:
            yield
        finally:
            del self._idle[task]

    def _refuse(self, connection: socket.socket, address: str, reason: str) -> None:
        connection.close()
        self.refused[reason] += 1
        if (count := self.refused[reason]) <= 100 or count % 1000 == 0:
            log.warning("a connection from %s was closed: %s", address, reason)

    async def _serve(self, connection: socket.socket, address: str) -> None:
        loop = asyncio.get_running_loop()
        reader = HL7StreamReader(limit=self._config.max_message_bytes + 1)
        protocol = HL7StreamProtocol(reader)
        try:
            _set_options(connection)
            with self._idling(is_proven=False):
                transport, _ = await loop.connect_accepted_socket(
                    lambda: protocol,
                    connection,
                    ssl=self._tls,
                    ssl_handshake_timeout=_HANDSHAKE_SECONDS if self._tls else None,
                )
        except OSError:
            self._refuse(connection, address, "tls_failed")
            return
        writer = HL7StreamWriter(transport, protocol, reader, loop)
        peer = Peer.of(address, transport.get_extra_info("peercert"))
        is_proven = False
        try:
            with suppress(OSError, EOFError):
                while not self._stopping:
                    with self._idling(is_proven):
                        async with asyncio.timeout(self._config.idle_seconds):
                            await writer.drain()
                            block, is_whole = await read_block(reader)
                    envelope = Envelope(block)
                    error = await self._take(envelope, is_whole, peer)
                    is_proven |= not error
                    if answer := envelope.acknowledgement(error):
                        writer.writeblock(answer)
        finally:
            if transport.get_write_buffer_size():  # it is not reading, so closing would never end
                transport.abort()
            writer.close()

    async def _take(self, envelope: Envelope, is_whole: bool, peer: Peer) -> TurnedAwayError | None:
        """Stores the message, or says why not."""
        try:
            arrival = await self._checked(envelope, is_whole, peer)
        except TurnedAwayError as error:
            log.warning("a message from %s was turned away: %s", peer.address, error)
            await self._inbox.put(error.fault.name.lower())
            return error
        if await self._inbox.put(arrival):
            return None
        cause = "the store cannot be written, as when its disk is full; send it again later"
        return TurnedAwayError(Fault.NOT_STORED, cause)

    async def _checked(self, envelope: Envelope, is_whole: bool, peer: Peer) -> Arrival:
        if not is_whole:
            cause = f"a message may hold {self._config.max_message_bytes:,} bytes"
            raise TurnedAwayError(Fault.TOO_LARGE, cause)
        envelope.check_form()
        if not (name := self._config.sender_of(envelope.origin, peer)):
            cause = "no sender has this MSH-3 and MSH-4, with this address and certificate"
            raise TurnedAwayError(Fault.UNKNOWN_SENDER, cause)
        envelope.check_kind()
        for kind in ("OBR", "OBX"):
            if envelope.block.count(f"\r{kind}".encode()) > _MAX_SEGMENTS:
                cause = f"a message may hold {_MAX_SEGMENTS:,} {kind}"
                raise TurnedAwayError(Fault.TOO_LARGE, cause)
        read = partial(checked, envelope.block, self._config.senders[name].site.encoding)
        try:
            await threads.run(read, long=len(envelope.block) > _QUICK_BYTES)
        except InvalidRequestError as error:
            raise TurnedAwayError(Fault.GARBLED, str(error)) from None
        return Arrival(name, envelope.header.raw(10), envelope.fingerprint(), envelope.block)


def _set_options(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (_KEEPALIVE | {"TCP_NODELAY": 1}).items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
