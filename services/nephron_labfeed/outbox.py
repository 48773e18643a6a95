"""The queue of results. Each keeps its bytes, and so its MSH-10, until the destination takes it."""

import logging
import sqlite3
import time
from typing import NamedTuple

from nephron_labfeed.store import Store

log = logging.getLogger(__name__)

MAX_REJECTIONS = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 300

# Sent again, such a result would overwrite its own correction.
_SUPERSEDE = """
    UPDATE results SET state = 'superseded', body = NULL
    WHERE specimen = ? AND state = 'rejected' AND EXISTS (
        SELECT 1 FROM results later WHERE later.specimen = results.specimen
        AND later.model = results.model AND later.id > results.id)
"""


class Outgoing(NamedTuple):
    control_id: str
    lane: str  # results that share it are sent in order
    specimen: str
    model: str
    body: bytes


def add(db: sqlite3.Connection, message: int, result: Outgoing) -> None:
    db.execute(
        """INSERT INTO results (control_id, lane, specimen, model, body, message, time)
        VALUES (?, ?, ?, ?, ?, ?, ?)""",
        (*result, message, time.time()),
    )
    db.execute(_SUPERSEDE, [result.specimen])


def due(store: Store, most: int) -> list[sqlite3.Row]:
    """The first waiting result of each lane. Those that have failed before come last."""
    return store.read(
        """SELECT * FROM results WHERE state = 'waiting' AND due <= ? AND NOT EXISTS (
            SELECT 1 FROM results earlier WHERE earlier.lane = results.lane
            AND earlier.id < results.id AND earlier.state = 'waiting')
        ORDER BY due, id LIMIT ?""",
        time.time(),
        most,
    )


def settle(store: Store, answers: list[tuple[sqlite3.Row, str]]) -> None:
    """An answer is the destination's MSA-1, or why there was none."""
    # If a power cut undoes this, the results are only sent again.
    with store.writing(synced=False) as db:
        for result, answer in answers:
            _settle(db, result, answer)


def _settle(db: sqlite3.Connection, result: sqlite3.Row, answer: str) -> None:
    attempts = result["attempts"] + 1
    rejections = result["rejections"] + (answer in ("AE", "AR", "CE", "CR"))
    if answer in ("AA", "CA"):
        state, reason, body = "delivered", "", None
    else:
        state = "rejected" if rejections >= MAX_REJECTIONS else "waiting"
        reason, body = answer, result["body"]
        log.warning("result %s was not taken (%s), and is %s", result["control_id"], answer, state)
    again = time.time() + min(_FIRST_PAUSE * 2 ** min(attempts - 1, 20), _LONGEST_PAUSE)
    db.execute(
        """UPDATE results SET state = ?, reason = ?, body = ?, attempts = ?, rejections = ?,
        due = ? WHERE id = ?""",
        (state, reason, body, attempts, rejections, again, result["id"]),
    )
    if state == "rejected":
        db.execute(_SUPERSEDE, [result["specimen"]])


def retry(store: Store, control_id: str | None = None) -> int:
    return _move_rejected(store, "state = 'waiting', rejections = 0, due = 0", control_id)


def discard(store: Store, control_id: str) -> int:
    return _move_rejected(store, "state = 'discarded', body = NULL", control_id)


def _move_rejected(store: Store, change: str, control_id: str | None) -> int:
    chosen = "state = 'rejected' AND control_id = coalesce(?, control_id)"
    with store.writing() as db:
        return db.execute(f"UPDATE results SET {change} WHERE {chosen}", [control_id]).rowcount
