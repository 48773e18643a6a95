"""Which models have lost their champion: history says that they have one, and MLflow has none."""

from collections.abc import Sequence
from dataclasses import dataclass

from nephron_registry import history
from nephron_registry.registry import Registry
from nephron_registry.storage.listing import ListedVersion, champions_among


@dataclass(frozen=True)
class Loss:
    """A champion that is gone, though nobody retired it."""

    champion: ListedVersion  # as it is listed, or as history has it if it was deleted
    message: str  # the cause, and how to mend it


def missing_champions(
    registry: Registry, entries: Sequence[ListedVersion]
) -> tuple[dict[str, Loss], set[str]]:
    """The lost champions by model, and the retired models. `entries` is the whole registry."""
    events = history.events(registry.store)
    last = {name: e for name, past in events.items() if (e := history.last_decision(past))}
    retired = {name for name, event in last.items() if not event.version}
    lost = last.keys() - retired - champions_among(entries).keys()
    if lost:  # a first promotion may have come after the listing
        lost -= champions_among(entries := registry.entries()).keys()
    return {name: _loss(name, last[name], entries) for name in sorted(lost)}, retired


def _loss(name: str, event: history.Event, entries: Sequence[ListedVersion]) -> Loss:
    own = {entry.digest: entry for entry in entries if entry.name == name}
    plugin = next((entry.plugin for entry in own.values()), "")
    was, rollback = f"{name}@{event.version}", f"`nephron rollback {name}`"
    champion = own.get(event.digest) or ListedVersion(name, event.version, event.digest, plugin, [])
    cause = f"{was} was deleted in MLflow"
    if event.digest not in own:
        cause += "" if own else ", or the model was deleted or renamed"
        remedy = (
            f"Register that version again and run {rollback}, promote another, "
            "or `nephron restore` a backup"
        )
    elif champion.label == was:
        cause, remedy = f"the alias was removed from {was} in MLflow", f"{rollback} puts it back"
    else:
        remedy = f"{champion.label} is the same version, and {rollback} makes it the champion"
    retire = f"If it was meant, run `nephron retire {name} --reason TEXT`"
    return Loss(champion, f"{name} has lost its champion: {cause}. {remedy}. {retire}")
