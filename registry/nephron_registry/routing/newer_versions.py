"""Which aliases are still on a bundled version that an upgrade has superseded."""

from collections.abc import Sequence
from dataclasses import dataclass

from nephron.contract.plugin import find_plugin
from nephron.engine.version import bundled_versions
from nephron_registry.registry import Registry
from nephron_registry.storage.listing import CHAMPION, RESEARCH, ListedVersion, champions_among


@dataclass(frozen=True)
class Upgrade:
    """A model's newer bundled version."""

    version: str
    changes: str  # in its plugin's words; may be empty


def upgrades(registry: Registry, entries: Sequence[ListedVersion]) -> dict[str, Upgrade]:
    """By the label of each bundled `champion` or `research` version that has a newer one.

    A model whose champion is the site's own has none, as the site has made its choice.
    """
    latest = {entry.name: entry for entry in entries}
    behind = [e for e in entries if {CHAMPION, RESEARCH} & {*e.aliases} and e != latest[e.name]]
    if not behind:  # the usual case, which need not read the plugins' files
        return {}
    shipped = {(name, version.digest) for name, version in bundled_versions()}
    newest = {e.name: e for e in entries if (e.name, e.digest) in shipped}
    champions = champions_among(entries)
    return {
        old.label: Upgrade(new.number, find_plugin(new.plugin).changes.get(new.name, ""))
        for old in behind
        if (new := newest.get(old.name))
        and int(new.number) > int(old.number)
        and registry.is_bundled(old.name, old.digest)
        and registry.is_bundled(old.name, champions.get(old.name, old).digest)
    }
