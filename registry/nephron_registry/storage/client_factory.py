"""Opens MLflow, on a server or on a database."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from sqlalchemy import URL, Engine, NullPool, create_engine, event
from sqlalchemy.dialects import plugins
from sqlalchemy.engine import CreateEnginePlugin
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.pool import ConnectionPoolEntry

from nephron.runtime.secrets import server_secret
from nephron_registry.storage.lease import WAIT_SECONDS


def connect(uri: str) -> MlflowClient:
    if not uri.startswith("http"):
        uri = database_url(uri)
    with nullcontext() if uri.startswith(("http", "sqlite")) else _alone_on(uri):
        client = MlflowClient(uri, uri)
        client.search_registered_models(max_results=1)
    return client


@contextmanager
def _alone_on(database: str) -> Iterator[None]:
    """Keeps two homes from creating one PostgreSQL database's tables at once.

    It also fails at once if the database is down, where MLflow would try again for minutes.
    """
    with create_engine(database, poolclass=NullPool).begin() as connection:
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{WAIT_SECONDS}s'")
            connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('nephron'))")
        yield


def database_url(uri: str) -> str:
    """What MLflow is given for a `tracking_uri` that names a database."""
    scheme, _, rest = uri.partition("://")
    if scheme.startswith("sqlite"):
        return f"{uri}{'&' if '?' in uri else '?'}plugin=nephron"
    if scheme.startswith("postgres"):
        os.environ.setdefault("PGCONNECT_TIMEOUT", "10")
        if password := server_secret("postgres_password"):
            os.environ["PGPASSWORD"] = password  # not in the URI, which errors quote
    # SQLAlchemy's own choice of driver is not the one that is installed.
    return f"postgresql+psycopg2://{rest}" if scheme in ("postgres", "postgresql") else uri


class FollowFile(CreateEnginePlugin):
    """Reopens an engine's connections when their SQLite file is replaced.

    They would go on reading the old one, and put its champions in the query cache of the new.
    """

    def update_url(self, url: URL) -> URL:
        return url

    def engine_created(self, engine: Engine) -> None:
        path = engine.url.database or ""

        @event.listens_for(engine, "connect")
        def note(_: Any, entry: ConnectionPoolEntry) -> None:
            entry.info["inode"] = _inode(path)

        @event.listens_for(engine, "checkout")
        def check(_: Any, entry: ConnectionPoolEntry, __: Any) -> None:
            if _inode(path) != entry.info["inode"]:
                raise DisconnectionError  # which has the pool open another


plugins.register("nephron", __name__, FollowFile.__name__)


def _inode(path: str) -> int | None:
    with suppress(OSError):
        return Path(path).stat().st_ino
    return None
