"""Who can change the registry through the MLflow servers that Nephron starts."""

import httpx
import pytest

from nephron import InvalidRequestError, UnavailableError
from nephron_registry.storage.error_translation import RejectedError
from tests.support import Running, open_registry, set_champion, toy

pytestmark = pytest.mark.slow

API = "/ajax-api/2.0/mlflow"
ALIAS = {"name": "toy", "alias": "unwanted", "version": "1"}
CHANGES = [
    ("POST", f"{API}/registered-models/alias", ALIAS),
    ("DELETE", "/api/2.0/mlflow/registered-models/alias", ALIAS),
    ("DELETE", f"{API}/model-versions/delete", {"name": "none", "version": "1"}),
    ("PATCH", f"{API}/registered-models/update", {"name": "none", "description": "x"}),
    ("POST", f"{API}/runs/delete", {"run_id": "0" * 32}),
    ("PUT", "/api/2.0/mlflow-artifacts/artifacts/runs/search", {}),
    ("POST", "/api/2.0/mlflow-artifacts/mpu/create/api/2.0/mlflow/runs/search", {}),
    ("GET", "/ajax-api/3.0/mlflow/assistant/config", None),
]


def browser(server, **options):
    return httpx.Client(base_url=server.address.partition("/#")[0], trust_env=False, **options)


def statuses(web):
    return {web.request(method, path, json=body).status_code for method, path, body in CHANGES}


def owner(home):
    return "admin", (home / "tracking_password").read_text()


@pytest.fixture(scope="module")
def home(fill_home, tmp_path_factory):
    return fill_home(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def ui(home):
    with Running(home, "ui", "--port", 0, "--no-browser") as running:
        yield running


def test_the_ui_shows_the_registry(ui):
    with httpx.Client(base_url=ui.printed("MLflow on"), trust_env=False) as web:
        found = web.get("/api/2.0/mlflow/registered-models/get?name=ann-gfr").json()
        assert "Held out: P30" in found["registered_model"]["latest_versions"][0]["description"]
        assert "MLflow" in web.get("/").text


def test_the_pages_only_read_even_for_the_owner(home, ui):
    with browser(ui) as web:
        assert statuses(web) == {403}
        web.auth = owner(home)
        assert statuses(web) == {403}
        assert "--writable" in web.post(CHANGES[0][1], json=ALIAS).json()["message"]
        web.headers["origin"] = str(web.base_url).rstrip("/")
        assert web.post(f"{API}/runs/search", json={"experiment_ids": ["1"]}).json()["runs"]
        assert web.post("/graphql", json={"query": "{ __typename }"}).json()["data"]
        for origin in ("http://localhost:8123", "https://example.org", "null"):
            found = web.get(f"{API}/registered-models/search", headers={"origin": origin})
            assert found.status_code == 403
        assert web.get(f"{API}/runs/get", headers={"host": "example.org"}).status_code == 403


def test_writable_pages_ask_for_the_owners_password_and_withdraw_a_run(own_home):
    home, registry = own_home, open_registry(own_home)
    with registry.store.run("withdrawals", "a mistake", {}) as run:
        deletion = {"url": f"{API}/runs/delete", "json": {"run_id": run.info.run_id}}
    with Running(home, "ui", "--writable", "--port", 0, "--no-browser") as ui, browser(ui) as web:
        assert str(home / "tracking_password") in ui.log
        assert web.post(**deletion).status_code == 401
        web.auth = owner(home)
        assert web.post(**deletion, headers={"origin": "http://127.0.0.1:8123"}).status_code == 403
        assert web.post(**deletion).status_code == 200
    assert [run.info.lifecycle_stage for run in registry.store.runs("withdrawals")] == ["deleted"]


@pytest.fixture(scope="module")
def server(home):
    with Running(home, "serve", "registry", "--port", 0) as running:
        yield running


def test_a_server_with_no_accounts_takes_changes_only_from_its_own_home(home, server, tmp_path):
    for auth in (None, ("admin", "a guess, é")):
        with browser(server, auth=auth) as web:
            assert statuses(web) == {403}
    assert set_champion(open_registry(home, tracking_uri=server.address), "by-owner", toy(1)) == "1"
    stranger = open_registry(tmp_path, tracking_uri=server.address)
    assert "by-owner@1" in [entry.label for entry in stranger.entries()]
    with pytest.raises(UnavailableError, match="the file tracking_password") as raised:
        stranger.register("by-owner", toy(2))
    assert raised.value.reason == "registry_denied"
    invited = open_registry(tmp_path, tracking_uri=server.address, tracking_password=owner(home)[1])
    assert invited.register("by-owner", toy(2)) == "2"


@pytest.mark.parametrize("by_server", [False, True])
def test_an_invalid_request_is_not_called_an_outage(home, server, by_server):
    registry = open_registry(home, tracking_uri=server.address if by_server else "")
    with pytest.raises(InvalidRequestError, match=r"takes no '\.'") as raised:
        registry.set_alias("toy", "spring-2.0", "1")
    assert (raised.value.reason, raised.value.field) == ("bad_name", "alias")
    requests = {
        "Invalid alias name": lambda client: client.set_registered_model_alias("toy", "a b", "1"),
        "already exists": lambda client: client.create_registered_model("toy"),
        "not found": lambda client: client.delete_model_version("toy", "999"),
    }
    for cause, request in requests.items():
        with pytest.raises(RejectedError, match=cause), registry.store.mlflow() as client:
            request(client)
