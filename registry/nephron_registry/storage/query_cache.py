"""What MLflow has said of a SQLite registry, kept for as long as that is unchanged.

Loading MLflow takes seconds and 100 MB, and most commands only read what they read last time.
"""

import hashlib
import importlib.metadata
import json
import sqlite3
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any

from nephron.runtime.atomic import whole_file

FORMAT = 2


class QueryCache:
    """The cached answers, by question, that hold for the database as it is now."""

    def __init__(self, database: Path) -> None:
        self._database, self._path = database, database.with_suffix(".memo")
        self._state = _state_of(database)
        self.answers = self._read()

    def keep(self, question: str, answer: Any) -> None:
        """Stores an answer, unless the database has changed since this cache was opened."""
        if self._state and _state_of(self._database) == self._state:
            answers = self._read() | {question: answer}
            content = {"format": FORMAT, "seal": self._seal(answers), "answers": answers}
            with suppress(OSError), whole_file(self._path) as draft:
                draft.write_text(json.dumps(content))

    def _read(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads(self._path.read_bytes())
            if stored["seal"] == self._seal(stored["answers"]):
                return dict(stored["answers"])
        return {}

    def _seal(self, answers: Any) -> str:
        """A digest that ties the answers to this database's content and this release."""
        sealed = json.dumps([FORMAT, _release(), self._state, answers])
        return hashlib.sha256(sealed.encode()).hexdigest()


@cache
def _release() -> str:
    return importlib.metadata.version("nephron")


def _state_of(database: Path) -> str:
    """A digest of all its content, as a file's times can miss a change. Empty if unreadable.

    It is read through SQLite, as closing the file in any other way drops this process's locks.
    """
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection,
    ):
        return hashlib.sha256(connection.serialize()).hexdigest()
    return ""
