"""Writes the bundled versions from the files in published/: python -m nephron_formula.recipe"""

import tomllib
from pathlib import Path

from nephron import Evidence, Version
from nephron_formula import plugin


def published() -> dict[str, Version]:
    """The version of each published formula, by its model's name."""
    versions = {}
    for path in sorted((Path(__file__).parent / "published").glob("*.toml")):
        formula = tomllib.loads(path.read_text("utf-8"))
        name, provenance = formula.pop("name"), formula.pop("provenance")
        versions[name] = Version.create("formula", formula, Evidence.PUBLISHED, provenance)
    return versions


if __name__ == "__main__":
    assert plugin.bundled is not None
    for model, version in published().items():
        version.write_if_changed(plugin.bundled / f"{model}.json")
