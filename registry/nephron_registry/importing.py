"""Reads a formula's file, or a folder of parameters that were fitted elsewhere."""

import json
from pathlib import Path
from typing import Any

from pydantic import Field

from nephron.conformance import failures
from nephron.contract.plugin import find_plugin
from nephron.contract.strict import Strict
from nephron.declared import WorkedExample, verify
from nephron.engine.version import Evidence, Version
from nephron.errors import InvalidRequestError, cause_of
from nephron.runtime.toml import read_toml


class _Heading(Strict, extra="allow"):
    """The keys of a single file that are not its plugin's parameters."""

    name: str
    plugin: str = "formula"
    provenance: str = "Written by a user as a formula."


class _Manifest(Strict):
    """The content of model.toml."""

    name: str
    plugin: str
    provenance: str
    checks: list[WorkedExample] = Field(default_factory=list)


def read_model(path: Path) -> tuple[str, Version]:
    """Returns a model's name and version, once its worked examples come out right."""
    return _read_folder(path) if path.is_dir() else read_toml(path, _of_file, "unreadable_file")


def _of_file(content: dict[str, Any]) -> tuple[str, Version]:
    heading = _Heading.model_validate(content)
    find_plugin(heading.plugin).check(parameters := heading.model_extra or {})
    version = Version.create(heading.plugin, parameters, Evidence.IMPORTED, heading.provenance)
    for failure in failures(heading.name, version):
        raise ValueError(failure)
    return heading.name, version


def _read_folder(folder: Path) -> tuple[str, Version]:
    manifest = read_toml(folder / "model.toml", _Manifest.model_validate, "unreadable_file")
    path = folder / "parameters.json"
    try:
        parameters = json.loads(path.read_text("utf-8-sig"), object_pairs_hook=_once)
    except (OSError, ValueError) as error:
        message = f"{path} cannot be read: {cause_of(error)}"
        raise InvalidRequestError("unreadable_file", message) from None
    importer = find_plugin(manifest.plugin).importer
    try:
        parameters = importer(folder, parameters)
    except Exception as error:
        message = f"{folder} cannot be imported: {cause_of(error)}"
        raise InvalidRequestError("unreadable_file", message) from None
    version = Version.create(manifest.plugin, parameters, Evidence.IMPORTED, manifest.provenance)
    verify(version.load(), manifest.checks)
    return manifest.name, version


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Builds a JSON object, refusing a repeated key, of which `json` would keep the last."""
    names = [name for name, _ in pairs]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{twice[0]!r} is given twice")
    return dict(pairs)
