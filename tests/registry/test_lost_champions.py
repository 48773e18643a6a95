"""A champion that is deleted in MLflow, or retired."""

import subprocess
from dataclasses import replace

import httpx
import pytest

from nephron import Evidence, InvalidRequestError, NotFoundError
from nephron_registry import Catalog
from nephron_registry import registry as registry_module
from nephron_registry.promotion import champions
from nephron_serving.ports import free_port
from tests.support import (
    BIN,
    WOMAN,
    Running,
    environment,
    eventually,
    mlflow_of,
    open_registry,
    set_champion,
    toy,
)

pytestmark = pytest.mark.slow

DELETIONS = {
    "the alias was removed": lambda mlflow, m: mlflow.delete_registered_model_alias(m, "champion"),
    "@2 was deleted": lambda mlflow, m: mlflow.delete_model_version(m, "2"),
    "the model was deleted": lambda mlflow, m: mlflow.delete_registered_model(m),
    "or renamed": lambda mlflow, m: mlflow.rename_registered_model(m, f"Old {m}'s"),
}


@pytest.fixture(autouse=True)
def bundle(monkeypatch):
    shipped = []
    monkeypatch.setattr(registry_module, "bundled_versions", lambda: iter(shipped))
    return shipped


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    set_champion(registry := open_registry(tmp_path_factory.mktemp("site")), "other", toy(1))
    return registry


def two_champions(site, name):
    for scale in (1, 2):
        set_champion(site, name, toy(scale))
    (catalog := Catalog(site, name, keeps_history=True)).refresh()
    return catalog


@pytest.mark.parametrize(("cause", "name"), list(zip(DELETIONS, "abcd", strict=True)))
def test_a_lost_champion_is_loud_until_it_is_mended_as_told(site, cause, name, caplog):
    catalog = two_champions(site, name)
    DELETIONS[cause](mlflow_of(site), name)
    for routes in (catalog.refresh(), catalog.refresh(), Catalog(site, "restarted").refresh()):
        for reference in (name, f"{name}@champion"):
            with pytest.raises(NotFoundError, match=f"{name} has lost its champion: .*{cause}"):
                routes.resolve(reference)
        assert [(m.name, m.version) for m in routes.describe_all() if m.lost_champion] == [
            (name, "2")
        ]
        assert not any(m.lost_champion for m in routes.only("other".__eq__).describe_all())
    assert caplog.text.count(f"{name} has lost its champion") == 2  # once by each service
    assert site.history(name)[-1].version == ""

    site.register(name, toy(2))
    champions.roll_back(site, name, "a slip")
    assert (catalog.refresh().resolve(name).version, catalog.routes.losses) == (toy(2), {})


@pytest.mark.parametrize("name", ["live", "lost"])
def test_a_retired_model_raises_no_alarm_and_can_come_back(site, name):
    catalog = two_champions(site, name)
    if name == "lost":
        mlflow_of(site).delete_model_version(name, "2")
        assert name in catalog.refresh().losses
    champions.retire(site, name, "no longer used")
    assert not catalog.refresh().losses
    for reference in name, f"{name}@champion":
        with pytest.raises(NotFoundError, match="is retired, and has no champion"):
            catalog.routes.resolve(reference)
    with pytest.raises(InvalidRequestError, match="no champion to retire"):
        champions.retire(site, name, "again")
    assert site.history(name)[-1].action == "retired"
    assert champions.roll_back(site, name, "needed").version == {"live": "2", "lost": "1"}[name]


def test_a_deleted_model_gives_no_bundled_champion_and_no_number_twice(tmp_path, bundle):
    bundle.append(("m", shipped := replace(toy(1), evidence=Evidence.REFIT)))
    (registry := open_registry(tmp_path)).register_bundled()
    set_champion(registry, "m", toy(7))
    mlflow_of(registry).delete_registered_model("m")
    routes = Catalog(registry, "restarted").refresh()
    assert [(e.label, e.digest, e.aliases) for e in routes.entries] == [("m@3", shipped.digest, [])]
    for reference in ("m", "m@2"):
        with pytest.raises(NotFoundError, match="m@2 was deleted in MLflow"):
            routes.resolve(reference)


def test_callers_commands_and_prometheus_are_told(own_home):
    def nephron(*arguments):
        env = environment(own_home)
        return subprocess.run(
            [BIN / "nephron", *arguments], env=env, capture_output=True, text=True
        )

    def is_lost():
        page = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
        return 'nephron_champion_lost{model="mdrd"} 1' in page

    port = free_port("127.0.0.1")
    with Running(own_home, "up", "--port", 0, metrics_port=port, cache_seconds=0) as gateway:
        assert not is_lost()
        mlflow_of(open_registry(own_home)).delete_model_version("mdrd", "1")
        eventually(is_lost)
        with pytest.raises(NotFoundError, match="mdrd@1 was deleted in MLflow") as raised:
            gateway.client.score("mdrd", **WOMAN)
        assert raised.value.reason == "no_champion"
        assert "mdrd has lost its champion" in gateway.log
        assert "has lost its champion" in nephron("models", "--server", gateway.address).stdout
        status = nephron("status")
        assert (status.returncode, "nephron retire mdrd" in status.stdout) == (1, True)

        assert nephron("retire", "mdrd", "--reason", "replaced by CKD-EPI").returncode == 0
        eventually(lambda: not is_lost())
        assert nephron("status").returncode == 0
