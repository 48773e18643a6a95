"""Who may read and change the registry at its own server."""

import os
import secrets
import tempfile
from pathlib import Path
from typing import Any

from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import Response
from werkzeug.datastructures import Authorization

from nephron.settings import Settings
from nephron_registry.store import USER

READER = "service"  # the account that can change nothing; its password is service_secret

_AUTH_CONFIG = """
[mlflow]
database_uri = {database}
default_permission = READ
# Or each request would cost a password hash.
auth_cache_ttl_seconds = 300
"""


def server_secret(name: str) -> str:
    """From where settings come. Only this server has a use for it."""
    folder = os.environ.get("NEPHRON_SECRETS_DIR")
    stored = path.read_text() if folder and (path := Path(folder, name)).exists() else ""
    return os.environ.get(f"NEPHRON_{name.upper()}") or stored.strip()


def with_accounts(settings: Settings, database: str, password: str) -> Any:
    admin = settings.tracking_user or USER
    with tempfile.NamedTemporaryFile("w") as config:
        config.write(_AUTH_CONFIG.format(database=database.replace("%", "%%")))
        config.flush()
        os.environ.update(
            MLFLOW_AUTH_CONFIG_PATH=config.name,
            MLFLOW_AUTH_ADMIN_USERNAME=admin,
            MLFLOW_AUTH_ADMIN_PASSWORD=password,
            MLFLOW_FLASK_SERVER_SECRET_KEY=server_secret("mlflow_secret_key")
            or secrets.token_hex(32),
        )
        from mlflow.server import auth

        app = auth.create_app()
    # MLflow would keep the passwords of its first start, so a leaked one could not be replaced.
    auth.store.update_user(admin, password, is_admin=True)
    if auth.store.has_user(READER):
        auth.store.delete_user(READER)
    if settings.service_secret:
        auth.store.create_user(READER, settings.service_secret.get_secret_value())
    app.middleware("http")(_keep_reader_reading)
    return app


async def _keep_reader_reading(request: Request, call_next: RequestResponseEndpoint) -> Response:
    """MLflow lets any account create models and experiments."""
    account = Authorization.from_header(request.headers.get("authorization"))
    reads = request.method in ("GET", "HEAD") or request.scope["path"].endswith("/runs/search")
    if account and account.get("username") == READER and not reads:
        return Response("this account only reads", 403)
    return await call_next(request)
