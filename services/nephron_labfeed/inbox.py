"""Stores arriving messages. Those that arrive during one write to the disk share the next."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from nephron_labfeed.store import FORMAT, Store

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 5


@dataclass(frozen=True)
class Arrival:
    sender: str
    control_id: str
    fingerprint: bytes
    body: bytes


class Inbox:
    def __init__(self, store: Store, on_stored: Callable[[str], None]) -> None:
        self._store, self._on_stored = store, on_stored
        self._queue = asyncio.Queue[tuple[Arrival | str, asyncio.Future[bool]]]()
        self.works, self.failures = True, 0

    async def put(self, arrival: Arrival | str) -> bool:
        """Whether it is on the disk. A text is the reason that a message was turned away for."""
        stored = asyncio.get_running_loop().create_future()
        self._queue.put_nowait((arrival, stored))
        return bool(await asyncio.shield(stored))

    async def run(self) -> None:
        while True:
            group = []
            # Probes keep senders from a listener that is not ready, so it must find out itself.
            with suppress(TimeoutError):
                async with asyncio.timeout(None if self.works else _RECHECK_SECONDS):
                    group.append(await self._queue.get())
            group += [self._queue.get_nowait() for _ in range(self._queue.qsize())]
            try:
                await asyncio.to_thread(self._write, [arrival for arrival, _ in group])
                self.works = True
                for sender in {new.sender for new, _ in group if isinstance(new, Arrival)}:
                    self._on_stored(sender)
            except sqlite3.Error as error:
                if self.works:
                    log.error("messages cannot be stored, and are turned away: %s", error)
                self.works, self.failures = False, self.failures + len(group)
            for _, stored in group:
                stored.set_result(self.works)

    def _write(self, arrivals: list[Arrival | str]) -> None:
        with self._store.writing() as db:
            if not arrivals:
                db.execute(f"PRAGMA user_version = {FORMAT}")
            for arrival in arrivals:
                if isinstance(arrival, str):
                    _count(db, "turned_away", arrival)
                else:
                    _add(db, arrival)


def retry(store: Store, control_id: str | None = None) -> int:
    """Has failed messages scored again."""
    chosen = "state = 'failed' AND control_id = coalesce(?, control_id)"
    with store.writing() as db:
        change = f"UPDATE messages SET state = 'waiting' WHERE {chosen}"
        return db.execute(change, [control_id]).rowcount


def _add(db: sqlite3.Connection, new: Arrival) -> None:
    if db.execute("SELECT 1 FROM messages WHERE fingerprint = ?", [new.fingerprint]).fetchone():
        _count(db, "resent")
        return
    namesake = db.execute(
        "SELECT id FROM messages WHERE control_id = ? AND sender = ? AND state != 'failed'",
        (new.control_id, new.sender),
    ).fetchone()
    number = db.execute(
        "INSERT INTO messages (sender, control_id, fingerprint, time, body) VALUES (?, ?, ?, ?, ?)",
        (new.sender, new.control_id, new.fingerprint, time.time(), new.body),
    ).lastrowid
    _count(db, "stored", "reused_id" if namesake else "")
    if namesake:
        text = "message %s from %s has the MSH-10 of message %s but other content; both are taken"
        log.warning(text, number, new.sender, namesake["id"])


def _count(db: sqlite3.Connection, state: str, reason: str = "") -> None:
    db.execute("INSERT INTO changes VALUES ('received', ?, ?, 1)", (state, reason))
