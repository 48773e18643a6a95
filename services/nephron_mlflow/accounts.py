"""Who may read and change the registry at its own server."""

import os
import secrets
import tempfile
from typing import Any

from nephron.runtime.secrets import server_secret
from nephron.runtime.settings import Settings
from nephron_registry.storage.store import USER

READER = "service"  # the account that can change nothing; its password is service_secret

_AUTH_CONFIG = """
[mlflow]
database_uri = {database}
default_permission = READ
# Or each request would cost a password hash.
auth_cache_ttl_seconds = 300
"""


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
    return app
