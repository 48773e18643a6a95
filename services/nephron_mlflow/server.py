"""The MLflow server, as one process.

`mlflow server` would leave its worker behind if killed, and start more than a registry needs.
"""

import asyncio
import logging
import os
import threading
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from cryptography import x509
from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import Response

from nephron.errors import InvalidRequestError
from nephron.protocol.loopback import is_loopback
from nephron.runtime.atomic import flush
from nephron.runtime.secrets import secret_in
from nephron.runtime.settings import Settings
from nephron_mlflow.accounts import READER, with_accounts
from nephron_mlflow.guard import guarded
from nephron_registry import Registry
from nephron_registry.storage.client_factory import database_url
from nephron_registry.storage.error_translation import FAILURES
from nephron_registry.storage.store import PASSWORD_FILE, RESTORING, VERSIONS, Store
from nephron_serving.ports import listen

log = logging.getLogger(__name__)

_PROXIED = "mlflow-artifacts:/"


def serve(
    settings: Settings,
    port: int,
    on_ready: Callable[[str], None],
    *,
    read_only: bool = False,
    beside_commands: bool = False,
) -> None:
    """Serves the database that `tracking_uri` names.

    `beside_commands` says that commands on this machine also open that database themselves.
    """
    if not settings.backend_tls:  # the certificate is then the gateway's alone
        settings = settings.model_copy(update={"tls_cert": None, "tls_key": None})
    check_settings(settings)
    listener = listen(settings.host, port)
    address = settings.address(port := listener.getsockname()[1])
    listener.close()  # an open port says that the registry is complete

    registry = Registry(settings)
    database, artifacts = database_url(registry.store.uri), settings.state("artifacts")
    # Without accounts anyone here may read, and only this home's owner may write.
    password = "" if settings.tracking_password else secret_in(settings.state(PASSWORD_FILE))
    if is_loopback(settings.host) and _keeps_paths(registry.store, beside_commands):
        registry.register_bundled()
        app = _application(settings, database, artifacts.as_uri())
    else:
        app = _application(settings, database, _PROXIED)
        refuse_local_files(registry.store)  # after the server has set up a new database
        app.middleware("http")(partial(_flush_upload, artifacts))
        _register_bundled(guarded(app, write_password=password), settings)

    app = guarded(app, read_only=read_only, write_password=password)
    server = _server(app, ssl_certfile=settings.tls_cert, ssl_keyfile=settings.tls_key)
    server.config.load()  # a bad certificate fails here
    listener = listen(settings.host, port)
    on_ready(f"{'https' if settings.tls_cert else 'http'}://{address}")
    server.run([listener])


def check_settings(settings: Settings) -> None:
    password = settings.tracking_password
    if settings.tracking_uri.startswith("http"):
        message = "for the registry's own server, tracking_uri names a database or is unset"
    elif password and len(password) < 12:
        message = "tracking_password needs 12 or more characters"
    elif password and settings.tracking_user == READER:
        message = f"the user {READER!r} only reads; choose another tracking_user"
    elif not is_loopback(settings.host) and not (password and settings.tls_cert):
        message = (
            "beyond loopback the registry needs tls_cert, tls_key and tracking_password; "
            "`nephron secrets FOLDER` makes a certificate and a password"
        )
    else:
        return
    raise InvalidRequestError("bad_setting", message)


def _keeps_paths(store: Store, beside_commands: bool) -> bool:
    """Whether files are recorded by path, as commands that open the database need, or served."""
    if location := _files_location(store):
        return not location.startswith(_PROXIED)
    return beside_commands or store.uri.startswith("sqlite")


def _files_location(store: Store) -> str:
    """Where the versions' files are. Empty in a new registry."""
    with store.mlflow() as client:
        found = client.get_experiment_by_name(VERSIONS)
    return found.artifact_location if found else ""


