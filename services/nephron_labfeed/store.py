"""The SQLite file that holds messages until they are scored, and results until they are taken."""

import fcntl
import hmac
import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from nephron.errors import InvalidRequestError, NotFoundError, UnavailableError
from nephron.runtime.settings import Settings

FORMAT = 2
_FOLDER, _FILE, _KEY = "labfeed", "store.db", "key"


class MessageStore:
    """Opens the file, and brings it to today's format. Safe to share between threads."""

    def __init__(self, path: Path, ticks: Callable[[], float] = time.monotonic) -> None:
        self._lock, self._ticks = threading.Lock(), ticks
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._db.row_factory = sqlite3.Row
        try:
            self._origin = ticks() - self._prepare(path)
        except BaseException as error:
            self._db.close()
            if isinstance(error, sqlite3.Error | OSError):
                message = f"{path} cannot be opened: {error}"
                raise UnavailableError("store_failed", message) from None
            raise

    def _prepare(self, path: Path) -> float:
        """Returns the time at which the store's clock stopped."""
        (found,) = self._db.execute("PRAGMA user_version").fetchone()
        if not 0 <= found <= FORMAT:
            message = f"{path} has format {found}, and this Nephron reads up to format {FORMAT}"
            raise InvalidRequestError("unknown_format", message)
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON; PRAGMA fullfsync = ON;"
            "PRAGMA temp_store = MEMORY;"
        )
        key_file = path.with_name(_KEY)
        if found < 2:
            _write_key(key_file)
        self._key = key_file.read_bytes()
        self._db.create_function("keyed", 1, lambda own: None if own is None else self.keyed(own))
        for number in range(found + 1, FORMAT + 1):
            self._db.executescript((files(__package__) / "schema" / f"{number}.sql").read_text())
        clock, check = self._db.execute("SELECT clock, key_check FROM store").fetchone()
        if check != self.keyed(""):
            raise UnavailableError("store_failed", f"{key_file} is not the key of {path}")
        return float(clock)

    def now(self) -> float:
        """Seconds for which listeners have run on this store. No wall clock can move it."""
        return self._ticks() - self._origin

    def keyed(self, data: str | bytes) -> str:
        """A hash that cannot be tested against a guess without the key file."""
        own = data.encode() if isinstance(data, str) else data
        return hmac.digest(self._key, own, "sha256")[:16].hex()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def read(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with self._lock:
            return self._db.execute(query, values).fetchall()

    def change(self, statement: str, *values: Any) -> int:
        """Runs one statement as a transaction, and returns how many rows it changed."""
        with self.writing() as db:
            return db.execute(statement, values).rowcount

    @contextmanager
    def writing(self, synced: bool = True) -> Iterator[sqlite3.Connection]:
        """One transaction. A power cut can undo it only if it is not `synced`."""
        with self._lock:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                yield self._db
                self._db.execute("UPDATE store SET clock = max(clock, ?)", [self.now()])


@contextmanager
def owned_store(
    settings: Settings, ticks: Callable[[], float] = time.monotonic
) -> Iterator[MessageStore]:
    """Opens the store for the one listener that may use it."""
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
        with closing(MessageStore(folder / _FILE, ticks)) as store:
            yield store


@contextmanager
def visited_store(settings: Settings) -> Iterator[MessageStore]:
    """Opens the store for an operator, whether or not the listener runs."""
    if not (path := settings.home / _FOLDER / _FILE).is_file():
        raise NotFoundError("no_store", f"no listener has run with the home {settings.home}")
    if _is_older(path):  # it must not change under an older listener
        try:
            with owned_store(settings):
                pass
        except UnavailableError as error:
            if error.reason != "store_in_use":
                raise
            message = f"an older listener is using {path}; restart it with this Nephron first"
            raise UnavailableError(error.reason, message) from None
    with closing(MessageStore(path)) as store:
        yield store


def _is_older(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(path)) as db:
            return bool(db.execute("PRAGMA user_version").fetchone()[0] < FORMAT)
    except sqlite3.Error:
        return False  # MessageStore reports the error


def _write_key(path: Path) -> None:
    path.touch(mode=0o600)
    with path.open("wb") as file:
        file.write(secrets.token_bytes(32))
        file.flush()
        os.fsync(file.fileno())
