import json
import subprocess
import sys
from dataclasses import replace

import pytest

from nephron import UnusableVersionError, Version
from nephron_equations import ckd_epi
from nephron_equations.recipe import published
from tests.support import bundled, environment, toy


def test_a_version_survives_a_round_trip(tmp_path):
    toy(2).write(tmp_path / "toy.json")
    assert Version.read(tmp_path / "toy.json") == toy(2)
    assert toy(2).digest == toy(2).digest != toy(3).digest


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda text: text.replace('"scale": 2', '"scale": 3'), "corrupt_version"),
        (lambda text: text.replace('"imported"', '"published"'), "corrupt_version"),
        (lambda text: text[:100], "corrupt_version"),
        (lambda text: "[]", "corrupt_version"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "unknown_format"),
    ],
)
def test_a_changed_file_is_not_read(tmp_path, damage, reason):
    toy(2).write(path := tmp_path / "toy.json")
    path.write_text(damage(path.read_text()))
    with pytest.raises(UnusableVersionError) as raised:
        Version.read(path)
    assert raised.value.reason == reason


def test_changed_plugin_code_fails_the_golden_cases(monkeypatch):
    original = ckd_epi.two_slopes
    monkeypatch.setattr(
        ckd_epi, "two_slopes", lambda r, below, above: original(r, below * 1.0001, above)
    )
    with pytest.raises(UnusableVersionError, match="golden case"):
        bundled("ckd-epi-2021-cr").load()


def coefficients(node, path=()):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from coefficients(node[key], (*path, key))
    elif not isinstance(node, str):
        yield path


@pytest.mark.parametrize("model", published())
def test_the_golden_cases_depend_on_every_coefficient(model):
    version = bundled(model)
    for *path, last in coefficients(version.parameters):
        node = parameters = json.loads(json.dumps(version.parameters))
        for key in path:
            node = node[key]
        node[last] *= 1.0001
        with pytest.raises(UnusableVersionError):
            replace(version, parameters=parameters).load()


def test_a_missing_plugin_is_named():
    with pytest.raises(UnusableVersionError, match="'absent' is not installed"):
        replace(toy(2), plugin="absent").load()


def run_python(code, tmp_path):
    env = environment(tmp_path)
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=env, cwd=tmp_path, capture_output=True, text=True, check=True
    )


def test_broken_and_duplicate_plugins_are_named_and_the_others_load(tmp_path):
    (info := tmp_path / "other-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: other\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[nephron.plugins]\nbroken = nowhere:x\ntoy = os:sep\n")
    done = run_python(
        "from nephron.contract.plugin import *; print(*installed_plugins())", tmp_path
    )
    loaded = set(done.stdout.split())
    assert {"ann-gfr", "equations", "phosphate", "progres-ckd"} <= loaded
    assert not {"broken", "toy"} & loaded
    assert "plugin broken is left out" in done.stderr
    assert "plugin toy is left out" in done.stderr


def test_importing_nephron_and_its_plugins_loads_nothing_heavy(tmp_path):
    code = "import sys, nephron.contract.plugin as p; p.installed_plugins(); print(*sys.modules)"
    heavy = {"mlflow", "bentoml", "sklearn", "pgmpy", "matplotlib", "pandas", "polars"}
    assert not heavy & set(run_python(code, tmp_path).stdout.split())
