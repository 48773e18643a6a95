"""Counts calls for Prometheus."""

from functools import cache

from prometheus_client import Counter, Histogram

from nephron_gateway.admission.calls import Call

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

# Finding a series by its labels costs more than counting in it, so each is cached.
_calls = cache(
    Counter("nephron_calls", "Calls, by outcome", ["rpc", "model", "status", "reason"]).labels
)
_seconds = cache(
    Histogram(
        "nephron_call_seconds", "Time to answer a call", ["rpc", "model"], buckets=_BUCKETS
    ).labels
)
_patients = cache(Counter("nephron_patients", "Patients scored or refused", ["model"]).labels)
_refusals = Counter("nephron_refusals", "Patients refused", ["model", "reason"]).labels


def count(call: Call, seconds: float) -> None:
    """Adds a call that has ended to the metrics."""
    model = call.served.name
    _calls(call.rpc, model, call.status, call.reason).inc()
    if call.status == "OK":
        _seconds(call.rpc, model).observe(seconds)
        if call.patients:
            _patients(model).inc(call.patients)
    for reason, patients in call.refusals.items():
        _refusals(model, reason).inc(patients)
