"""Builds a registry from a backup, with the same version numbers, aliases and history."""

import json
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, Run

from nephron.errors import InvalidRequestError, NephronError
from nephron.runtime.atomic import whole_file
from nephron_registry.history import EVENT, Event
from nephron_registry.registry import PENDING, Registry, last_number
from nephron_registry.routing.snapshot import seen_by_services
from nephron_registry.storage.backup import (
    FILES,
    FORMAT,
    INDEX,
    SECRET,
    Contents,
    Index,
    back_up,
    read_index,
)
from nephron_registry.storage.listing import CHAMPION
from nephron_registry.storage.store import EXPERIMENTS, RESTORING, VERSIONS, Store
from nephron_registry.storage.text_limits import (
    MAX_DESCRIPTION,
    MAX_MODEL_TAG,
    MAX_PARAM,
    MAX_RUN_TAG,
    fit_tags,
    fit_text,
)


def restore(store: Store, path: Path, replace: bool, on_saved: Callable[[Path], None]) -> Contents:
    """Restores a backup, first under draft names and only then in place of what is there.

    With `replace`, what is there is backed up first, and `on_saved` is told where.
    """
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as later:
        index = _unpack(path, folder := Path(scratch))
        later.enter_context(store.changing())  # which creates a database that is missing
        present = read_index(store)
        _check_room(store, index, present, folder, replace)
        now = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"
        stamp, draft = f"replaced-{now}", f" restoring-{now}"
        if present["models"] and "partial" not in present:
            back_up(store, saved := store.settings.state(f"{stamp}.zip"))
            on_saved(saved)
        with store.changing(), store.mlflow() as client:
            if "partial" not in present:
                client.create_registered_model(RESTORING)
            try:
                _write_draft(store, index, present, folder, draft)
            except NephronError:
                with suppress(NephronError):  # the first failure is the one to tell
                    _discard_draft(store, draft)
                    if "partial" not in present:
                        client.delete_registered_model(RESTORING)
                raise
            _clear(store, {*present["models"], *index["models"]}, stamp)
            _restore_secret(store, folder, stamp)
            for name in EXPERIMENTS:
                if found := client.get_experiment_by_name(name + draft):
                    client.rename_experiment(found.experiment_id, name)
            for name in index["models"]:
                client.rename_registered_model(name + draft, name)
            store.lease.confirm()
            client.delete_registered_model(RESTORING)
        return Contents.of(index, folder, _changed_champions(present, index))


def _changed_champions(old: Index, new: Index) -> list[str]:
    """A sentence for each model of the old registry whose champion is not the same in the new."""

    def champion(index: Index, name: str) -> tuple[str, str]:
        model = index["models"].get(name, {"aliases": {}, "versions": {}})
        if version := model["versions"].get(number := model["aliases"].get(CHAMPION)):
            return f"{name}@{number}", version["tags"]["nephron.digest"]
        return "none", ""

    pairs = {name: (champion(old, name), champion(new, name)) for name in old["models"]}
    return [
        f"the champion of {name} was {was[0]}, and is now the backup's: {now[0]}"
        for name, (was, now) in pairs.items()
        if was != now
    ]


def _unpack(path: Path, folder: Path) -> Index:
    """Extracts a backup, checking every file's checksum before the registry is touched."""
    try:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
        index: Index = json.loads((folder / INDEX).read_bytes())
        found = index["format"]
    except (zipfile.BadZipFile, zlib.error, FileNotFoundError, ValueError, LookupError, TypeError):
        raise InvalidRequestError("bad_backup", f"{path} is damaged, or is no backup") from None
    if found != FORMAT:
        message = f"{path} has format {found}, which needs a newer Nephron"
        raise InvalidRequestError("unknown_format", message)
    return index


def _check_room(store: Store, index: Index, present: Index, folder: Path, replace: bool) -> None:
    used = {model.name for model in store.all_models() if model.latest_versions}
    if foreign := sorted(used & index["models"].keys() - present["models"].keys()):
        message = f"MLflow has a model {foreign[0]!r} that is not Nephron's; rename it first"
        raise InvalidRequestError("name_taken", message)
    if not replace and (any(present.values()) or _has_other_secret(store, folder)):
        held = "a registry" if any(present.values()) else "another site_secret"
        message = f"{store.shown} has {held} already; --replace puts that aside and replaces it"
        raise InvalidRequestError("not_empty", message)


