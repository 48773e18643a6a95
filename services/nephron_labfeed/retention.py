"""Erases patients' data once it is older than `retention_days`, by the store's own clock."""

import time

from nephron_labfeed.erasure import erase
from nephron_labfeed.record import Record
from nephron_labfeed.store import MessageStore

_AT_ONCE = 200  # an acknowledgement waits for each transaction

_OLD_MESSAGES = """FROM messages WHERE time < ? AND state != 'waiting' AND kept = ''
    AND NOT EXISTS (SELECT 1 FROM results WHERE message = messages.id)"""


def forget(store: MessageStore, days: float) -> None:
    """Erases what is older, but nothing that waits for delivery or for an operator."""
    before = store.now() - days * 86400
    while _erase_specimens(store, before):
        time.sleep(0.001)  # lets a waiting thread have the store
    with store.writing() as db:
        db.execute("DELETE FROM results WHERE time < ? AND body IS NULL", [before])
        # A resend of one that had an unknown code is taken, as the site map may have it by then.
        db.execute(
            f"""INSERT OR IGNORE INTO fingerprints SELECT fingerprint {_OLD_MESSAGES}
            AND fingerprint IS NOT NULL AND body IS NULL""",
            [before],
        )
        db.execute(f"DELETE {_OLD_MESSAGES}", [before])
    store.read("PRAGMA wal_checkpoint(TRUNCATE)")  # the log still holds what was erased


def _erase_specimens(store: MessageStore, before: float) -> bool:
    """Erases some, and says whether there may be more."""
    with store.writing() as db:
        query = "SELECT key, body FROM specimens WHERE time < ? AND NOT erased LIMIT ?"
        rows = db.execute(query, [before, _AT_ONCE]).fetchall()
        for key, body in rows:
            left = erase(Record.model_validate_json(body), store.keyed)
            change = "UPDATE specimens SET body = ?, erased = 1 WHERE key = ?"
            db.execute(change, [left.model_dump_json(exclude_defaults=True), key])
    return len(rows) == _AT_ONCE
