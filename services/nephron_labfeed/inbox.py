"""Stores arriving messages. Those that arrive during one write to the disk share the next."""

import asyncio
import json
import logging
import sqlite3
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from nephron_labfeed.kept_reasons import FORGOTTEN
from nephron_labfeed.store import MessageStore

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 5
_RETRIED = "UPDATE store SET retries = retries + 1"


@dataclass(frozen=True)
class Arrival:
    """A message that has passed the listener's checks."""

    sender: str
    control_id: str
    fingerprint: bytes
    body: bytes


class Inbox:
    """Writes arrivals to the store in groups, with one sync for each group."""

    def __init__(self, store: MessageStore, on_stored: Callable[[str], None]) -> None:
        self._store, self._on_stored = store, on_stored
        self._queue = asyncio.Queue[tuple[Arrival | str, asyncio.Future[bool]]]()
        self.works, self.failures = True, 0

    async def put(self, arrival: Arrival | str) -> bool:
        """Stores a message, or counts the reason for turning one away. False if it cannot."""
        stored = asyncio.get_running_loop().create_future()
        self._queue.put_nowait((arrival, stored))
        return bool(await asyncio.shield(stored))

    async def run(self) -> None:
        while True:
            group = []
            # No message reaches a listener that is not ready, so it tests the disk on a timer.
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
            for arrival in arrivals:
                if isinstance(arrival, str):
                    _count(db, "turned_away", arrival)
                else:
                    _add(self._store, db, arrival)


def retry(store: MessageStore, control_id: str | None = None) -> int:
    """Has kept messages scored again: those with this MSH-10, or all that need an operator."""
    with store.writing() as db:
        db.execute(_RETRIED)
        if control_id is None:
            return _rerun(store, db, "kept != ''")
        return _rerun(store, db, "control_id = ?", control_id)


def held(store: MessageStore) -> int:
    """How many messages are not kept, but are scored if the site map gains one of their codes."""
    query = """SELECT count(*) FROM messages
        WHERE body IS NOT NULL AND state != 'waiting' AND kept = '' AND unmapped != '[]'"""
    return int(store.read(query)[0][0])


def retries(store: MessageStore) -> int:
    """How often an operator or a sender has asked for another try."""
    return int(store.read("SELECT retries FROM store")[0][0])


def retry_mended(store: MessageStore, sender: str, codes: Iterable[str]) -> int:
    """Has a sender's kept messages scored again, if its settings may now serve for them."""
    chosen = """sender = ? AND (kept != '' OR EXISTS (
        SELECT 1 FROM json_each(unmapped) WHERE value IN (SELECT value FROM json_each(?))))"""
    with store.writing() as db:
        return _rerun(store, db, chosen, sender, json.dumps([*codes]))


def discard(store: MessageStore, control_id: str | None, reason: str | None = None) -> int:
    """Erases kept messages. A resend of one is then taken as new."""
    change = """UPDATE messages SET kept = '', body = NULL, fingerprint = NULL
        WHERE kept != '' AND state != 'waiting' AND (control_id = ? OR kept = ?)"""
    return store.change(change, control_id, reason)


def _rerun(store: MessageStore, db: sqlite3.Connection, chosen: str, *values: str) -> int:
    """Passes over those that need a result withdrawn by hand, as no second try can do it."""
    change = f"""UPDATE messages SET state = 'waiting', reason = '', kept = '', time = ?
        WHERE body IS NOT NULL AND state != 'waiting' AND kept != '{FORGOTTEN}' AND {chosen}"""
    return db.execute(change, [store.now(), *values]).rowcount


def _add(store: MessageStore, db: sqlite3.Connection, new: Arrival) -> None:
    fingerprint = store.keyed(new.fingerprint)
    seen = """SELECT 1 FROM messages WHERE fingerprint = :own
        UNION ALL SELECT 1 FROM fingerprints WHERE fingerprint = :own"""
    if db.execute(seen, {"own": fingerprint}).fetchone():
        _count(db, "resent")
        if _rerun(store, db, "fingerprint = ?", fingerprint):
            db.execute(_RETRIED)
        return
    namesake = db.execute(
        "SELECT id FROM messages WHERE control_id = ? AND sender = ? AND fingerprint NOT NULL",
        (new.control_id, new.sender),
    ).fetchone()
    number = db.execute(
        """INSERT INTO messages (sender, control_id, fingerprint, time, received, body)
        VALUES (?, ?, ?, ?, ?, ?)""",
        (new.sender, new.control_id, fingerprint, store.now(), time.time(), new.body),
    ).lastrowid
    _count(db, "stored", "reused_id" if namesake else "")
    if namesake:
        text = "message %s from %s has the MSH-10 of message %s but other content; both are taken"
        log.warning(text, number, new.sender, namesake["id"])


def _count(db: sqlite3.Connection, state: str, reason: str = "") -> None:
    db.execute("INSERT INTO changes VALUES ('received', ?, ?, 1)", (state, reason))