def _application(settings: Settings, database: str, artifact_root: str) -> Any:
    warnings.simplefilter("ignore")
    # MLflow reads these as its server loads. The private ones are what `mlflow server` would set.
    os.environ.update(
        _MLFLOW_SGI_NAME="uvicorn",
        _MLFLOW_SERVER_FILE_STORE=database,
        _MLFLOW_SERVER_REGISTRY_STORE=database,
        _MLFLOW_SERVER_ARTIFACT_ROOT=artifact_root,
        _MLFLOW_SERVER_SERVE_ARTIFACTS=str(artifact_root == _PROXIED).lower(),
        _MLFLOW_SERVER_ARTIFACT_DESTINATION=settings.state("artifacts").as_uri(),
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        MLFLOW_ENABLE_AI_GATEWAY="false",
    )
    if settings.tls_cert:
        _allow_names(settings.tls_cert)
    from mlflow.server import fastapi_app, handlers

    handlers.initialize_backend_stores(database, database, artifact_root)
    if settings.tracking_password:
        return with_accounts(settings, database, settings.tracking_password.get_secret_value())
    return fastapi_app.create_fastapi_app()


def _allow_names(certificate: Path) -> None:
    """Tells MLflow the certificate's host names, as it refuses requests under any other."""
    extensions = x509.load_pem_x509_certificate(certificate.read_bytes()).extensions
    names = ["localhost", "127.0.0.1"]
    for extension in extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            names += [str(name.value) for name in extension.value]
    names = [f"[[]{name}]" if ":" in name else name for name in names]  # as shell patterns
    hosts = [name + port for name in names for port in ("", ":*")]
    os.environ.setdefault("MLFLOW_SERVER_ALLOWED_HOSTS", ",".join(hosts))
    origins = ",".join(f"https://{host}" for host in hosts)
    os.environ.setdefault("MLFLOW_SERVER_CORS_ALLOWED_ORIGINS", origins)


def refuse_local_files(store: Store) -> None:
    """Refuses a registry that keeps files by path, which a remote client would take for its own."""
    if _files_location(store).startswith(("file:", "/")):
        message = (
            "this registry keeps its files by local path, so other machines cannot use it; "
            "start a new one, and copy this into it with `nephron backup` and `nephron restore`"
        )
        raise InvalidRequestError("local_registry", message)


async def _flush_upload(
    root: Path, request: Request, call_next: RequestResponseEndpoint
) -> Response:
    """Flushes an uploaded file to disk, or a power cut could leave a version without it."""
    response = await call_next(request)
    _, is_file, name = request.scope["path"].partition("/mlflow-artifacts/artifacts/")
    if is_file and request.method == "PUT" and response.status_code == 200:
        for path in (name, *Path(name).parents):
            await asyncio.to_thread(flush, root / path)
    return response


def _register_bundled(app: Any, settings: Settings) -> None:
    """Registers the bundled versions on a private port, as read-only services cannot."""
    listener, server = listen("127.0.0.1", 0), _server(app)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    os.environ["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy', os.getenv('NO_PROXY', ''))}"
    (thread := threading.Thread(target=server.run, args=[[listener]])).start()
    try:
        registry = Registry(settings.model_copy(update={"tracking_uri": url}))
        _bar_if_lost(registry.store)
        registry.register_bundled()
    except FAILURES as error:  # a restore that was cut off needs this server to finish
        log.error("the bundled models were not registered, as %s", error)
    finally:
        server.should_exit = True
        thread.join()


def _bar_if_lost(store: Store) -> None:
    """Marks a registry whose database was lost, as its clients cannot see the orphaned files."""
    if store.has_lost_database():
        with store.mlflow() as client:
            client.create_registered_model(RESTORING)


def _server(app: Any, **tls: Any) -> uvicorn.Server:
    # MLflow's lifespan only serves its assistant and jobs, and would call any Docker engine.
    config = uvicorn.Config(
        app, lifespan="off", log_config=None, access_log=False, timeout_graceful_shutdown=3, **tls
    )
    return uvicorn.Server(config)
