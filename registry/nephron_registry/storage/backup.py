"""A registry as one zip file. It is read through MLflow's API, so any store will do, and it holds
no path or table of MLflow's own."""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeAlias

from mlflow.entities import Run

from nephron.engine.version import Version
from nephron.errors import InvalidRequestError, NephronError, UnavailableError
from nephron.runtime.atomic import whole_file
from nephron_registry.registry import VERSION_FILE
from nephron_registry.storage.store import EXPERIMENTS, RESTORING, Store

FORMAT = 1
INDEX, FILES, SECRET = "index.json", "files", "site_secret"

Index: TypeAlias = dict[str, Any]

_READINGS = 10


@dataclass(frozen=True)
class Contents:
    """A summary of what was backed up or restored."""

    models: int
    versions: int
    damaged: list[str]  # versions whose file is lost or corrupt
    has_secret: bool
    changes: Sequence[str]  # to champions, by a restore

    @classmethod
    def of(cls, index: Index, folder: Path, changes: Sequence[str] = ()) -> "Contents":
        versions = _version_files(index, folder)
        damaged = [label for label, found in versions.items() if not _is_intact(*found)]
        has_secret = (folder / SECRET).exists()
        return cls(len(index["models"]), len(versions), damaged, has_secret, changes)


def back_up(store: Store, path: Path) -> Contents:
    """Writes the registry to a new zip file."""
    settings = store.settings
    if path.exists():
        raise InvalidRequestError("file_exists", f"{path} exists; a backup replaces no file")
    if store.lacks_database:
        raise InvalidRequestError("no_registry", f"there is no registry in {settings.home}")
    if not (index := _steady_index(store))["models"]:
        raise InvalidRequestError("no_registry", f"there is no model at {store.shown}")
    with whole_file(path, 0o600) as draft, tempfile.TemporaryDirectory() as scratch:
        _download(store, index, folder := Path(scratch))
        if not settings.site_secret and settings.state(SECRET).exists():
            shutil.copy(settings.state(SECRET), folder)
        header = {"format": FORMAT, "made": datetime.now(UTC).isoformat()}
        (folder / INDEX).write_text(json.dumps(header | index, indent=1))
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for file in sorted(folder.rglob("*")):
                archive.write(file, file.relative_to(folder))
        return Contents.of(index, folder)


def read_index(store: Store) -> Index:
    """Nephron's models and runs. The same MLflow may hold others."""
    models, versions = store.all_models(), store.versions()
    runs = [_run(name, run) for name in EXPERIMENTS for run in store.runs(name)]
    own = {
        model.name: {
            "description": model.description,
            "tags": model.tags,
            "aliases": {alias: str(number) for alias, number in model.aliases.items()},
            "versions": {
                str(v.version): {"run": v.run_id, "description": v.description, "tags": v.tags}
                for v in versions
                if v.name == model.name
            },
        }
        for model in models
        if any(v.name == model.name for v in versions)
        or any(tag.startswith("nephron.") for tag in model.tags)
    }
    is_partial = any(model.name == RESTORING for model in models)
    return {"models": own, "runs": runs} | ({"partial": True} if is_partial else {})


def _steady_index(store: Store) -> Index:
    """Reads the index until two readings agree, so that it is the state of one moment."""
    store.models([])  # which refuses a registry that is half restored
    previous = read_index(store)
    for _ in range(_READINGS):
        if (index := read_index(store)) == previous and "partial" not in index:
            return index
        previous = index
    raise UnavailableError("registry_busy", "the registry keeps changing; try again")


def _run(experiment: str, run: Run) -> dict[str, Any]:
    info, data = run.info, run.data
    return {
        "id": info.run_id,
        "experiment": experiment,
        "name": info.run_name or "",
        "status": info.status,
        "start": info.start_time,
        "end": info.end_time,
        "deleted": info.lifecycle_stage == "deleted",
        "tags": data.tags,
        "params": data.params,
        "metrics": {name: repr(value) for name, value in data.metrics.items()},  # NaN is no JSON
    }


def _download(store: Store, index: Index, folder: Path) -> None:
    for run in index["runs"]:
        store.get(run["id"], "", folder / FILES / run["id"])
    for path, digest in _version_files(index, folder).values():
        if not _is_intact(path, digest) and _is_intact(copy := store.copy_of(digest), digest):
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(copy, path)


def _version_files(index: Index, folder: Path) -> dict[str, tuple[Path, str]]:
    return {
        f"{name}@{number}": (
            folder / FILES / Path(str(version["run"])).name / VERSION_FILE,
            version["tags"]["nephron.digest"],
        )
        for name, model in index["models"].items()
        for number, version in model["versions"].items()
    }


def _is_intact(path: Path, digest: str) -> bool:
    try:
        return Version.read(path).digest == digest
    except (OSError, NephronError):
        return False
