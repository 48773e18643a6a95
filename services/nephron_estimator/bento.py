"""Builds a bento: a plugin's service, with its versions, its code and its packages' versions."""

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import asdict
from importlib.metadata import Distribution, distribution, entry_points
from importlib.util import find_spec
from pathlib import Path

import bentoml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nephron.contract.plugin import find_plugin
from nephron.errors import InvalidRequestError, NotFoundError
from nephron_estimator import pinned
from nephron_registry import Catalog, Registry
from nephron_registry.routing.routes import Routes

_PLATFORM = ("nephron", "nephron_registry", "nephron_serving", "nephron_estimator")
_ENTRY = """from pathlib import Path

from nephron_estimator.pinned import pinned_service

service = pinned_service(Path(__file__).parent)
"""


def build(registry: Registry, plugin: str, references: Collection[str]) -> tuple[str, list[str]]:
    """Returns the bento's tag, and the versions in it: those named, or all that have an alias."""
    find_plugin(plugin)
    routes = Catalog(registry, f"bento-{plugin}").refresh()
    own = [entry.label for entry in routes.entries if entry.plugin == plugin and entry.aliases]
    if not (references := references or own):
        message = f"no version of plugin {plugin} has an alias; name one with --model"
        raise NotFoundError("unknown_model", message)
    # Its newer format has BentoML download uv into this environment, even with nothing to lock.
    os.environ["BENTOML_ENABLE_FEATURES"] = "no_image"
    with tempfile.TemporaryDirectory() as folder:
        labels = _write_versions(Path(folder), routes, plugin, references)
        carried = _copy_code(Path(folder), plugin)
        Path(folder, "bento_service.py").write_text(_ENTRY)
        bento = bentoml.build(
            "bento_service:service",
            name=f"nephron-{plugin}",
            description=f"Nephron's plugin {plugin}, with {', '.join(labels)}.",
            build_ctx=folder,
            python={"packages": _pins(carried), "lock_packages": False},
        )
    return str(bento.tag), labels


def _write_versions(
    folder: Path, routes: Routes, plugin: str, references: Iterable[str]
) -> list[str]:
    models = {model.label: model for model in map(routes.resolve, references)}
    for label, model in models.items():
        if model.version.plugin != plugin:
            message = f"{label} belongs to plugin {model.version.plugin}"
            raise InvalidRequestError("other_plugin", message, "model")
        model.version.write(pinned.file_of(folder, model.version.digest))
    entries = [asdict(entry) for entry in routes.entries if entry.label in models]
    (folder / pinned.TABLE).write_text(json.dumps(entries, indent=1))
    return sorted(models)


def _copy_code(folder: Path, plugin: str) -> list[Distribution]:
    """Copies Nephron and the plugin in. Requiring them by name could fetch a stranger's package."""
    (entry,) = entry_points(group="nephron.plugins", name=plugin)
    for package in {*_PLATFORM, entry.module.partition(".")[0]}:
        found = find_spec(package)
        assert found is not None
        if places := found.submodule_search_locations:
            for place in places:
                shutil.copytree(place, folder / package, dirs_exist_ok=True)
        else:
            shutil.copy(str(found.origin), folder)
    assert entry.dist is not None
    carried = {"nephron": distribution("nephron"), canonicalize_name(entry.dist.name): entry.dist}
    for name, source in carried.items():  # first on the path, these hide any installed copy
        (about := folder / f"{name.replace('-', '_')}-{source.version}.dist-info").mkdir()
        (about / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {source.version}\n"
        )
        if source is entry.dist:
            (about / "entry_points.txt").write_text(f"[{entry.group}]\n{plugin} = {entry.value}\n")
    return list(carried.values())


def _pins(carried: list[Distribution]) -> list[str]:
    """Pins all that they depend on, at the versions that have just given the golden answers."""
    needed, todo = set[tuple[str, str]](), [(source.name, "") for source in carried]
    while todo:
        name, extra = todo.pop()
        if (key := (canonicalize_name(name), extra)) not in needed:
            needed.add(key)
            for need in map(Requirement, distribution(name).requires or ()):
                if not need.marker or need.marker.evaluate({"extra": extra}):
                    todo += [(need.name, wanted) for wanted in ("", *need.extras)]
    names = {name for name, _ in needed} - {canonicalize_name(source.name) for source in carried}
    return [f"{name}=={distribution(name).version}" for name in sorted(names)]
