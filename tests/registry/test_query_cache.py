"""Readers skip MLflow while the SQLite registry is unchanged, and never see a stale version."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from nephron import UnavailableError, UnusableVersionError
from nephron_registry import Catalog
from nephron_registry import registry as registry_module
from nephron_registry.promotion.champions import promote, roll_back
from nephron_registry.storage import query_cache
from nephron_registry.storage.query_cache import QueryCache
from tests.support import environment, mlflow_of, open_registry, set_champion, toy


def with_two_champions(home):
    registry = open_registry(home)
    for scale in (1, 2):
        set_champion(registry, "m", toy(scale))
    return registry


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return with_two_champions(tmp_path_factory.mktemp("query-cache")).settings.home


@pytest.fixture
def nothing_bundled(monkeypatch):
    monkeypatch.setattr(registry_module, "bundled_versions", lambda: iter(()))


@pytest.fixture
def site(original, tmp_path, nothing_bundled):
    return open_registry(shutil.copytree(original, tmp_path / "home"))


def champion(site):
    """As a new command finds it."""
    return Catalog(open_registry(site.settings.home), "command").routes_to("m").resolve("m")


def test_a_second_score_loads_no_mlflow(home):
    command = [sys.executable, "-X", "importtime", "-m", "nephron_cli", "score", "mdrd"]
    command += ["age=60", "sex=F", "creatinine=1 mg/dL"]
    Catalog(open_registry(home), "command").routes_to("mdrd")  # as the first does
    done = subprocess.run(command, env=environment(home), capture_output=True, text=True)
    assert "mdrd@1" in done.stdout
    assert "nephron_registry" in done.stderr
    assert "mlflow" not in done.stderr


def test_a_rollback_loads_no_statistics():
    source = "import sys, nephron_registry.promotion.champions; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", source], text=True).split()
    assert not {"nephron.outcomes", "nephron.statistics", "scipy"} & set(loaded)


@pytest.mark.slow
def test_a_gateway_follows_commands_without_mlflow(tmp_path, nothing_bundled):
    site = with_two_champions(tmp_path)  # a copied home takes no new version
    reader = open_registry(site.settings.home)
    reader.store.mlflow = lambda: pytest.fail("it would load MLflow")
    catalog = Catalog(reader, "gateway", keeps_history=True)
    assert catalog.refresh().resolve("m").version == toy(2)
    with ThreadPoolExecutor() as threads, site.changing():
        site.register("m", toy(3))
        midway = threads.submit(catalog.refresh)
        model = Catalog(site, "command").routes_to("m@3").resolve("m@3")
        with pytest.raises(UnusableVersionError, match="--override no-outcome"):
            promote(site, model, "checked by hand", [])
        promote(site, model, "checked by hand", ["no-outcome"])
    assert midway.result().resolve("m@3").version == toy(3)
    assert catalog.refresh().resolve("m").version == toy(3)
    assert site.history("m")[-1].overrides[0].startswith("no-outcome")
    roll_back(site, "m", "a test")
    assert catalog.refresh().resolve("m").version == toy(2)


@pytest.mark.slow
def test_a_move_in_mlflow_is_seen_at_once(site):
    assert champion(site).version == toy(2)
    mlflow_of(site).set_registered_model_alias("m", "champion", "1")
    assert champion(site).version == toy(1)


def test_a_reader_of_a_replaced_database_does_not_spoil_the_cache(site):
    database = site.settings.home / "mlflow.db"
    earlier = shutil.copy(database, database.with_name("earlier.db"))
    roll_back(site, "m", "a test")
    earlier.replace(database)
    site.entries()  # whose connections are to the old file
    assert champion(site).version == toy(2)


def test_an_answer_is_not_kept_if_the_database_changed_meanwhile(site):
    asking = QueryCache(database := site.settings.home / "mlflow.db")
    roll_back(site, "m", "a test")
    asking.keep("entries", [])
    assert QueryCache(database).answers["entries"]


def test_a_cache_that_is_damaged_or_another_releases_is_not_read(site, monkeypatch):
    path = site.settings.home / "mlflow.memo"
    path.write_text(path.read_text().replace('"number": "2"', '"number": "7"'))
    assert champion(site).label == "m@2"
    monkeypatch.setattr(query_cache, "_release", lambda: "another")
    assert not QueryCache(path.with_suffix(".db")).answers


@pytest.mark.parametrize("content", [b"", b"ruined" * 1000], ids=["emptied", "ruined"])
def test_the_cache_does_not_stand_in_for_the_database(site, content):
    (site.settings.home / "mlflow.db").write_bytes(content)
    with pytest.raises(UnavailableError, match="the registry failed"):
        champion(site)
