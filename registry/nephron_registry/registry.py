"""Versions and aliases. Each version is an MLflow run, pyfunc and model version."""

import logging
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from nephron.contract.plugin import find_plugin
from nephron.engine.version import Evidence, Version, bundled_versions
from nephron.errors import InvalidRequestError, NephronError, NotFoundError, UnusableVersionError
from nephron.runtime.settings import Settings
from nephron_registry import history
from nephron_registry.history import Event
from nephron_registry.storage.error_translation import FAILURES
from nephron_registry.storage.listing import (
    CHAMPION,
    GATE,
    RESEARCH,
    ListedVersion,
    list_entries,
    seal,
)
from nephron_registry.storage.store import FORMAT, VERSIONS, Store, all_pages
from nephron_registry.storage.text_limits import MAX_DESCRIPTION, fit_text

log = logging.getLogger(__name__)

VERSION_FILE = "model/artifacts/version.json"  # in its run

_SEEN = "nephron.bundled."
PENDING = "nephron.pending"  # an event that is being carried out, in case that is cut off
_NAME = re.compile(r"[a-z][a-z0-9._-]{0,63}")
_ALIAS = re.compile(r"[a-z][a-z0-9_-]{0,63}")


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        message = "a name is a lower-case letter, then up to 63 of those, digits, '.', '_' and '-'"
        raise InvalidRequestError("bad_name", message, "name")


def last_number(name: str, labels: Iterable[str]) -> int:
    """The highest N among the labels that read NAME@N, or 0."""
    found = (re.fullmatch(rf"{re.escape(name)}@(\d+)", label) for label in labels)
    return max((int(label[1]) for label in found if label), default=0)


def first_alias(name: str, version: Version) -> str:
    """The alias that a bundled version gets if it is its model's first."""
    is_trusted = version.evidence in (Evidence.PUBLISHED, Evidence.REFIT)
    return CHAMPION if is_trusted and name not in find_plugin(version.plugin).research else RESEARCH


def _seen_tag(digest: str) -> str:
    """The tag on a registered model that says that this bundled version was registered."""
    return _SEEN + digest[-16:]


