"""The connection to MLflow, which is loaded only once it is needed."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from nephron.errors import InvalidRequestError, UnavailableError
from nephron.protocol.loopback import is_loopback
from nephron.runtime.atomic import flush, whole_file
from nephron.runtime.settings import Settings
from nephron_registry.storage.error_translation import (
    RejectedError,
    failure,
    files_failure,
    without_credentials,
)
from nephron_registry.storage.lease import CLAIM, WAIT_SECONDS, Lease
from nephron_registry.storage.query_cache import QueryCache
from nephron_registry.storage.text_limits import MAX_RUN_TAG, fit_tags

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel
    from mlflow.store.entities import PagedList

    from nephron.engine.version import Version

T = TypeVar("T")

FORMAT = "1"  # of the tags on models and their versions
RUN_FORMAT = "2"  # of runs; those of format 1 have no SEQUENCE
SEQUENCE = "nephron.sequence"  # a run's place in its experiment
_ACCOUNT = ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD")
_INHERITED = tuple(os.environ.get(name, "") for name in _ACCOUNT)
USER = "admin"  # at a server, if a password is set without one
PASSWORD_FILE = "tracking_password"  # in the home folder, for its own server if none is set
EXPERIMENTS = ("nephron", "nephron-history", "nephron-fingerprints")
VERSIONS, HISTORY, FINGERPRINTS = EXPERIMENTS
# While a registered model has this name, the registry is half made and is not read.
RESTORING = "Nephron is restoring a backup"
_SCHEMES = re.compile(r"(https?|sqlite|postgres|postgresql|mysql|mssql)(\+\w+)?://")
_NAMES_AT_ONCE = 40  # in one search, whose URL must stay short


class Store:
    """Reads and writes Nephron's models, runs and files in MLflow, and holds the write locks."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.uri = settings.tracking_uri or f"sqlite:///{settings.state('mlflow.db')}"
        if not _SCHEMES.match(self.uri):
            message = (
                "tracking_uri needs an MLflow server (https://...) or a database (postgresql://... "
                "or sqlite:///...); Databricks, Unity Catalog and plain folders are not supported"
            )
            raise InvalidRequestError("bad_setting", message)
        self.on_server = self.uri.startswith("http")
        self.lock = FileLock(settings.state("registry.lock"), WAIT_SECONDS)
        self.lease = Lease(self.mlflow, settings.state("registry.claim"))
        self.shown = without_credentials(self.uri)
        self._names = set[str]()  # of the models that have been seen to hold Nephron's versions

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Keeps other writers out, of this home and of any other. It may be nested.

        A registry in the home folder needs the lease too, as a server may share it with others.
        """
        with self.lock, self.lease.held():
            yield

    @property
    def lacks_database(self) -> bool:
        """Whether the registry is the one in the home folder, and that has none."""
        path = self.settings.state("mlflow.db")
        return not (self.settings.tracking_uri or (path.exists() and path.stat().st_size))

    def has_lost_database(self) -> bool:
        """Whether the home folder has versions' files, and the database has never heard of any.

        The bundled champions would quietly take the place of the site's own.
        """
        has_files = any(self.settings.state("artifacts").glob("**/version.json"))
        with self.mlflow() as client:
            return has_files and not (client.get_experiment_by_name(VERSIONS) or self.all_models())

    def copy_of(self, digest: str) -> Path:
        """Where the home folder keeps a version, to be read without MLflow."""
        # The digest comes from a tag that anyone with MLflow can edit, so it is no safe path.
        name = "".join(filter(str.isalnum, digest[-64:]))
        return self.settings.state("versions") / f"{name}.json"

    def keep_copy(self, version: Version) -> None:
        (path := self.copy_of(version.digest)).parent.mkdir(exist_ok=True)
        version.write(path)

    def cached(self, question: str, ask: Callable[[], T]) -> T:
        """Answers from the query cache, or by `ask`, which must only read and return plain JSON."""
        if self.settings.tracking_uri:
            return ask()
        cache = QueryCache(database := self.settings.state("mlflow.db"))
        if question not in cache.answers and "_client" not in vars(self):
            with suppress(OSError), self.lock:  # whoever is writing will leave the answer
                cache = QueryCache(database)
        if question in cache.answers:
            return cast("T", cache.answers[question])
        cache.keep(question, answer := ask())
        return answer

    @contextmanager
    def mlflow(self) -> Iterator[MlflowClient]:
        from mlflow.exceptions import MlflowException
        from sqlalchemy.exc import SQLAlchemyError

        if self.on_server:
            self._log_in()
        try:
            yield self._client
        except (MlflowException, SQLAlchemyError, OSError, ImportError, UnicodeError) as error:
            raise failure(self.shown, error) from None

    @contextmanager
    def run(self, experiment: str, name: str, tags: Mapping[str, str]) -> Iterator[Run]:
        """A new run. Its tags appear in one step with it."""
        from mlflow.entities import ViewType

        with self.mlflow() as client:
            with self.changing():
                place, order = self.experiment(experiment), [f"tags.`{SEQUENCE}` DESC"]
                last = client.search_runs([place], "", ViewType.ALL, 1, order)
                if last and experiment != HISTORY:  # which has no files
                    self._check_files_are_here(last[0])
                number = 1 + max(map(sequence_of, last), default=0)
                # Padded, as MLflow sorts tags as text.
                own = {"nephron.format": RUN_FORMAT, SEQUENCE: f"{number:010}"}
                own |= fit_tags(tags, MAX_RUN_TAG)
                run = client.create_run(place, run_name=name, tags=own)
            yield run
            client.set_terminated(run.info.run_id)

    def listing(self) -> tuple[list[RegisteredModel], list[ModelVersion]]:
        """Nephron's models and versions. Other teams' in the same MLflow are not read."""
        while True:
            # Aliases first, so that none can point at a version that is not listed.
            models, versions = self.models(names := self._names), self.versions()
            self._names = {version.name for version in versions}
            if self._names <= names:
                return models, versions

    def versions(self) -> list[ModelVersion]:
        with self.mlflow() as client:
            return all_pages(client.search_model_versions, "tags.`nephron.digest` LIKE '%'")

    def models(self, names: Collection[str]) -> list[RegisteredModel]:
        """The registered models that have these names. Fails if the registry is not whole."""
        wanted, models = [RESTORING, *sorted(names)], []
        for start in range(0, len(wanted), _NAMES_AT_ONCE):
            models += self._named(wanted[start : start + _NAMES_AT_ONCE])
        if any(model.name == RESTORING for model in models):
            message = (
                "a restore is under way; if it was cut off, or the database was lost, "
                "run `nephron restore` with --replace"
            )
        elif not models and not self.settings.tracking_uri and self.has_lost_database():
            message = (
                f"the registry failed at {self.shown}: its database is lost; use `nephron "
                "restore`, or delete the folder artifacts beside it to start afresh"
            )
        else:
            return models
        raise UnavailableError("registry_unavailable", message)

    def all_models(self) -> list[RegisteredModel]:
        """Every registered model but the lease's claims, even in a registry that is half made."""
        with self.mlflow() as client:
            # The largest page, as a claim that comes or goes between two pages shifts the second.
            models = all_pages(partial(client.search_registered_models, max_results=1000))
        return [model for model in models if not model.name.startswith(CLAIM)]

    def _named(self, names: list[str]) -> list[RegisteredModel]:
        if not re.search(r"""['"`\\]""", "".join(names)):  # a filter cannot escape these
            with suppress(RejectedError), self.mlflow() as client:  # an older server has no IN
                query = f"""name IN ('{"', '".join(names)}')"""
                return all_pages(client.search_registered_models, query)
        found = []
        for name in names:
            with suppress(RejectedError), self.mlflow() as client:  # there is no such model
                found.append(client.get_registered_model(name))
        return found

    def runs(self, experiment: str, tag: str = "", value: str = "") -> list[Run]:
        """An experiment's runs, or those with one tag, in the order that they were made.

        Deleted runs are included, as deleting one must not hide a bad evaluation or an event.
        """
        from mlflow.entities import ViewType

        with self.mlflow() as client:
            if not (found := client.get_experiment_by_name(experiment)):
                return []
            query = tag and f"tags.`{tag}` = '{re.sub(r'[^A-Za-z0-9:._-]', '', value)}'"
            runs = all_pages(client.search_runs, [found.experiment_id], query, ViewType.ALL)
            return sorted(runs, key=lambda run: (sequence_of(run), run.info.start_time))

    def run_of(self, name: str, number: str) -> str:
        """The id of the run that holds a version's files."""
        with self.mlflow() as client:
            return client.get_model_version(name, number).run_id or ""

    def read_json(self, run: Run, artifact: str) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            return json.loads(self.get(run.info.run_id, artifact, folder).read_bytes())

    def get(self, run: str, path: str, folder: Path | str) -> Path:
        """Copies one of a run's files into a folder, or all of them if `path` is empty."""
        with self._transfer(run) as (client, _):
            if path or client.list_artifacts(run):
                Path(folder).mkdir(parents=True, exist_ok=True)
                client.download_artifacts(run, path, str(folder))
        return Path(folder, path)

    def put(self, run: str, folder: Path | str, path: str | None = None) -> None:
        """Adds a folder's files to a run, and flushes local ones to disk, which MLflow does not."""
        with self._transfer(run) as (client, location):
            client.log_artifacts(run, str(folder), path)
            if (place := urlsplit(location)).scheme == "file":
                for written in Path(unquote(place.path)).rglob("*"):
                    flush(written)

    def experiment(self, name: str) -> str:
        with self.changing():
            if experiment := self._client.get_experiment_by_name(name):
                if experiment.lifecycle_stage == "deleted":  # which would take no more runs
                    self._client.restore_experiment(experiment.experiment_id)
                return str(experiment.experiment_id)
            # A server chooses for itself. A bare database would use the current folder.
            location = None if self.on_server else self.settings.state("artifacts").as_uri()
            return self._client.create_experiment(name, location)

    @cached_property
    def _client(self) -> MlflowClient:
        from nephron_registry.storage.client_factory import connect

        if self.on_server:
            return connect(self.uri)
        with self.lock:  # MLflow makes any missing tables, and two processes that do so both fail
            if self.lacks_database:  # made whole or not at all, as MLflow cannot open half of one
                with whole_file(self.settings.state("mlflow.db")) as draft:
                    connect(f"sqlite:///{draft}")
            return connect(self.uri)

    def _check_files_are_here(self, run: Run) -> None:
        """Fails if the next run's files would go to a path that others do not read.

        MLflow records absolute paths, which mislead after a move, and on another machine.
        """
        place, own = urlsplit(run.info.artifact_uri), self.settings.state("artifacts")
        if place.scheme not in ("file", "") or run.info.status != "FINISHED":
            return
        folder = Path(unquote(place.path)).parents[1].resolve()  # of FOLDER/RUN/artifacts
        if folder != own.resolve() and ((own / run.info.run_id).exists() or not folder.exists()):
            message = (
                f"the registry keeps its files in {folder}, but has been moved or is on another "
                "machine; run `nephron backup` where that folder exists, then `nephron restore`"
            )
            raise UnavailableError("registry_moved", message)

    @contextmanager
    def _transfer(self, run: str) -> Iterator[tuple[MlflowClient, str]]:
        """Yields the client, and where the run's files are."""
        with self.mlflow() as client:
            location = client.get_run(run).info.artifact_uri
            try:
                yield client, location
            except Exception as error:  # each store's library raises its own kinds
                raise files_failure(location, error) from None

    def log_in_at(self, uri: str) -> None:
        """Readies stock MLflow for the server at `uri`. No other gets this registry's password."""
        os.environ.update(zip(_ACCOUNT, _INHERITED, strict=True))
        if self.on_server and uri.rstrip("/") == self.uri.rstrip("/"):
            self._log_in()

    def _log_in(self) -> None:
        """Puts the account in MLflow's variables. In the URI, the password would be printed."""
        settings, account = self.settings, _INHERITED
        if password := settings.tracking_password:
            account = (settings.tracking_user or USER, password.get_secret_value())
        elif is_loopback(self.uri) and not (any(account) or os.getenv("MLFLOW_TRACKING_TOKEN")):
            with suppress(OSError):
                account = (USER, settings.state(PASSWORD_FILE).read_text().strip())
        os.environ.update(zip(_ACCOUNT, account, strict=True))
        if settings.tls_ca and self.uri.startswith("https"):
            os.environ["MLFLOW_TRACKING_SERVER_CERT_PATH"] = str(settings.tls_ca)


def sequence_of(run: Run) -> int:
    """A run's place in its experiment, from 1. It is 0 for a run of format 1."""
    return int(run.data.tags.get(SEQUENCE, 0))


def all_pages(search: Callable[..., PagedList[T]], *arguments: Any) -> list[T]:
    found, token = list[T](), None
    while True:
        page = search(*arguments, page_token=token)
        found += page
        if not (token := page.token):
            return found
