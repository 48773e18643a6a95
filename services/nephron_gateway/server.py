"""Puts the gateway together from its core, backends and transports, and runs it."""

import asyncio
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack

import grpc
import uvloop

from nephron.contract.plugin import installed_plugins
from nephron.engine.version import Model
from nephron.errors import InvalidRequestError
from nephron.protocol.loopback import is_loopback
from nephron.runtime.settings import Settings
from nephron.v1.gateway_pb2 import ScoreBatchRequest
from nephron_gateway.admission.control import AdmissionControl
from nephron_gateway.backends.cache import Cache
from nephron_gateway.backends.estimators import Estimators
from nephron_gateway.backends.simulation import SimulationBackend
from nephron_gateway.core.answering import Answerer
from nephron_gateway.core.gateway import Gateway
from nephron_gateway.core.shadow import Shadows
from nephron_gateway.core.simulations import SimulationProxy
from nephron_gateway.grpc.service import grpc_server, watch_backlog
from nephron_gateway.monitoring import Monitor
from nephron_gateway.scheduling import follow_load
from nephron_registry import Catalog, Registry
from nephron_serving import tls
from nephron_serving.monitoring import monitored
from nephron_serving.ports import free_port


def serve(
    settings: Settings, on_ready: Callable[[str], None], simulation: Callable[[], str] | None = None
) -> None:
    """Runs the gateway until a signal stops it. `on_ready` is given its address.

    If the settings name no simulation service, `simulation` starts one and gives its address.
    """
    certificate = tls.gateway_certificate(settings)
    credentials = tls.server_credentials(*certificate, settings.client_ca) if certificate else None
    _check_services(settings, has_simulation=bool(simulation or settings.simulation))
    locate = simulation if simulation and not settings.simulation else lambda: settings.simulation
    uvloop.run(_serve(settings, credentials, on_ready, locate))


def _check_services(settings: Settings, has_simulation: bool) -> None:
    for plugin, urls in settings.replicas.items():
        if plugin not in installed_plugins():
            message = f"setting estimators names {plugin!r}, which is not an installed plugin"
            raise InvalidRequestError("bad_setting", message)
        if not all(url.startswith("https://") or is_loopback(url) for url in urls):
            message = f"setting estimators: beyond loopback, the URLs of {plugin} must be https"
            raise InvalidRequestError("bad_setting", message)
    protected = settings.clients_file or settings.client_ca
    if protected and (settings.estimators or has_simulation) and not settings.service_secret:
        message = (
            "callers could go around this gateway; set service_secret here and at its BentoML "
            "and simulation services. `nephron secrets FOLDER` makes one"
        )
        raise InvalidRequestError("unprotected", message)


async def _serve(
    settings: Settings,
    credentials: grpc.ServerCredentials | None,
    on_ready: Callable[[str], None],
    simulation: Callable[[], str],
) -> None:
    loop = asyncio.get_running_loop()
    address = settings.address(free_port(settings.host, settings.port))
    async with AsyncExitStack() as cleanup:
        admission, estimators = AdmissionControl(settings), Estimators(settings)
        cleanup.push_async_callback(estimators.close)
        cache = Cache(settings) if settings.redis_url and settings.cache_seconds else None
        if cache:
            cleanup.push_async_callback(cache.close)

        def prepare(model: Model) -> None:
            """Has the plugin's service load a version, by asking it to score nobody."""
            if estimators.serves(model):
                asking = estimators.ask(model, ScoreBatchRequest())
                asyncio.run_coroutine_threadsafe(asking, loop).result()

        catalog = Catalog(Registry(settings), "gateway", prepare=prepare, keeps_history=True)
        shadows = Shadows(catalog, settings.shadow_share)
        simulations = SimulationProxy(admission, SimulationBackend(settings, simulation), cache)
        gateway = Gateway(admission, catalog, Answerer(estimators, cache), shadows, simulations)
        server = grpc_server(gateway, settings)
        if port := settings.metrics_port:
            monitor = Monitor(settings, catalog, admission, lambda: server.serving)
            listening = monitored(settings.metrics_host, port, monitor.ready, monitor, shadows)
            await cleanup.enter_async_context(listening)
        await asyncio.to_thread(catalog.start)

        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="nephron-"))
        server.listen(own := f"unix:{folder}/backlog")
        server.listen(address, credentials)
        cleanup.callback(asyncio.create_task(watch_backlog(admission.backlog, own)).cancel)
        cleanup.callback(asyncio.create_task(follow_load(lambda: admission.calls)).cancel)
        await server.run(lambda: on_ready(address), settings.drain_seconds, admission.drain)