class Registry:
    """The versions and aliases in the MLflow that `settings` name, by default the site's own.

    Any method raises UnavailableError if MLflow cannot be reached, or another writer keeps it.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings.load()
        self.store = Store(self.settings)

    def entries(self) -> list[ListedVersion]:
        """Lists Nephron's versions, by name and number. The same MLflow may hold other models."""
        listed = self.store.cached("entries", lambda: [*map(asdict, list_entries(self.store))])
        return [ListedVersion(**entry) for entry in listed]

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Keeps out every other writer, of any home. It may be nested.

        It leaves the query cache ready, so that a gateway need not load MLflow.
        """
        with self.store.lock:
            with self.store.changing():
                yield
            if self.store.lock.lock_counter == 1 and not self.settings.tracking_uri:
                with suppress(NephronError):  # the change is made, so no failure may say otherwise
                    self.entries()
                    self._tags()
                    history.events(self.store)

    def fetch(self, entry: ListedVersion) -> Version:
        """Reads one of `entries()`. Raises UnusableVersionError if its file is damaged."""
        return self._read(self.store.run_of(entry.name, entry.number), entry.digest)

    def register(self, name: str, version: Version) -> str:
        """Adds a version to the model `name`, and returns its number. It moves no alias.

        A version that is there already keeps its number. Raises InvalidRequestError for a bad name
        or a false claim to be published, and UnusableVersionError if the version does not load.
        """
        check_name(name)
        if version.evidence is Evidence.PUBLISHED and (name, version) not in bundled_versions():
            message = "only a version that an installed plugin bundles can be 'published'"
            raise InvalidRequestError("bad_evidence", message, "evidence")
        if re.search(r"[\ud800-\udfff]", version.provenance):  # gRPC could not list the version
            message = "the provenance holds bytes that are not UTF-8; check --origin and file names"
            raise InvalidRequestError("bad_text", message, "provenance")
        version.check()
        return self._add(name, version)

    def set_alias(self, name: str, alias: str, number: str | None) -> None:
        """Points an alias of the model `name` at version `number`, or removes it if that is None.

        Raises InvalidRequestError for `champion` or a bad alias, NotFoundError for no such version.
        """
        if not _ALIAS.fullmatch(alias):
            rule = "an alias is a lower-case letter, then up to 63 of those, digits, '_' and '-'"
            raise InvalidRequestError("bad_name", f"{rule}; MLflow takes no '.' in one", "alias")
        if alias == CHAMPION or re.fullmatch(r"latest|v\d+", alias):
            message = (
                "champion is set by promotion, and MLflow reserves 'latest' and the like of 'v2'"
            )
            raise InvalidRequestError("bad_name", message, "alias")
        if number and f"{name}@{number}" not in (entry.label for entry in self.entries()):
            raise NotFoundError("unknown_version", f"there is no {name}@{number}", "model")
        with self.changing(), self.store.mlflow() as client:
            if number:
                client.set_registered_model_alias(name, alias, str(number))
            else:
                client.delete_registered_model_alias(name, alias)

    def set_champion(self, name: str, event: Event) -> None:
        """Makes `event.version` the champion and records the event, without asking the gate."""
        with self.changing(), self.store.mlflow() as client:
            passed = seal(name, event.version, event.digest)
            client.set_model_version_tag(name, event.version, GATE, passed)
            client.set_registered_model_tag(name, PENDING, event.to_json())
            self.store.lease.confirm()
            client.set_registered_model_alias(name, CHAMPION, event.version)
            # It is the champion now, so no failure may say otherwise. The tag holds the event.
            with suppress(NephronError), self.store.mlflow():
                history.record(self.store, name, event)
                client.delete_registered_model_tag(name, PENDING)

    def history(self, name: str) -> list[Event]:
        """Lists a model's changes of champion, oldest first. Raises NotFoundError if unknown."""
        self.notice_moves([name])
        past = history.events(self.store)[name]
        if not past and not any(entry.name == name for entry in self.entries()):
            raise NotFoundError("unknown_model", f"there is no model {name[:64]!r}", "model")
        return past

    def notice_moves(self, names: Collection[str]) -> None:
        """Adds to these models' history any champion that was changed in MLflow's own pages."""
        if not (names and self._moves(names)):  # a reader with nothing to record writes nothing
            return
        try:
            with self.changing():
                for name, live in self._moves(names).items():
                    self._record_move(name, *live)
        except FAILURES:
            if self._moves(names):  # otherwise a reader saw a promotion that has since finished
                raise

    def _moves(self, names: Collection[str]) -> dict[str, tuple[str, str]]:
        """The number and digest of each champion that history does not end on. Empty for none."""
        with self.store.lock:
            entries, events = self.entries(), history.events(self.store)
        nobody = dict.fromkeys(names, ("", ""))
        live = nobody | {e.name: (e.number, e.digest) for e in entries if CHAMPION in e.aliases}
        known = nobody | {n: (past[-1].version, past[-1].digest) for n, past in events.items()}
        return {name: live[name] for name in names if live[name] != known[name]}

    def _record_move(self, name: str, number: str, digest: str) -> None:
        event = Event(history.MOVED, number, digest, "noticed at this time", who="unknown")
        tags = {model.name: model.tags for model in self.store.models([name])}.get(name, {})
        if PENDING in tags:
            pending = Event.from_json(tags[PENDING])
            if pending.version == number and pending not in history.events(self.store)[name]:
                event = pending
        history.record(self.store, name, event)
        if PENDING in tags:  # only now, or a failure in between would lose who and why
            with self.store.mlflow() as client:
                client.delete_registered_model_tag(name, PENDING)

    def register_bundled(self) -> None:
        """Registers each bundled version once. What a site deleted or moved stays so."""
        if not self._unseen():
            return
        from nephron_registry.promotion.evaluation_store import mark_superseded
        from nephron_registry.storage.signatures import drop_signatures

        with self.changing(), self.store.mlflow() as client:
            mark_superseded(self.store)  # here, as an upgrade always brings new versions
            drop_signatures(self.store)
            unseen, past = self._unseen(), history.events(self.store)
            models = {model.name: model for model in self.store.models(dict(unseen))}
            for name, version in unseen:
                tags = models[name].tags if name in models else {}
                try:
                    number = self._add(name, version)
                except UnusableVersionError as error:
                    log.error("bundled model %s is left out: %s", name, error)
                    continue
                alias = first_alias(name, version)
                # History outlasts a deleted model, whose champion may have been the site's own.
                taken = past[name] or (name in models and alias in models[name].aliases)
                if not taken and not any(tag.startswith(_SEEN) for tag in tags):
                    if alias == CHAMPION:
                        reason = f"shipped with plugin {version.plugin}"
                        self.set_champion(name, Event("bundled", number, version.digest, reason))
                    else:
                        client.set_registered_model_alias(name, alias, number)
                client.set_registered_model_tag(name, _seen_tag(version.digest), number)

    def is_bundled(self, name: str, digest: str) -> bool:
        """Whether a plugin ever shipped this version under this name, in this or an old release."""
        return _seen_tag(digest) in self._tags().get(name, ())

    def _unseen(self) -> list[tuple[str, Version]]:
        """The bundled versions that were never registered."""
        tags = self._tags()
        return [(n, v) for n, v in bundled_versions() if _seen_tag(v.digest) not in tags.get(n, ())]

    def _tags(self) -> dict[str, list[str]]:
        def ask() -> dict[str, list[str]]:
            names = {v.name for v in self.store.versions()} | {n for n, _ in bundled_versions()}
            return {model.name: [*model.tags] for model in self.store.models(names)}

        return self.store.cached("tags", ask)

    def _read(self, run: str, digest: str) -> Version:
        with self.store.mlflow(), tempfile.TemporaryDirectory() as folder:
            version = Version.read(self.store.get(run, VERSION_FILE, folder))
        if version.digest != digest:
            raise UnusableVersionError("corrupt_version", "its file is not the one registered")
        return version

    def _add(self, name: str, version: Version) -> str:
        from nephron_registry.pyfunc import save_pyfunc  # loads pandas, which serving does not need

        spec, store = version.load().spec, self.store
        tags = {
            "nephron.digest": version.digest,
            "nephron.plugin": version.plugin,
            "nephron.evidence": version.evidence.value,
        }
        about = fit_text(f"{version.evidence}: {spec.title}. {version.provenance}", MAX_DESCRIPTION)
        with self.changing(), store.mlflow() as client, tempfile.TemporaryDirectory() as folder:
            is_new = not store.models([name])
            for known in all_pages(client.search_model_versions, f"name = '{name}'"):
                if known.tags.get("nephron.digest") == version.digest:
                    try:
                        self._read(known.run_id or "", version.digest)
                    except NephronError:  # its file is damaged or lost, and this is the same one
                        save_pyfunc(name, version, spec, Path(folder))
                        store.put(known.run_id or "", folder, "model")
                    return str(known.version)
            save_pyfunc(name, version, spec, Path(folder))
            with store.run(VERSIONS, name, tags | {"mlflow.note.content": about}) as run:
                store.put(run.info.run_id, folder, "model")
            with suppress(OSError):
                store.keep_copy(version)
            source = f"{run.info.artifact_uri}/model"
            if is_new:
                client.create_registered_model(name, None, fit_text(spec.title, MAX_DESCRIPTION))
                self._skip_used_numbers(name, source, run.info.run_id)
            # Last, and in one step with its tags, so that no reader sees it half made.
            store.lease.confirm()
            created = client.create_model_version(
                name, source, run.info.run_id, tags | {"nephron.format": FORMAT}, description=about
            )
            client.update_run(run.info.run_id, name=f"{name}@{created.version}")
        return str(created.version)

    def _skip_used_numbers(self, name: str, source: str, run: str) -> None:
        """Uses up the numbers that a deleted model of this name had, as MLflow would start again.

        A caller that is pinned to NAME@1 would get another version's answers.
        """
        from mlflow.entities import ViewType

        with self.store.mlflow() as client:
            place, query = self.store.experiment(VERSIONS), f"run_name LIKE '{name}@%'"
            runs = all_pages(client.search_runs, [place], query, ViewType.ALL)
            for _ in range(last_number(name, (each.info.run_name or "" for each in runs))):
                filler = client.create_model_version(name, source, run)
                client.delete_model_version(name, filler.version)
