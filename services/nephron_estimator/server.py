"""Runs the service as one process. BentoML's supervisor would leave its worker behind if killed."""

import gc
import logging
import math
import os
from collections.abc import Callable

import uvicorn

from nephron.contract.plugin import find_plugin
from nephron.runtime.settings import Settings
from nephron_registry import Catalog, Registry
from nephron_serving.ports import listen
from nephron_serving.tls import backend_certificate


def serve(settings: Settings, plugin: str, port: int, on_ready: Callable[[str], None]) -> None:
    """Serves one plugin's versions until a signal stops it. `on_ready` is given its URL."""
    certificate, key = backend_certificate(settings) or (None, None)
    os.environ.setdefault("BENTOML_HOME", str(settings.state("bentoml")))  # read on import
    from nephron_estimator.service import define_service

    find_plugin(plugin)
    catalog = Catalog(Registry(settings), f"estimator-{plugin}", lambda e: e.plugin == plugin)
    catalog.start()
    # BentoML logs a caller's malformed body as a failure of its own.
    requests_log = logging.getLogger("bentoml._internal.server.http_app")
    requests_log.addFilter(lambda record: not (record.exc_text or "").endswith("ValidationError"))
    app = define_service(catalog, settings).to_asgi()
    listener = listen(settings.host, port)
    # Longer than the gateway keeps an idle connection, so that it never sends into a closing one.
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=math.ceil(settings.drain_seconds),
        ssl_certfile=certificate,
        ssl_keyfile=key,
    )
    gc.freeze()  # or every full collection walks all of MLflow and BentoML
    scheme = "https" if certificate else "http"
    on_ready(f"{scheme}://{settings.address(listener.getsockname()[1])}")
    uvicorn.Server(config).run([listener])
