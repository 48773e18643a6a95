"""What MLflow has said of a SQLite registry, kept for as long as that is unchanged.

Loading MLflow takes seconds and 100 MB, and most commands only read what they read last time.
"""

import hashlib
import json
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from nephron.atomic import whole_file

Answer = TypeVar("Answer")  # as JSON would give it back

FORMAT = 1


def remembered(database: Path, question: str, ask: Callable[[], Answer]) -> Answer:
    path, state = database.with_suffix(".memo"), _state_of(database)
    known = _answers(path, state)
    if question not in known:
        known[question] = ask()
        if state and _state_of(database) == state:
            with suppress(OSError), whole_file(path) as draft:
                draft.write_text(json.dumps({"format": FORMAT, "state": state, "answers": known}))
    answer: Answer = known[question]
    return answer


def _answers(path: Path, state: str) -> dict[str, Any]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(path.read_bytes())
        if (stored["format"], stored["state"]) == (FORMAT, state):
            return dict(stored["answers"])
    return {}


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
