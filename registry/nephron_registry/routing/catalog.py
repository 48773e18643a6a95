"""What a process serves: the registry's versions, loaded, and followed in the background."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from nephron.engine.version import Model
from nephron.errors import NephronError, UnavailableError, error_for
from nephron_registry.registry import Registry
from nephron_registry.routing.lost_champions import Loss, missing_champions
from nephron_registry.routing.newer_versions import Upgrade, upgrades
from nephron_registry.routing.routes import Loaded, Routes
from nephron_registry.routing.snapshot import Snapshot
from nephron_registry.storage.error_translation import FAILURES
from nephron_registry.storage.listing import ListedVersion, champions_among

log = logging.getLogger(__name__)

# After these, a version is fetched again.
_MAY_PASS = ("registry_unavailable", "registry_denied", "registry_rejected", "corrupt_version")


class Catalog:
    """Keeps a service's `routes` up to date, replacing them whole once their versions are loaded.

    A snapshot of them is kept on disk under `role`. `prepare` is called before an alias moves to a
    version, and holds the move back by raising.
    """

    def __init__(
        self,
        registry: Registry,
        role: str,
        wanted: Callable[[ListedVersion], bool] = lambda _: True,
        prepare: Callable[[Model], None] = lambda _: None,
        keeps_history: bool = False,
    ) -> None:
        self.routes = Routes()
        self._registry, self._wanted, self._prepare = registry, wanted, prepare
        self._snapshot = Snapshot(registry, role)
        self._loaded: dict[tuple[str, str], Loaded] = {}
        self._refreshing = threading.Lock()
        self._bundled_registered = False
        self._listed: list[ListedVersion] | None = None
        self._upgrades, self._losses = dict[str, Upgrade](), dict[str, Loss]()
        self._keeps_history, self._champions = keeps_history, dict[str, str]()
        self._retired, self._reported, self._failing = set[str](), set[str](), set[str]()
        self.polls = 0  # that have ended, well or not
        # Unix time of the last good refresh. Before the first, of the table on disk, or else 0.
        self.refreshed_at = self._snapshot.saved_at()

    def start(self) -> None:
        """Loads the registry, or the last good table if it is down, and then follows it."""
        last_good = self._snapshot.last_good()
        try:
            self.refresh(last_good)
        except FAILURES as error:
            if not last_good:
                raise
            log.warning("serving the last good versions, as %s", error)
            self._swap(last_good, last_good)
        threading.Thread(target=self._follow, name="catalog", daemon=True).start()

    def refresh(self, before: list[ListedVersion] | None = None) -> Routes:
        """Reads the registry and replaces `routes`, even if nothing can be written to it."""
        with self._refreshing:
            entries = self._registry.entries()
            names = {entry.name for entry in before or self.routes.entries}
            if names and not entries and not self._registry.store.models(names):
                # The bundled champions would quietly take the place of the site's own.
                message = (
                    "the registry has lost its models; use `nephron restore`, or to start afresh "
                    "delete this service's routes-*.json in the home folder"
                )
                raise UnavailableError("registry_unavailable", message)
            if not self._bundled_registered:
                if not entries:  # nothing to serve without them
                    self._registry.register_bundled()
                with self._tolerating("bundled versions are not registered"):
                    self._registry.register_bundled()
                    self._bundled_registered = True
                entries = self._registry.entries()
            listed, entries = entries, list(filter(self._wanted, entries))
            if entries != self._listed or self._losses:  # retiring a lost champion moves no alias
                self._notice_losses(listed)
            if entries != self._listed:
                self._upgrades, self._listed = upgrades(self._registry, entries), entries
            self._swap(entries, before or self.routes.entries)
            self.refreshed_at = time.time()
            if self._keeps_history:
                with self._tolerating("moves are not being recorded"):
                    self._notice_moves(entries)
            return self.routes

    def routes_to(self, reference: str) -> Routes:
        """Routes with just the version that a command names; or all, to explain a failure."""
        model = [e for e in self._registry.entries() if e.name == reference.partition("@")[0]]
        named = [entry for entry in model if reference in entry.references]
        if not named or any(entry.held_back for entry in model):
            return self.refresh()
        entry = named[-1]
        loaded = self._loaded[entry.label, entry.digest] = self._load(entry)
        with suppress(OSError):
            self._snapshot.save_versions()
        return Routes([entry], {entry.label: loaded})

    def _notice_losses(self, entries: list[ListedVersion]) -> None:
        found, self._retired = missing_champions(self._registry, entries)
        found = {name: loss for name, loss in found.items() if self._wanted(loss.champion)}
        for name, loss in found.items():
            if loss != self._losses.get(name):
                log.error("%s", loss.message)
        self._losses = found

    def _notice_moves(self, entries: list[ListedVersion]) -> None:
        """Records champions that were moved in MLflow, which keeps no time for such a move."""
        champions = dict.fromkeys([*self._losses, *(entry.name for entry in entries)], "")
        champions |= {name: entry.number for name, entry in champions_among(entries).items()}
        self._registry.notice_moves(dict(champions.items() - self._champions.items()))
        self._champions = champions

    def _follow(self) -> None:
        while True:
            time.sleep(self._registry.settings.poll_seconds)
            try:
                with self._tolerating("aliases are not being followed"):
                    self.refresh()
            except Exception:
                log.exception("following the registry failed")
            self.polls += 1

    def _swap(self, entries: list[ListedVersion], before: list[ListedVersion]) -> None:
        self._loaded = {(entry.label, entry.digest): self._load(entry) for entry in entries}
        loaded = {label: found for (label, _), found in self._loaded.items()}
        news = {str(found) for found in loaded.values() if not isinstance(found, Model)}
        held = {entry.label: entry.held_back for entry in entries}

        were = {(entry.name, alias): entry.label for entry in before for alias in entry.aliases}
        aliases: dict[str, list[str]] = {label: [] for label in loaded}
        for entry in entries:
            for alias in entry.aliases:
                label, old = entry.label, were.get((entry.name, alias), entry.label)
                if old != label and isinstance(loaded.get(old), Model):
                    if why := self._unready(loaded[label]):
                        held[label] = f"{alias} stays on {old}, as {why}"
                        label = old
                    else:
                        log.info("%s@%s moves from %s to %s", entry.name, alias, old, label)
                aliases[label].append(alias)

        served = [
            replace(e, aliases=sorted(aliases[e.label]), held_back=held[e.label]) for e in entries
        ]
        news |= {f"{label} is held back: {why}" for label, why in held.items() if why}
        self.routes = Routes(served, loaded, self._upgrades, self._losses, self._retired)
        for problem in sorted(news - self._reported):
            log.warning("%s", problem)
        self._reported = news
        with self._tolerating("the last good table is not kept"):
            self._snapshot.save(served)

    def _load(self, entry: ListedVersion) -> Loaded:
        known = self._loaded.get((entry.label, entry.digest))
        if known and (isinstance(known, Model) or known.reason not in _MAY_PASS):
            return known
        try:
            version = self._snapshot.version(entry)
            model = Model(entry.name, entry.number, version, version.load())
        except NephronError as error:
            status = UnavailableError.status if isinstance(error, FAILURES) else error.status
            return error_for(status, error.reason, f"{entry.label} cannot be served: {error}")
        try:
            version.check()
        except NephronError as error:
            log.warning("%s still gives its old answers, but %s", entry.label, error)
        return model

    def _unready(self, found: Loaded) -> NephronError | None:
        if not isinstance(found, Model):
            return found
        try:
            self._prepare(found)
        except NephronError as error:
            return error
        return None

    @contextmanager
    def _tolerating(self, effect: str) -> Iterator[None]:
        """Logs a failure once, not at every poll."""
        try:
            yield
        except (*FAILURES, OSError) as error:
            if effect not in self._failing:
                log.warning("%s, as %s", effect, error)
            self._failing.add(effect)
        else:
            self._failing.discard(effect)
