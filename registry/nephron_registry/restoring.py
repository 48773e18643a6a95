"""Builds a registry from a backup, with the same version numbers, aliases and history."""

import json
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, Run

from nephron.atomic import whole_file
from nephron.errors import InvalidRequestError
from nephron_registry.backup import (
    FILES,
    FORMAT,
    INDEX,
    SECRET,
    Contents,
    Index,
    back_up,
    last_number,
    read_index,
)
from nephron_registry.store import EXPERIMENTS, RESTORING, VERSIONS, Store, all_pages


def restore(store: Store, path: Path, replace: bool, on_saved: Callable[[Path], None]) -> Contents:
    """With `replace`, what is there is backed up first, and `on_saved` is told where."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as later:
        index = _unpack(path, folder := Path(scratch))
        later.enter_context(store.changing())  # which creates a database that is missing
        present = read_index(store)
        _check_room(store, index, present, folder, replace)
        stamp = f"replaced-{datetime.now(UTC):%Y%m%dT%H%M%S%f}"
        if present["models"] and "partial" not in present:
            back_up(store, saved := store.settings.state(f"{stamp}.zip"))
            on_saved(saved)
        with store.changing(), store.mlflow() as client:
            if "partial" not in present:
                client.create_registered_model(RESTORING)
            _clear(store, {*present["models"], *index["models"]}, stamp)
            _restore_secret(store, folder, stamp)
            runs = {run["id"]: _restore_run(store, run, folder) for run in index["runs"]}
            for name, model in index["models"].items():
                last = max(last_number(index, name), last_number(present, name))
                _restore_model(store, name, model, runs, last)
            store.lease.confirm()
            client.delete_registered_model(RESTORING)
        return Contents.of(index, folder)


def _unpack(path: Path, folder: Path) -> Index:
    """Checks every file's checksum before the registry is touched."""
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
    with store.mlflow() as client:
        used = {version.name for version in all_pages(client.search_model_versions)}
    if foreign := sorted(used & index["models"].keys() - present["models"].keys()):
        message = f"MLflow has a model {foreign[0]!r} that is not Nephron's; rename it first"
        raise InvalidRequestError("name_taken", message)
    if not replace and (any(present.values()) or _has_other_secret(store, folder)):
        held = "a registry" if any(present.values()) else "another site_secret"
        message = f"{store.shown} has {held} already; --replace puts that aside and replaces it"
        raise InvalidRequestError("not_empty", message)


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


def _restore_run(store: Store, run: dict[str, Any], folder: Path) -> Run:
    with store.mlflow() as client:
        new = client.create_run(store.experiment(run["experiment"]), run["start"], run["tags"])
        metrics = [Metric(k, float(v), run["start"], 0) for k, v in run["metrics"].items()]
        client.log_batch(
            own := new.info.run_id, metrics, [Param(*p) for p in run["params"].items()]
        )
        if (files := folder / FILES / Path(run["id"]).name).is_dir():
            store.put(own, files)
        if run["end"]:
            client.set_terminated(own, run["status"], run["end"])
        if run["deleted"]:
            client.delete_run(own)
    return new


def _restore_model(
    store: Store, name: str, model: dict[str, Any], runs: dict[str, Run], last: int
) -> None:
    """MLflow counts for itself, so each number that is gone gets a version that is deleted."""
    with store.changing(), store.mlflow() as client:
        client.create_registered_model(name, model["tags"], model["description"])
        for number in map(str, range(1, last + 1)):
            version = model["versions"].get(number, {})
            if not (run := runs.get(version.get("run"))):
                with store.run(VERSIONS, f"{name}@{number}", {}) as run:
                    pass
            source, tags = f"{run.info.artifact_uri}/model", version.get("tags")
            created = client.create_model_version(
                name, source, run.info.run_id, tags, description=version.get("description")
            )
            if str(created.version) != number:
                message = f"{name}@{number} was given another number; was something registered?"
                raise InvalidRequestError("renumbered", message)
            if not version:
                client.delete_model_version(name, number)
        for alias, number in model["aliases"].items():
            if number in model["versions"]:
                client.set_registered_model_alias(name, alias, number)
