"""What a version's parameters may hold, and when a recipe writes a new version."""

import copy
import json
import runpy
import shutil
from dataclasses import replace

import pytest

import nephron_equations
import nephron_phosphate
from nephron import UnusableVersionError, Version
from nephron.engine.version import bundled_versions
from tests.support import bundled, toy

BUNDLED = {name: version for name, version in bundled_versions() if version.plugin != "toy"}


def mappings(value):
    """Every mapping, at any depth, but for a formula's conversions, which may name any unit."""
    if isinstance(value, dict):
        yield value
        value = [inner for key, inner in value.items() if key != "conversions"]
    if isinstance(value, list):
        for inner in value:
            yield from mappings(inner)


@pytest.mark.parametrize("model", BUNDLED)
def test_an_unknown_key_at_any_depth_is_named(model):
    version = BUNDLED[model]
    for mapping in list(mappings(parameters := copy.deepcopy(version.parameters))):
        if version.plugin == "formula" and mapping is parameters["outputs"]:
            continue  # another output is no mistake
        mapping["stray"] = next(iter(mapping.values()), 1)
        with pytest.raises(UnusableVersionError, match="stray"):
            Version.create(version.plugin, parameters, "imported", "a test")
        del mapping["stray"]


@pytest.mark.parametrize(
    ("model", "change", "named"),
    [
        ("mdrd", {"supported": {"age": [70, 120]}}, "supported"),
        ("mdrd", {"family": "powerlaw"}, "family must be one of"),
        ("ckid-u25-cr", {"marker": "creatinin"}, "marker"),  # which was taken for cystatin C
        ("ekfc-cys", {"adult_q": {"F": 62, "M": 80}}, "adult_q"),  # which only ekfc-cr reads
    ],
)
def test_parameters_that_would_be_ignored_are_not_registered(registry, model, change, named):
    parameters = bundled(model).parameters | change
    with pytest.raises(UnusableVersionError, match=named):
        Version.create("equations", parameters, "imported", "a test")
    made_by_hand = replace(bundled(model), parameters=parameters, evidence=toy(1).evidence)
    with pytest.raises(UnusableVersionError, match=named):
        registry.register("stray", made_by_hand)


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("package", [nephron_equations, nephron_phosphate])
def test_a_recipe_with_nothing_changed_writes_nothing(package, tmp_path, monkeypatch):
    folder = shutil.copytree(package.plugin.bundled, tmp_path / "versions")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.setattr(package, "plugin", replace(package.plugin, bundled=folder))
    runpy.run_module(f"{package.__name__}.recipe", run_name="__main__")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_only_rounding_leaves_a_bundled_version_as_it_was(tmp_path):
    def is_written(version):
        toy(2.0).write(path)
        wrote = version.write_if_changed(path)
        assert Version.read(path) == (version if wrote else toy(2.0))
        return wrote

    path = tmp_path / "toy.json"
    assert toy(2.0).write_if_changed(path)
    assert not is_written(toy(2.0 + 1e-14))
    assert is_written(toy(2.000001))
    assert is_written(toy(2.0, slow=False))
    assert is_written(replace(toy(2.0), provenance="another"))

    assert is_written(toy(2.0 + 2e-8))  # which golden cases can tell
    replace(toy(2.0), provenance="Fitted on data sha256:96c2").write(path)
    assert not replace(toy(2.0), provenance="Fitted on data sha256:4460").write_if_changed(path)

    # The same parameters, where the plugin's code has come to give other answers.
    replace(toy(2.0), golden=toy(3.0).golden).write(path)
    assert toy(2.0).write_if_changed(path)
    path.write_text(json.dumps({"format": 1}))
    assert toy(2.0).write_if_changed(path)
