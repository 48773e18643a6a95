"""The port for Prometheus and for probes. It runs on the event loop, so a stuck loop fails them."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    REGISTRY,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from nephron_serving.ports import listen


@asynccontextmanager
async def monitored(
    host: str, port: int, ready: Callable[[], bool], *collectors: Collector
) -> AsyncIterator[None]:
    """Serves /metrics, /livez and /readyz for as long as the block runs."""

    async def answer(request: web.BaseRequest) -> web.Response:
        match request.path:
            case "/metrics":
                headers = {"Content-Type": CONTENT_TYPE_LATEST}
                return web.Response(body=generate_latest(), headers=headers)
            case "/readyz" if not ready():
                return web.Response(status=503, text="not ready\n")
            case "/readyz" | "/livez":
                return web.Response(text="ok\n")
        return web.Response(status=404)

    disable_created_metrics()  # type: ignore[no-untyped-call]
    for collector in collectors:
        REGISTRY.register(collector)
    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listen(host, port, "metrics_port")).start()
        yield
    finally:
        await runner.cleanup()


def family(
    name: str, about: str, values: Mapping[Any, float], labels: Sequence[str] = ()
) -> Metric:
    """Makes a metric from values by their labels: a counter if named `*_total`, or a gauge."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(f"nephron_{name}", about, labels=labels)
    for key, value in values.items():
        metric.add_metric(key, value)
    return metric
