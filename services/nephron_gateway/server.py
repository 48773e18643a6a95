"""Runs the gateway until it is told to stop."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack

import prometheus_client
import uvloop

from nephron import rpc
from nephron.errors import InvalidRequestError
from nephron.plugin import installed_plugins
from nephron.ports import free_port
from nephron.settings import Settings
from nephron.v1.gateway_pb2 import ScoreBatchRequest
from nephron.version import Model
from nephron_gateway import service, simulating
from nephron_gateway.answering import Answerer
from nephron_gateway.cache import Cache
from nephron_gateway.remote import Estimators
from nephron_gateway.shadow import Shadows
from nephron_registry import Catalog, Registry


def serve(
    settings: Settings, on_ready: Callable[[str], None], simulation: Callable[[], str] | None = None
) -> None:
    """`simulation` starts that service and gives its address, if the settings name none."""
    for plugin in settings.estimators.keys() - installed_plugins():
        message = f"setting estimators names {plugin!r}, which is not an installed plugin"
        raise InvalidRequestError("bad_setting", message)
    locate = simulation if simulation and not settings.simulation else lambda: settings.simulation
    uvloop.run(_serve(settings, on_ready, locate))


async def _serve(
    settings: Settings, on_ready: Callable[[str], None], simulation: Callable[[], str]
) -> None:
    loop = asyncio.get_running_loop()
    address = settings.address(free_port(settings.host, settings.port))
    async with AsyncExitStack() as cleanup:
        estimators = Estimators(settings)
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
        await asyncio.to_thread(catalog.start)
        shadows = Shadows(catalog, settings.shadow_share)
        if settings.metrics_port:
            (metrics := prometheus_client.CollectorRegistry()).register(shadows)
            port = free_port(settings.host, settings.metrics_port)
            prometheus_client.start_http_server(port, settings.host, metrics)
        scoring = service.GatewayService(catalog, Answerer(estimators, cache), shadows)
        proxy = simulating.SimulationProxy(simulation, cache)
        services = {service.NAME: scoring.handlers(), simulating.NAME: proxy.handlers()}
        await rpc.serve(services, address, on_ready)