def _write_draft(store: Store, index: Index, present: Index, folder: Path, draft: str) -> None:
    """Writes the backup's models and experiments, with `draft` after each one's name."""
    runs = {run["id"]: _restore_run(store, run, folder, draft) for run in index["runs"]}
    # MLflow hides a deleted version, but its run has its label.
    labels = [entry.label for entry in seen_by_services(Registry(store.settings))]
    for each in (index, present):
        labels += [run["name"] for run in each["runs"]]
        labels += [f"{n}@{v}" for n, model in each["models"].items() for v in model["versions"]]
    for name, model in index["models"].items():
        _restore_model(store, name, model, runs, last_number(name, labels), draft)


def _discard_draft(store: Store, draft: str) -> None:
    with store.mlflow() as client:
        for model in store.all_models():
            if model.name.endswith(draft):
                client.delete_registered_model(model.name)
        for name in EXPERIMENTS:
            if found := client.get_experiment_by_name(name + draft):
                client.delete_experiment(found.experiment_id)


def _clear(store: Store, names: set[str], stamp: str) -> None:
    with store.mlflow() as client:
        for name in names & {model.name for model in store.all_models()}:
            client.delete_registered_model(name)
        # A run cannot be removed, and a deleted one would still count.
        for name in EXPERIMENTS:
            if client.get_experiment_by_name(name):
                client.rename_experiment(store.experiment(name), f"{name} {stamp}")


def _has_other_secret(store: Store, folder: Path) -> bool:
    secrets = (folder / SECRET, store.settings.state(SECRET))
    return len({path.read_bytes().strip() for path in secrets if path.exists()}) > 1


def _restore_secret(store: Store, folder: Path, stamp: str) -> None:
    path = store.settings.state(SECRET)
    if _has_other_secret(store, folder):
        path.rename(path.with_name(f"{stamp}.{SECRET}"))
    if (folder / SECRET).exists():
        with whole_file(path) as draft:
            draft.chmod(0o600)
            shutil.copyfile(folder / SECRET, draft)


def _restore_run(store: Store, run: dict[str, Any], folder: Path, draft: str) -> Run:
    with store.mlflow() as client:
        place = store.experiment(run["experiment"] + draft)
        new = client.create_run(place, run["start"], _fit_tags(run["tags"], MAX_RUN_TAG))
        metrics = [Metric(k, float(v), run["start"], 0) for k, v in run["metrics"].items()]
        params = [Param(key, fit_text(value, MAX_PARAM)) for key, value in run["params"].items()]
        client.log_batch(own := new.info.run_id, metrics, params)
        if (files := folder / FILES / Path(run["id"]).name).is_dir():
            store.put(own, files)
        if run["end"]:
            client.set_terminated(own, run["status"], run["end"])
        if run["deleted"]:
            client.delete_run(own)
    return new


def _restore_model(
    store: Store, name: str, model: dict[str, Any], runs: dict[str, Run], last: int, draft: str
) -> None:
    """Recreates a model with its numbers. MLflow counts for itself, so gaps get deleted fillers."""
    with store.changing(), store.mlflow() as client:
        tags = _fit_tags(model["tags"], MAX_MODEL_TAG)
        client.create_registered_model(drafted := name + draft, tags, _description(model))
        for number in map(str, range(1, last + 1)):
            version = model["versions"].get(number, {})
            if not (run := runs.get(version.get("run"))):
                with store.run(VERSIONS + draft, f"{name}@{number}", {}) as run:
                    pass
            source = f"{run.info.artifact_uri}/model"
            tags = _fit_tags(version.get("tags", {}), MAX_RUN_TAG)
            created = client.create_model_version(
                drafted, source, run.info.run_id, tags, description=_description(version)
            )
            if str(created.version) != number:
                message = f"{name}@{number} was given another number; was something registered?"
                raise InvalidRequestError("renumbered", message)
            if not version:
                client.delete_model_version(drafted, number)
        for alias, number in model["aliases"].items():
            if number in model["versions"]:
                client.set_registered_model_alias(drafted, alias, number)


def _description(described: dict[str, Any]) -> str:
    return fit_text(described.get("description") or "", MAX_DESCRIPTION)


def _fit_tags(tags: dict[str, str], limit: int) -> dict[str, str]:
    """An event that is too long is shortened field by field, so that it stays JSON."""
    long = (key for key in (EVENT, PENDING) if len(tags.get(key, "")) > limit)
    return fit_tags(tags | {key: Event.from_json(tags[key]).to_json() for key in long}, limit)
