"""The queue of results. Each keeps its bytes, and so its MSH-10, until the destination takes it."""

import logging
import sqlite3
from typing import NamedTuple

from nephron_labfeed.store import MessageStore

log = logging.getLogger(__name__)

# AE and CR find fault with the result. AR and CE say that the destination cannot take it now.
MAX_REJECTIONS, MAX_DEFERRALS = 3, 300  # 300 pauses add up to a day
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 300

# A rejected result that has a successor is never sent again, as it would overwrite that one.
_SUPERSEDE = """
    UPDATE results SET state = 'superseded', body = NULL
    WHERE specimen = ? AND state = 'rejected' AND EXISTS (
        SELECT 1 FROM results later WHERE later.specimen = results.specimen
        AND later.model = results.model AND later.id > results.id)
"""


class Outgoing(NamedTuple):
    """A result message that is ready to be queued."""

    control_id: str
    lane: str  # results that share it are sent in order
    specimen: str
    model: str
    body: bytes


def add(db: sqlite3.Connection, message: int, result: Outgoing, now: float) -> None:
    """Queues a result, which supersedes any rejected one for its specimen and model."""
    db.execute(
        """INSERT INTO results (control_id, lane, specimen, model, body, message, time)
        VALUES (?, ?, ?, ?, ?, ?, ?)""",
        (*result, message, now),
    )
    db.execute(_SUPERSEDE, [result.specimen])


def due(store: MessageStore, most: int) -> list[sqlite3.Row]:
    """The first waiting result of each lane and specimen. Those that have failed come last."""
    return store.read(
        """SELECT * FROM results WHERE state = 'waiting' AND due <= ? AND NOT EXISTS (
            SELECT 1 FROM results earlier WHERE earlier.lane = results.lane
            AND earlier.id < results.id AND earlier.state = 'waiting'
        ) AND NOT EXISTS (
            SELECT 1 FROM results earlier WHERE earlier.specimen = results.specimen
            AND earlier.id < results.id AND earlier.state = 'waiting')
        ORDER BY due, id LIMIT ?""",
        store.now(),
        most,
    )


def settle(store: MessageStore, answers: list[tuple[sqlite3.Row, str]]) -> None:
    """Records each result's answer: the destination's MSA-1, or why there was none."""
    with store.writing(synced=False) as db:  # after a power cut, they are only sent again
        for result, answer in answers:
            _settle(db, result, answer, store.now())


def _settle(db: sqlite3.Connection, result: sqlite3.Row, answer: str, now: float) -> None:
    attempts = result["attempts"] + 1
    rejections = result["rejections"] + (answer in ("AE", "CR"))
    deferrals = result["deferrals"] + (answer in ("AR", "CE"))
    if answer in ("AA", "CA"):
        state, reason, body = "delivered", "", None
    else:
        is_given_up = rejections >= MAX_REJECTIONS or deferrals >= MAX_DEFERRALS
        state = "rejected" if is_given_up else "waiting"
        reason, body = answer, result["body"]
        log.warning("result %s was not taken (%s), and is %s", result["control_id"], answer, state)
    again = now + min(_FIRST_PAUSE * 2 ** min(attempts - 1, 20), _LONGEST_PAUSE)
    db.execute(
        """UPDATE results SET state = ?, reason = ?, body = ?, attempts = ?, rejections = ?,
        deferrals = ?, due = ? WHERE id = ?""",
        (state, reason, body, attempts, rejections, deferrals, again, result["id"]),
    )
    if state == "rejected":
        db.execute(_SUPERSEDE, [result["specimen"]])


def retry(store: MessageStore, control_id: str | None = None) -> int:
    """Has rejected results sent again, and ends the pause of those that wait."""
    change = """UPDATE results SET state = 'waiting', rejections = 0, deferrals = 0, due = 0
        WHERE (state = 'rejected' OR state = 'waiting' AND due > 0)
        AND control_id = coalesce(?, control_id)"""
    return store.change(change, control_id)


def end_pauses(store: MessageStore) -> None:
    store.change("UPDATE results SET due = 0 WHERE state = 'waiting' AND due > 0")


def discard(store: MessageStore, control_id: str) -> int:
    """Gives up a rejected result, and returns how many had that MSH-10."""
    change = """UPDATE results SET state = 'discarded', body = NULL
        WHERE state = 'rejected' AND control_id = ?"""
    return store.change(change, control_id)
