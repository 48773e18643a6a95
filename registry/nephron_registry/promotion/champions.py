"""Changes a model's champion: by promotion, by rollback or by retirement."""

from collections.abc import Collection

from nephron.engine.version import Model
from nephron.errors import InvalidRequestError, UnusableVersionError
from nephron_registry import history
from nephron_registry.history import RETIRED, Event, last_decision, predecessors
from nephron_registry.registry import Registry
from nephron_registry.storage.listing import CHALLENGER, CHAMPION, champions_among

_MAX_REASON = 1000
_MAX_OBJECTION = 350  # characters in the history, as an event must fit in one of MLflow's tags


def promote(registry: Registry, model: Model, reason: str, overrides: Collection[str]) -> Event:
    """Makes a version the champion, unless the gate has an objection that is not overridden."""
    from nephron.conformance import failures  # only here, so that a rollback loads no statistics
    from nephron_registry.promotion import gate
    from nephron_registry.promotion.objections import FINAL, objections

    _check_reason(reason)
    if unknown := set(overrides) - set(gate.OVERRIDES):
        message = f"there is no override {unknown.pop()!r}; there is {', '.join(gate.OVERRIDES)}"
        raise InvalidRequestError("bad_override", message, "overrides")
    if failed := failures(model.label, model.version):
        raise _refusal(model, [f"it fails conformance: {failure}" for failure in failed])

    # Held to the end, so that the champion it was compared with is the one that it replaces.
    with registry.changing():
        registry.notice_moves([model.name])
        entries = registry.entries()
        champion = champions_among(entries).get(model.name)
        if champion and champion.number == model.number:
            raise InvalidRequestError("already_champion", f"{model.label} is the champion already")
        found: dict[str, list[str]] = {name: [] for name in (FINAL, *gate.OVERRIDES)}
        for name, objection in objections(registry, model, champion):
            found[name].append(objection)
        causes = {name: "; and ".join(dict.fromkeys(each)) for name, each in found.items() if each}
        if FINAL in causes:
            raise _refusal(model, [causes[FINAL]])
        if standing := [name for name in causes if name not in overrides]:
            raise _refusal(model, [f"{causes[name]} (--override {name})" for name in standing])
        overridden = [f"{name}: {cause[:_MAX_OBJECTION]}" for name, cause in causes.items()]
        event = Event("promoted", model.number, model.version.digest, reason.strip(), overridden)
        registry.set_champion(model.name, event)
        if any(e.label == model.label and CHALLENGER in e.aliases for e in entries):
            registry.set_alias(model.name, CHALLENGER, None)
    return event


def roll_back(registry: Registry, name: str, reason: str) -> Event:
    """Returns a model to its latest earlier champion that still exists."""
    _check_reason(reason)
    with registry.changing():
        entries = {e.digest: e for e in registry.entries() if e.name == name}
        earlier = (entries.get(e.digest) for e in predecessors(registry.history(name)))
        if not (entry := next(filter(None, earlier), None)):
            message = f"{name} has no earlier champion to return to"
            raise InvalidRequestError("no_predecessor", message)
        registry.fetch(entry).load()
        event = Event("rolled back", entry.number, entry.digest, reason.strip())
        registry.set_champion(name, event)
    return event


def retire(registry: Registry, name: str, reason: str) -> Event:
    """Leaves a model with no champion on purpose, so that it does not count as lost."""
    _check_reason(reason)
    with registry.changing():
        if not ((last := last_decision(registry.history(name))) and last.version):
            raise InvalidRequestError("no_champion", f"{name} has no champion to retire")
        # First, or a service could take the missing alias for a loss.
        history.record(registry.store, name, event := Event(RETIRED, "", "", reason.strip()))
        with registry.store.mlflow() as client:
            if any(CHAMPION in model.aliases for model in registry.store.models([name])):
                client.delete_registered_model_alias(name, CHAMPION)
    return event


def _check_reason(reason: str) -> None:
    if not 0 < len(reason.strip()) <= _MAX_REASON:
        message = f"give a reason, of up to {_MAX_REASON:,} characters"
        raise InvalidRequestError("bad_reason", message, "reason")


def _refusal(model: Model, causes: list[str]) -> UnusableVersionError:
    listed = "".join(f"\n  - {cause}" for cause in causes)
    return UnusableVersionError("not_promoted", f"{model.label} is not promoted:{listed}")
