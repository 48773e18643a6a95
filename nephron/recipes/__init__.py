"""Fitting and validating without a registry, as recipes and research do. Slow to import."""

from nephron.contract.plugin import find_plugin
from nephron.engine.version import Model, Version, bundled_versions
from nephron.statistics.tables import shown
from nephron.tables.headers import name_of
from nephron.validation.cohort import Cohort, Records
from nephron.validation.comparators import Comparator
from nephron.validation.evaluation import Evaluation, evaluate
from nephron.validation.sample import check_enough, check_faults
from nephron.validation.summary import sections
from nephron.validation.training import train

__all__ = [
    "Cohort",
    "Comparator",
    "Evaluation",
    "Records",
    "bundle",
    "check_enough",
    "check_faults",
    "evaluate",
    "load",
    "name_of",
    "sections",
    "shown",
    "train",
]


def load(name: str, version: Version | None = None) -> Model:
    """The model `name`, ready to score: `version`, or else the bundled one (KeyError if none)."""
    version = version or dict(bundled_versions())[name]
    return Model(name, "1", version, version.load())


def bundle(name: str, version: Version, findings: str = "", **parameters: object) -> Version:
    """Writes `version` as its plugin's bundled model `name`, if it has changed, and returns it.

    `findings` are added to its provenance, and `parameters` to its own.
    """
    provenance = f"{version.provenance} {findings}".strip()
    final = Version.create(
        version.plugin, {**version.parameters, **parameters}, version.evidence, provenance
    )
    folder = find_plugin(version.plugin).bundled
    assert folder is not None
    final.write_if_changed(folder / f"{name}.json")
    return final
