"""Moving a champion forward, through the gate, and back."""

from collections.abc import Collection
from contextlib import suppress

from nephron.conformance import failures
from nephron.errors import InvalidRequestError, UnusableVersionError
from nephron.version import Evidence, Model
from nephron_registry import gate
from nephron_registry.evaluations import recorded
from nephron_registry.history import Event, predecessors
from nephron_registry.listing import CHALLENGER, CHAMPION
from nephron_registry.registry import Registry

_MAX_REASON = 1000


def promote(registry: Registry, model: Model, reason: str, overrides: Collection[str]) -> Event:
    _check_reason(reason)
    if unknown := set(overrides) - set(gate.OVERRIDES):
        message = f"there is no override {unknown.pop()!r}; there is {', '.join(gate.OVERRIDES)}"
        raise InvalidRequestError("bad_override", message, "overrides")
    if failed := failures(model.label, model.version):
        raise _refusal(model, [f"it fails conformance: {failure}" for failure in failed])

    # Held to the end, so that the champion it was compared with is the one that it replaces.
    with registry.changing():
        registry.notice_moves([model.name])
        entries = [entry for entry in registry.entries() if entry.name == model.name]
        champion = next((entry for entry in entries if CHAMPION in entry.aliases), None)
        if champion and champion.number == model.number:
            raise InvalidRequestError("already_champion", f"{model.label} is the champion already")
        objections = _objections(registry, model, champion.digest if champion else None)
        with suppress(UnusableVersionError):  # a champion that cannot be served has no callers
            if champion:
                old = registry.fetch(champion).load().spec
                objections |= gate.changed_fields(model.scorer.spec, old)
                objections |= gate.narrowed_ranges(model.scorer.spec, old)
        if standing := [name for name in objections if name not in overrides]:
            raise _refusal(model, [f"{objections[name]} (--override {name})" for name in standing])
        overridden = [f"{name}: {objection}" for name, objection in objections.items()]
        event = Event("promoted", model.number, model.version.digest, reason, overridden)
        registry.crown(model.name, event)
        if any(e.label == model.label and CHALLENGER in e.aliases for e in entries):
            registry.set_alias(model.name, CHALLENGER, None)
    return event


def _objections(registry: Registry, model: Model, champion: str | None) -> dict[str, str]:
    if model.version.evidence is Evidence.PUBLISHED:
        return {}
    has_target = any(output.target for output in model.scorer.spec.outputs)
    if not has_target and model.version.evidence is not Evidence.SIMULATED:
        objection = "Nephron has no measured outcome to evaluate it against, so check it yourself"
        return {"no-outcome": objection}
    real = [e for e in recorded(registry.store, model.version.digest) if not e.simulated]
    if any(not evaluation.withdrawn for evaluation in real):
        return gate.objections(real, champion)
    advice = f"run `nephron evaluate {model.label} FILE`; this cannot be overridden"
    raise _refusal(model, [f"it has no evaluation on real patients it was not fitted on: {advice}"])


def roll_back(registry: Registry, name: str, reason: str) -> Event:
    _check_reason(reason)
    with registry.changing():
        entries = {(e.number, e.digest): e for e in registry.entries() if e.name == name}
        earlier = (entries.get((e.version, e.digest)) for e in predecessors(registry.history(name)))
        if not (entry := next(filter(None, earlier), None)):
            raise InvalidRequestError(
                "no_predecessor", f"{name} has no earlier champion to return to"
            )
        registry.fetch(entry).load()
        event = Event("rolled back", entry.number, entry.digest, reason)
        registry.crown(name, event)
    return event


def _check_reason(reason: str) -> None:
    if not 0 < len(reason.strip()) <= _MAX_REASON:
        message = f"give a reason, of up to {_MAX_REASON:,} characters"
        raise InvalidRequestError("bad_reason", message, "reason")


def _refusal(model: Model, causes: list[str]) -> UnusableVersionError:
    listed = "".join(f"\n  - {cause}" for cause in causes)
    return UnusableVersionError("not_promoted", f"{model.label} is not promoted:{listed}")
