"""The SQLite file that holds messages until they are scored, and results until they are taken."""

import fcntl
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from nephron.errors import InvalidRequestError, NotFoundError, UnavailableError
from nephron.settings import Settings

FORMAT = 1
_FOLDER, _FILE = "labfeed", "store.db"


class Store:
    """Safe to share between threads."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._db.row_factory = sqlite3.Row
        try:
            self._prepare(path)
        except BaseException:
            self._db.close()
            raise

    def _prepare(self, path: Path) -> None:
        try:
            (found,) = self._db.execute("PRAGMA user_version").fetchone()
            if found not in (0, FORMAT):
                message = f"{path} has format {found}, and this Nephron reads format {FORMAT}"
                raise InvalidRequestError("unknown_format", message)
            self._db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON; PRAGMA fullfsync = ON;"
                "PRAGMA temp_store = MEMORY;"
            )
            if not found:
                self._db.executescript(files("nephron_labfeed").joinpath("schema.sql").read_text())
        except sqlite3.Error as error:
            raise UnavailableError("store_failed", f"{path} cannot be opened: {error}") from None

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def read(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with self._lock:
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def writing(self, synced: bool = True) -> Iterator[sqlite3.Connection]:
        """One transaction. A power cut can undo it only if it is not `synced`."""
        with self._lock:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                yield self._db

    def forget(self, days: float) -> None:
        """Deletes what is older, but nothing that waits for delivery or for an operator."""
        before = [time.time() - days * 86400]
        with self.writing() as db:
            db.execute("DELETE FROM specimens WHERE time < ?", before)
            db.execute("DELETE FROM results WHERE time < ? AND body IS NULL", before)
            db.execute(
                """DELETE FROM messages WHERE time < ? AND state != 'waiting'
                AND NOT EXISTS (SELECT 1 FROM results WHERE message = messages.id)""",
                before,
            )
        self.read("PRAGMA wal_checkpoint(TRUNCATE)")  # the log still holds what was erased


@contextmanager
def owned_store(settings: Settings) -> Iterator[Store]:
    """For the one listener that may use it."""
    folder = settings.state(_FOLDER)
    folder.mkdir(mode=0o700, exist_ok=True)
    folder.chmod(0o700)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"another listener is using {folder}; give this one a home of its own"
            raise UnavailableError("store_in_use", message) from None
        if not (folder / _FILE).exists():
            (folder / _FILE).touch(mode=0o600)
        with closing(Store(folder / _FILE)) as store:
            yield store


def visited_store(settings: Settings) -> closing[Store]:
    """For an operator, whether or not the listener runs."""
    if not (path := settings.home / _FOLDER / _FILE).is_file():
        raise NotFoundError("no_store", f"no listener has run with the home {settings.home}")
    return closing(Store(path))
