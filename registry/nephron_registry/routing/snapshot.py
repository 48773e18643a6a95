"""The copies in the home folder that let a service start while the registry is down."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict

from nephron.engine.version import Version
from nephron.errors import UnusableVersionError
from nephron.runtime.atomic import whole_file
from nephron_registry.registry import Registry
from nephron_registry.storage.listing import ListedVersion

FORMAT = 1  # of the last good table


def seen_by_services(registry: Registry) -> list[ListedVersion]:
    """The versions in every last good table of the home folder."""
    tables = registry.settings.home.glob("routes-*.json")
    roles = (table.stem.removeprefix("routes-") for table in tables)
    return [entry for role in roles for entry in Snapshot(registry, role).last_good()]


class Snapshot:
    """One service's last good routing table, and the versions in it."""

    def __init__(self, registry: Registry, role: str) -> None:
        self._registry = registry
        self._table = registry.settings.state(f"routes-{role}.json")
        # Version numbers mean nothing in another registry.
        origin = hashlib.sha256(registry.store.uri.encode()).hexdigest()
        self._header = {"format": FORMAT, "registry": origin}
        self._saved: list[ListedVersion] | None = None
        self._unsaved: dict[str, Version] = {}

    def version(self, entry: ListedVersion) -> Version:
        path = self._registry.store.copy_of(entry.digest)
        with suppress(OSError, UnusableVersionError):  # a bad copy is fetched again
            if (version := Version.read(path)).digest == entry.digest:
                return version
        version = self._unsaved[entry.digest] = self._registry.fetch(entry)
        return version

    def save_versions(self) -> None:
        for digest in list(self._unsaved):
            self._registry.store.keep_copy(self._unsaved[digest])
            del self._unsaved[digest]

    def save(self, entries: list[ListedVersion]) -> None:
        """Writes what is not on disk yet. After a failure, the next call tries again."""
        if self._saved is None:
            self._saved = self.last_good()
        try:
            self.save_versions()
            if entries != self._saved:
                content = self._header | {"entries": list(map(asdict, entries))}
                with whole_file(self._table) as draft:
                    draft.write_text(json.dumps(content))
                self._saved = entries
        finally:
            if entries != self._saved:  # or a restart could revive a champion that was withdrawn
                self._saved = []
                self._table.unlink(missing_ok=True)

    def saved_at(self) -> float:
        return self._table.stat().st_mtime if self.last_good() else 0

    def last_good(self) -> list[ListedVersion]:
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            content = json.loads(self._table.read_bytes())
            entries = content.pop("entries")
            if content == self._header:
                return [ListedVersion(**entry) for entry in entries]
        return []
