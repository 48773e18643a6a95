"""Reads a folder of parameters that were fitted elsewhere."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nephron.contract.plugin import find_plugin
from nephron.contract.strict import Strict
from nephron.engine.version import Evidence, Version
from nephron.errors import InvalidRequestError, Refusal, cause_of
from nephron.rows import plain, row_of
from nephron.runtime.toml import read_toml


class _Check(Strict):
    """A worked example from the parameters' source, which catches a weight copied wrongly."""

    inputs: dict[str, Any]
    outputs: dict[str, float]
    tolerance: float = 0.01  # relative


class _Manifest(Strict):
    """The content of model.toml."""

    name: str
    plugin: str
    provenance: str
    checks: Sequence[_Check] = ()


def read_folder(folder: Path) -> tuple[str, Version]:
    """Returns the model's name and version, once the manifest's worked examples come out right."""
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
    scorer = version.load()
    for number, check in enumerate(manifest.checks, 1):
        (outcome,) = scorer.score_rows([row_of(check.inputs)], {})
        for name, expected in check.outputs.items():
            found = outcome if isinstance(outcome, Refusal) else plain(outcome).get(name)
            allowed = check.tolerance * abs(expected)
            if not isinstance(found, float) or abs(found - expected) > allowed:
                message = f"check {number} expects {name} {expected:g}, and gets {found}"
                raise InvalidRequestError("check_failed", message, name)
    return manifest.name, version


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Builds a JSON object, refusing a repeated key, of which `json` would keep the last."""
    names = [name for name, _ in pairs]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{twice[0]!r} is given twice")
    return dict(pairs)
