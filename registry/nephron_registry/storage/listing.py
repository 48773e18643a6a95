"""Nephron's versions as MLflow lists them, with only the aliases that are honoured."""

from collections.abc import Iterable
from dataclasses import dataclass

from nephron_registry import history
from nephron_registry.storage.store import Store

CHAMPION, CHALLENGER, RESEARCH = "champion", "challenger", "research"
GATE = "nephron.gate"  # the tag on a version that has passed it


@dataclass(frozen=True)
class ListedVersion:
    """One version, as the registry lists it."""

    name: str
    number: str
    digest: str
    plugin: str
    aliases: list[str]
    held_back: str = ""  # why an alias that MLflow has on it is not honoured

    @property
    def label(self) -> str:
        return f"{self.name}@{self.number}"

    @property
    def references(self) -> list[str]:
        """Every way to name it."""
        ways = [f"{self.name}@{way}" for way in (self.number, self.digest, *self.aliases)]
        return [*ways, self.name] if CHAMPION in self.aliases else ways


def champions_among(entries: Iterable[ListedVersion]) -> dict[str, ListedVersion]:
    """Each model's champion, by the model's name."""
    return {entry.name: entry for entry in entries if CHAMPION in entry.aliases}


def seal(name: str, number: str, digest: str) -> str:
    """The gate's tag. It names the version, as MLflow copies tags when a version is copied."""
    return f"passed as {name}@{number}, {digest}"


def list_entries(store: Store) -> list[ListedVersion]:
    """Lists every version. A `champion` that has not passed the gate stays on the last one."""
    models, versions = store.listing()
    aliases = {model.name: dict(model.aliases) for model in models}
    entries, held = [], {}
    versions = [v for v in versions if v.name in aliases]
    passed = {
        (v.name, str(v.version))
        for v in versions
        if v.tags.get(GATE) == seal(v.name, v.version, v.tags["nephron.digest"])
    }
    for name in {version.name for version in versions}:
        number = str(aliases[name].get(CHAMPION, ""))
        if number and (name, number) not in passed:
            held[name, number] = "it is champion in MLflow, but has not passed the promotion gate"
            previous = past[-1].version if (past := history.events(store)[name]) else ""
            aliases[name][CHAMPION] = previous if (name, previous) in passed else ""
    for version in sorted(versions, key=lambda v: (v.name, int(v.version))):
        name, number, tags = version.name, str(version.version), version.tags
        own = sorted(alias for alias, target in aliases[name].items() if str(target) == number)
        own = [alias for alias in own if not alias.isdigit()]  # NAME@2 is always version 2
        digest, plugin = tags["nephron.digest"], tags.get("nephron.plugin", "")
        held_back = held.get((name, number), "")
        entries.append(ListedVersion(name, number, digest, plugin, own, held_back))
    return entries
