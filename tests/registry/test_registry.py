import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nephron import (
    Evidence,
    InvalidRequestError,
    NotFoundError,
    UnavailableError,
    UnusableVersionError,
    Version,
)
from nephron_equations.recipe import published
from nephron_registry import Catalog
from nephron_registry import registry as registry_module
from nephron_registry.history import Event
from nephron_serving.ports import free_port
from tests.support import ROOT, bundled, environment, mlflow_of, open_registry, set_champion, toy


def versions(registry, name):
    return {entry.number: entry.aliases for entry in registry.entries() if entry.name == name}


def refit(scale):
    return replace(toy(scale), evidence=Evidence.REFIT)


def routes(registry):
    catalog = Catalog(registry, "test")
    catalog.refresh()
    return catalog.routes


@pytest.fixture
def registry(own_home):
    return open_registry(own_home)


@pytest.fixture
def bundle(monkeypatch):
    """Stands for what an installed plugin ships, in a registry of the test's own."""
    shipped = []
    monkeypatch.setattr(registry_module, "bundled_versions", lambda: iter(shipped))
    return shipped


def test_bundled_versions_are_champions_in_mlflow(registry):
    registry.register_bundled()
    shipped = {f"{path.stem}@1" for path in ROOT.glob("plugins/*/versions/*.json")}
    assert shipped <= {entry.label for entry in registry.entries()}
    for model in published():
        alias = "research" if model == "vilar-2015" else "champion"
        version = mlflow_of(registry).get_model_version_by_alias(model, alias)
        assert version.tags["nephron.digest"] == bundled(model).digest
        assert version.tags["nephron.evidence"] == "published"
        assert versions(registry, model) == {"1": [alias]}


@pytest.mark.slow
def test_an_upgrade_adds_a_version_and_undoes_nothing_that_the_site_did(tmp_path, bundle):
    registry = open_registry(tmp_path)
    bundle += [
        ("kept", refit(1)),
        ("withdrawn", refit(1)),
        ("made-up", replace(toy(1), evidence=Evidence.SIMULATED)),
    ]
    registry.register_bundled()
    mlflow_of(registry).delete_registered_model_alias("withdrawn", "champion")
    bundle += [("kept", refit(2)), ("withdrawn", refit(2))]
    registry.register_bundled()
    assert versions(registry, "kept") == {"1": ["champion"], "2": []}
    assert versions(registry, "withdrawn") == {"1": [], "2": []}
    with pytest.raises(NotFoundError, match="no champion; call made-up@research, or validate"):
        routes(registry).resolve("made-up")


def test_registering_never_promotes_and_is_idempotent(registry):
    assert [registry.register("fresh", toy(scale)) for scale in (1, 2, 1)] == ["1", "2", "1"]
    assert versions(registry, "fresh") == {"1": [], "2": []}


def test_what_cannot_be_registered(registry):
    forged = Version.create("toy", {"scale": 1}, "published", "a test")
    with pytest.raises(InvalidRequestError, match="only a version that an installed plugin"):
        registry.register("rejected", forged)
    with pytest.raises(UnusableVersionError, match="golden case"):
        registry.register("rejected", replace(toy(1), parameters={"scale": 2}))
    with pytest.raises(InvalidRequestError, match="lower-case"):
        registry.register("x' OR name != 'y", toy(1))
    with pytest.raises(NotFoundError):
        registry.set_alias("toy", "research", "99")
    with pytest.raises(InvalidRequestError, match="set by promotion"):
        registry.set_alias("toy", "champion", "1")
    assert versions(registry, "rejected") == {}


def test_stock_mlflow_loads_a_version(registry):
    import mlflow.pyfunc

    model = mlflow.pyfunc.load_model(
        mlflow_of(registry).get_model_version("ckd-epi-2021-cr", "1").source
    )
    patients = pd.DataFrame(
        {"age": [60, 17], "sex": "F", "creatinine": 106, "creatinine_unit": "umol/L"}
    )
    scored = model.predict(patients)
    assert scored["egfr [mL/min/{1.73_m2}]"][0] == pytest.approx(51.87, abs=0.005)
    assert list(scored["status"]) == ["ok", "refused"]

    exported = {"dob": "1964-01-01", "Sample date": "2024-06-01", "Sex": "F"}
    exported |= {"Comparator": ["", "<"], "Creatinine (umol/L)": 106}
    for given in (pd.DataFrame(exported), exported, pd.DataFrame(exported).to_dict("records")):
        scored = model.predict(given)
        assert scored["egfr [mL/min/{1.73_m2}]"][0] == pytest.approx(51.87, abs=0.005)
        assert scored["reason"][1].startswith("censored")
    served = {name: np.array(value) for name, value in model.input_example.iloc[0].items()}
    assert [model.predict(given)["status"][0] for given in (served, [served])] == ["ok", "ok"]


@pytest.mark.slow
def test_an_alias_does_not_move_to_a_corrupt_version(tmp_path, bundle):
    registry = open_registry(tmp_path)
    set_champion(registry, "m", toy(1))
    catalog = Catalog(registry, "test")
    catalog.start()
    registry.register("m", toy(7))
    for path in tmp_path.glob("*/**/*.json"):
        path.write_text(path.read_text().replace('"scale": 7', '"scale": 8'))
    registry.set_champion("m", Event("promoted", "2", toy(7).digest, "a test"))

    restarted = Catalog(registry, "test")
    restarted.start()
    catalog.refresh()
    for served in (catalog.routes, restarted.routes):
        assert served.resolve("m").label == "m@1"
        with pytest.raises(UnusableVersionError, match="m@2 cannot be served"):
            served.resolve("m@2")
        assert [(m.aliases, bool(m.problem)) for m in served.describe_all()] == [
            (["champion"], False),
            ([], True),
        ]
    assert registry.register("m", toy(7)) == "2"  # which mends its file
    assert catalog.refresh().resolve("m").label == "m@2"


def test_an_alias_cannot_pose_as_a_version_number(registry):
    registry.register("numbered", toy(1))
    registry.register("numbered", toy(2))
    mlflow_of(registry).set_registered_model_alias("numbered", "1", "2")
    assert routes(registry).resolve("numbered@1").version == toy(1)


@pytest.mark.slow
def test_other_models_in_the_same_mlflow_are_left_alone(tmp_path, bundle):
    registry = open_registry(tmp_path)
    registry.register("ours", toy(1))
    mlflow_of(registry).create_registered_model("theirs")
    mlflow_of(registry).create_model_version("theirs", str(tmp_path))
    assert [entry.label for entry in registry.entries()] == ["ours@1"]


def test_a_registry_that_is_down_is_reported_without_its_password(tmp_path):
    uri = f"http://user:hunter2@127.0.0.1:{free_port('127.0.0.1')}"
    with pytest.raises(UnavailableError, match="the registry failed") as raised:
        open_registry(tmp_path, tracking_uri=uri).entries()
    assert "hunter2" not in str(raised.value)


@pytest.mark.slow
def test_two_first_starts_at_once_register_each_version_once(tmp_path):
    (work := tmp_path / "work").mkdir()
    code = (
        "from nephron_registry import Registry, registry; some = [*registry.bundled_versions()][:3]"
        "\nregistry.bundled_versions = lambda: some; Registry().register_bundled()"
    )
    command = [sys.executable, "-c", code]
    starts = [subprocess.Popen(command, env=environment(tmp_path), cwd=work) for _ in range(2)]
    assert [start.wait() for start in starts] == [0, 0]
    assert [e.number for e in open_registry(tmp_path).entries()] == ["1"] * 3
    assert not list(work.iterdir())
