"""The port for Prometheus and for probes. It runs on the event loop, and so answers for it."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager

from aiohttp import web
from cryptography import x509
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from nephron.ports import listen
from nephron.settings import Settings
from nephron.version import Model
from nephron_gateway.gate import Gate
from nephron_gateway.metrics import family
from nephron_registry import Catalog


class Monitor(Collector):
    def __init__(
        self, settings: Settings, catalog: Catalog, gate: Gate, serving: Callable[[], bool]
    ) -> None:
        self._catalog, self._gate, self._serving = catalog, gate, serving
        self._expiry: dict[tuple[str, ...], float] = {}
        if settings.tls_cert:
            chain = x509.load_pem_x509_certificates(settings.tls_cert.read_bytes())
            self._expiry[()] = min(link.not_valid_after_utc for link in chain).timestamp()

    def ready(self) -> bool:
        return self._serving() and self._gate.works()

    def collect(self) -> Iterator[Metric]:
        routes, gate = self._catalog.routes, self._gate
        live: dict[tuple[str, ...], float] = {}
        problems: dict[tuple[str, ...], float] = {}
        for entry in routes.entries:
            if usable := isinstance(routes.by_reference[entry.label], Model):
                live |= {(entry.name, entry.number, a, entry.digest): 1 for a in entry.aliases}
            if entry.held_back or not usable:
                problems[entry.name, entry.number] = 1
        yield family("model_info", "In service", live, ["model", "version", "alias", "digest"])
        yield family("model_problems", "Unusable or held back", problems, ["model", "version"])
        yield family("certificate_expiry_timestamp_seconds", "Of tls_cert", self._expiry)
        staleness = time.time() - self._catalog.refreshed_at
        yield family("registry_staleness_seconds", "Since it was last read", {(): staleness})
        yield family("ready", "Whether calls are taken", {(): self.ready()})
        yield family(
            "calls_in_progress", "Calls in progress", {(): sum(gate.places.taken.values())}
        )
        yield family("audit_failures_total", "Records not written", {(): gate.audit.failures})

    @asynccontextmanager
    async def listening(self, host: str, port: int, *others: Collector) -> AsyncIterator[None]:
        async def answer(request: web.BaseRequest) -> web.Response:
            match request.path:
                case "/metrics":
                    headers = {"Content-Type": CONTENT_TYPE_LATEST}
                    return web.Response(body=generate_latest(), headers=headers)
                case "/readyz" if not self.ready():
                    return web.Response(status=503, text="not ready\n")
                case "/readyz" | "/livez":
                    return web.Response(text="ok\n")
            return web.Response(status=404)

        for collector in (self, *others):
            REGISTRY.register(collector)
        runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=1)
        await runner.setup()
        try:
            await web.SockSite(runner, listen(host, port, "metrics_port")).start()
            yield
        finally:
            await runner.cleanup()
