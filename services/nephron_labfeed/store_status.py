"""What has become of every message and result, for an operator and for Prometheus."""

import sqlite3
from typing import Any

from nephron_labfeed.store import MessageStore

STATES = {
    "received": ("stored", "resent", "turned_away"),
    "messages": ("scored", "refused", "withdrawn", "not_applicable", "failed", "waiting"),
    "results": ("delivered", "waiting", "rejected", "superseded", "discarded"),
}


def counts(store: MessageStore) -> dict[str, dict[str, dict[str, int]]]:
    """Counts messages and results by kind, state and reason, since the store was made."""
    found: dict[str, Any] = {kind: {s: {} for s in states} for kind, states in STATES.items()}
    for kind, state, reason, count in store.read("SELECT * FROM counts WHERE count"):
        found[kind][state][reason] = count
    return found


def longest_waits(store: MessageStore) -> dict[str, float]:
    """The age of the oldest waiting message and result, in seconds that a listener has run."""
    query = "SELECT min(time) FROM {0} INDEXED BY {0}_waiting WHERE state = 'waiting'"
    oldest = {kind: store.read(query.format(kind))[0][0] for kind in ("messages", "results")}
    return {k: 0 if since is None else abs(store.now() - since) for k, since in oldest.items()}


def kept(store: MessageStore) -> dict[str, int]:
    """How many messages need an operator now, by reason."""
    query = "SELECT kept, count(*) FROM messages WHERE kept != '' GROUP BY kept"
    return {row[0]: row[1] for row in store.read(query)}


def unusable_models(store: MessageStore) -> list[dict[str, str]]:
    """The configured models that messages wait for, as the listener last found them."""
    return [dict(row) for row in store.read("SELECT * FROM unusable_models")]


def trace(store: MessageStore, control_id: str | None, state: str | None) -> list[sqlite3.Row]:
    """Messages with their results, chosen by the MSH-10 or the state of either."""
    return store.read(
        """SELECT m.id AS message, m.sender, m.control_id AS message_id,
            strftime('%Y-%m-%dT%H:%M:%SZ', m.received, 'unixepoch') AS received, m.state, m.reason,
            r.control_id AS result_id, r.model, r.state AS delivery, r.reason AS answer, r.attempts,
            m.kept
        FROM messages m LEFT JOIN results r ON r.message = m.id
        WHERE (? IS NULL OR ? IN (m.control_id, r.control_id))
        AND (? IS NULL OR ? IN (m.state, r.state, iif(m.kept = '', NULL, 'kept')))
        ORDER BY m.id, r.id""",
        *(control_id, control_id, state, state),
    )
