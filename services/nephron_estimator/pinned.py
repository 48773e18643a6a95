"""What runs in a bento: the service, on versions that never change."""

import json
import os
from pathlib import Path
from typing import Any

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from nephron.engine.version import Model, Version
from nephron.errors import UnusableVersionError
from nephron.protocol.loopback import is_loopback
from nephron.runtime.logs import configure_logging
from nephron.runtime.settings import Settings
from nephron_estimator.service import define_service
from nephron_registry import Catalog
from nephron_registry.routing.routes import Routes
from nephron_registry.storage.listing import ListedVersion

TABLE = "models.json"


def file_of(folder: Path, digest: str) -> Path:
    return folder / f"{digest.replace(':', '-')}.json"


def pinned_service(folder: Path) -> Any:
    """Returns a BentoML service for the versions that were saved in `folder`."""
    settings = Settings.load()
    configure_logging(settings.log_level, settings.log_format)
    service = define_service(_Pinned(folder), settings)
    # BentoML's default is every address, which only a container needs. Its images set this name.
    host = "0.0.0.0" if os.environ.get("BENTOML_CONTAINERIZED") else "127.0.0.1"
    service.config["http"] = {"host": host}
    service.add_asgi_middleware(_protected, has_secret=bool(settings.service_secret))
    return service


class _Pinned(Catalog):
    def __init__(self, folder: Path) -> None:
        entries = [ListedVersion(**entry) for entry in json.loads((folder / TABLE).read_bytes())]
        self.routes = Routes(entries, {e.label: _load(folder, e) for e in entries})

    def refresh(self, before: list[ListedVersion] | None = None) -> Routes:
        return self.routes


def _load(folder: Path, entry: ListedVersion) -> Model:
    if (version := Version.read(file_of(folder, entry.digest))).digest != entry.digest:
        raise UnusableVersionError("corrupt_version", f"{entry.label} has another version's file")
    return Model(entry.name, entry.number, version, version.load())


def _protected(app: ASGIApp, has_secret: bool) -> ASGIApp:
    """Refuses unprotected requests beyond loopback. Only a request shows where BentoML listens."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] == "http" and not (has_secret and scope["scheme"] == "https")
        if is_open and not is_loopback(scope["server"][0]):
            advice = "beyond loopback, set NEPHRON_SERVICE_SECRET, --ssl-certfile and --ssl-keyfile"
            await PlainTextResponse(advice, 403)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded
