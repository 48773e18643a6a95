"""Counts calls for Prometheus, in plain numbers: its own counters cost microseconds each."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate

import prometheus_client
from prometheus_client.core import (
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from nephron_gateway.admission.calls import Call
from nephron_serving.monitoring import family

_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_LOOKUPS = prometheus_client.Counter("nephron_cache_lookups", "Cache look-ups", ["result"])
_HITS, _MISSES = _LOOKUPS.labels("hit"), _LOOKUPS.labels("miss")


def counted(found: list[bytes | None]) -> list[bytes | None]:
    """Passes on what the cache found."""
    _MISSES.inc(misses := found.count(None))
    _HITS.inc(len(found) - misses)
    return found


@dataclass
class _Tally:
    buckets: list[int] = field(default_factory=lambda: [0] * (len(_BOUNDS) + 1))
    seconds: float = 0
    patients: int = 0


class CallMetrics(Collector):
    def __init__(self) -> None:
        self.calls = 0
        self._tallies: dict[tuple[str, str, str, str], _Tally] = defaultdict(_Tally)
        self._refusals: Counter[tuple[str, ...]] = Counter()

    def count(self, call: Call, seconds: float) -> None:
        self.calls += 1
        tally = self._tallies[call.rpc, call.served.name, call.status, call.reason]
        tally.buckets[bisect_left(_BOUNDS, seconds)] += 1
        tally.seconds += seconds
        tally.patients += call.patients
        for reason, count in call.refusals.items():
            self._refusals[call.served.name, reason] += count

    def collect(self) -> Iterator[Metric]:
        latency = HistogramMetricFamily(
            "nephron_call_seconds", "Time of answered calls", labels=["rpc", "model"]
        )
        patients: Counter[tuple[str, ...]] = Counter()
        for (rpc, model, status, _), tally in self._tallies.items():
            if status == "OK":
                buckets = zip([*map(str, _BOUNDS), "+Inf"], accumulate(tally.buckets), strict=True)
                latency.add_metric([rpc, model], list(buckets), tally.seconds)
                patients[model,] += tally.patients
        yield latency
        calls: dict[tuple[str, ...], float] = {k: sum(t.buckets) for k, t in self._tallies.items()}
        yield family("calls_total", "Calls", calls, ["rpc", "model", "status", "reason"])
        yield family("patients_total", "Patients scored or refused", +patients, ["model"])
        yield family("refusals_total", "Patients refused", self._refusals, ["model", "reason"])
