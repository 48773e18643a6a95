"""Opens MLflow, so that its connections follow a SQLite file that is replaced.

They would go on reading the old one, and put its champions in the memo of the new.
"""

import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from sqlalchemy import event
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.pool import ConnectionPoolEntry, Pool


def connect(uri: str) -> MlflowClient:
    client = MlflowClient(uri, uri)
    client.search_registered_models(max_results=1)
    return client


@event.listens_for(Pool, "connect")
def _note_file(connection: Any, entry: ConnectionPoolEntry) -> None:
    if isinstance(connection, sqlite3.Connection):
        ((*_, path),) = connection.execute("PRAGMA database_list")
        entry.info["nephron.file"] = path, _inode(path)


@event.listens_for(Pool, "checkout")
def _check_file(_: Any, entry: ConnectionPoolEntry, __: Any) -> None:
    path, inode = entry.info.get("nephron.file", ("", None))
    if path and _inode(path) != inode:
        raise DisconnectionError  # which has the pool open another


def _inode(path: str) -> int | None:
    with suppress(OSError):
        return Path(path).stat().st_ino
    return None
