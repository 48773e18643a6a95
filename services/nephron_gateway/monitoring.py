"""What the gateway tells Prometheus and the probes of its own state."""

import time
from collections.abc import Callable, Iterator

from cryptography import x509
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from nephron.engine.version import Model
from nephron.runtime.settings import Settings
from nephron_gateway.admission.control import AdmissionControl
from nephron_registry import Catalog
from nephron_serving.monitoring import family


class Monitor(Collector):
    """Reads the gateway's state each time that it is asked."""

    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        admission: AdmissionControl,
        serving: Callable[[], bool],
    ) -> None:
        self._catalog, self._admission, self._serving = catalog, admission, serving
        self._expiry: dict[tuple[str, ...], float] = {}
        if settings.tls_cert:
            chain = x509.load_pem_x509_certificates(settings.tls_cert.read_bytes())
            self._expiry[()] = min(link.not_valid_after_utc for link in chain).timestamp()

    def ready(self) -> bool:
        return self._serving() and self._admission.works()

    def collect(self) -> Iterator[Metric]:
        routes, admission = self._catalog.routes, self._admission
        live: dict[tuple[str, ...], float] = {}
        problems: dict[tuple[str, ...], float] = {}
        for entry in routes.entries:
            if usable := isinstance(routes.by_reference[entry.label], Model):
                live |= {(entry.name, entry.number, a, entry.digest): 1 for a in entry.aliases}
            if entry.held_back or not usable:
                problems[entry.name, entry.number] = 1
        lost = {(e.name,): 0 for e in routes.entries} | {(name,): 1 for name in routes.losses}
        labels = ["model", "version", "alias", "digest"]
        yield family("model_info", "1 for each alias in service", live, labels)
        about = "1 for each version that cannot be loaded, or is held back from an alias"
        yield family("model_problems", about, problems, labels[:2])
        yield family("champion_lost", "1 if the champion was deleted in MLflow", lost, labels[:1])
        yield family("certificate_expiry_timestamp_seconds", "When tls_cert expires", self._expiry)
        age = {(): time.time() - self._catalog.refreshed_at}
        yield family("registry_staleness_seconds", "Time since the registry was last read", age)
        yield family("ready", "1 while the gateway takes calls", {(): self.ready()})
        in_progress, failures = sum(admission.limiter.taken.values()), admission.audit.failures
        yield family("calls_in_progress", "Calls that count against max_calls", {(): in_progress})
        yield family("audit_failures_total", "Failed writes to the audit log", {(): failures})
