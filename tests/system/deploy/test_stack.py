"""What the compose file starts, used as a site would use it."""

import json
import re
import socket
import ssl
import subprocess
from collections import Counter
from contextlib import closing, suppress

import httpx
import psutil
import psycopg2
import pytest
import redis
import yaml

from nephron import Client, Version
from nephron.engine.golden import agrees
from nephron.errors import NephronError, NotFoundError
from nephron.protocol.wire import read_row
from nephron.rows import plain
from nephron.runtime.settings import Settings
from nephron_labfeed.config import load_config
from nephron_mlflow import server as mlflow_server
from nephron_serving import tls
from nephron_serving.ports import free_port
from tests.services.labfeed.support import Destination, Sender, message
from tests.support import BIN, ROOT, WOMAN, bundled, eventually, open_registry, score
from tests.system.deploy.stack import NAME, OTHER_PORTS, Stack

pytestmark = pytest.mark.slow

ALIAS = "/api/2.0/mlflow/registered-models/alias"
MOVE = {"name": "mdrd", "alias": "challenger", "version": "1"}
FILES = "/api/2.0/mlflow-artifacts/artifacts"
UNASKED = {"postgres", "labfeed", *OTHER_PORTS}
REGISTERED = "local-mdrd"  # by one of the tests
SEARCH = "/api/2.0/mlflow/model-versions/search"


@pytest.fixture(scope="module")
def stack():
    with Stack() as stack:
        stack.ca = stack.folder / "secrets" / "ca.crt"
        yield stack


@pytest.fixture(scope="module", autouse=True)
def prometheus(stack, tmp_path_factory):
    """Started first, as it takes five seconds to begin."""
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port('127.0.0.1')}"
    jobs = [
        {"job_name": name, "static_configs": [{"targets": [stack.address(port)]}]}
        for name, port in {"nephron": "metrics", "nephron-labfeed": "labfeed-metrics"}.items()
    ]
    config = {"global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"}}
    config |= {"rule_files": [str(ROOT / "deploy/alerts.yml")], "scrape_configs": jobs}
    (folder / "prometheus.yml").write_text(yaml.dump(config))
    command = [BIN / "prometheus", f"--web.listen-address={address}", "--log.level=error"]
    with (
        subprocess.Popen(command, cwd=folder) as process,
        httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False) as web,
    ):
        yield web
        process.kill()


@pytest.fixture(autouse=True)
def _every_service_running(stack):
    """Starts again what an earlier test stopped."""
    stack.start_all()


@pytest.fixture
def lab(stack):
    with Client(stack.address("gateway"), token=stack.token, tls_ca=stack.ca) as client:
        yield client


def call(stack, name, method, path, **options):
    trust = ssl.create_default_context(cafile=stack.ca)
    url = f"https://{stack.address(name)}{path}"
    return httpx.request(method, url, verify=trust, trust_env=False, **options)


def admin(stack):
    return "admin", stack.secret("tracking_password")


def test_every_bundled_model_answers_as_it_does_in_process(lab):
    models = [model for model in lab.models() if model.name != REGISTERED]
    assert Counter(m.name for m in models) == Counter(
        path.stem for path in ROOT.glob("plugins/*/versions/*.json")
    )
    for model in models:
        inputs = plain(read_row(model.example))
        result = lab.score(f"{model.name}@1", **inputs)
        assert agrees(score(model.name, **inputs), result.outputs)


def test_status_in_the_gateways_container_finds_every_part_well(stack):
    given = {"NEPHRON_TOKEN": stack.token, "NEPHRON_PORT": str(stack.ports["gateway"])}
    done = stack.run("gateway", "nephron", "status", env=given)
    assert done.returncode == 0, done.stdout
    assert all(stack.address(name) in done.stdout for name in stack.ports.keys() - UNASKED)


def test_redis_and_the_simulation_service_are_in_use(lab):
    assert eventually(lambda: lab.score("ckd-epi-2021-cr", **WOMAN).cached)
    assert len(lab.simulate("phosphate", patients=3, seed=1)) > 0


def test_a_lab_message_is_scored_under_the_listeners_own_name_in_the_audit_log(stack):
    trust = ssl.create_default_context(cafile=stack.ca)
    with (
        Destination(stack.ports["destination"]) as destination,
        Sender(stack.address("labfeed"), tls=trust) as sender,
    ):
        assert sender.send(message("M-1", "1.2")).code == "AA"
        assert destination.wait_for(1)[0].value == "74"
    found = stack.run("gateway", "nephron", "audit", "--request-id", "lab:M-1", check=True)
    assert json.loads(found.stdout)["client"] == "labfeed"
    assert all(
        json.loads(line) for line in stack.log("labfeed").splitlines() if "ready on" not in line
    )


def test_a_version_registered_from_another_machine_is_served(stack, lab, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_SERVER_CERT_PATH", str(stack.ca))  # so that it is undone
    monkeypatch.setenv("no_proxy", "*")
    registry = open_registry(
        tmp_path,
        tracking_uri=f"https://{stack.address('registry')}",
        tracking_password=stack.secret("tracking_password"),
        tls_ca=stack.ca,
    )
    parameters = bundled("mdrd").parameters | {"scale": 170}
    version = Version.create("equations", parameters, "imported", "a test")
    registry.register(REGISTERED, version)

    def answer():
        with suppress(NotFoundError):
            return lab.score(f"{REGISTERED}@1", **WOMAN)

    assert agrees(score(version, **WOMAN), eventually(answer).outputs)
    assert not list(tmp_path.rglob("version.json"))


@pytest.mark.parametrize("name", ["gateway", "simulation"])
def test_grpc_services_turn_away_a_stranger_and_simulation_a_client_too(stack, name):
    for token in (None, stack.token if name == "simulation" else stack.secret("service_secret")):
        with (
            Client(stack.address(name), token=token, tls_ca=stack.ca) as client,
            pytest.raises(NephronError) as refused,
        ):
            client.simulators()
        assert refused.value.status == "UNAUTHENTICATED"


def test_bentoml_answers_the_gateway_alone(stack):
    body = {"model": "mdrd", "inputs": WOMAN}
    for name in filter(lambda name: name.endswith("-estimator"), stack.services):
        for headers in ({}, {"authorization": f"Bearer {stack.token}"}):
            for path in ("/score", "/score_batch", "/binary", "/models"):
                assert (
                    call(stack, name, "POST", path, json=body, headers=headers).status_code == 401
                )
    headers = {"authorization": f"Bearer {stack.secret('service_secret')}"}
    assert call(
        stack, "equations-estimator", "POST", "/score", json=body, headers=headers
    ).is_success


def test_redis_and_postgresql_need_their_passwords(stack):
    for password in (None, stack.token):
        cache = redis.Redis("127.0.0.1", stack.ports["redis"], password=password, retry=None)
        with cache, pytest.raises(redis.AuthenticationError):
            cache.keys()
    place = f"host=127.0.0.1 port={stack.ports['postgres']} user=nephron"
    with pytest.raises(psycopg2.OperationalError, match="password authentication failed"):
        psycopg2.connect(place, password="nephron")
    with closing(psycopg2.connect(place, password=stack.secret("postgres_password"))) as database:
        (cursor := database.cursor()).execute("SELECT name FROM registered_models")
        assert ("mdrd",) in cursor.fetchall()


@pytest.mark.parametrize("account", [None, ("admin", "password1234"), ("admin", "")])
def test_mlflow_turns_away_a_stranger(stack, account):
    for method, path in [
        *[("GET", "/"), ("GET", SEARCH), ("POST", ALIAS), ("POST", "/graphql")],
        *[("GET", FILES), ("PUT", f"{FILES}/1/planted"), ("POST", "/api/2.0/mlflow/users/create")],
    ]:
        assert call(stack, "registry", method, path, json=MOVE, auth=account).status_code == 401


def test_a_plugins_service_can_read_the_registry_and_change_nothing(stack):
    account = mlflow_server.READER, stack.secret("service_secret")
    (version, *_) = call(stack, "registry", "GET", SEARCH, auth=account).json()["model_versions"]
    file = f"{FILES}/{version['source'].partition(':/')[2]}/artifacts/version.json"
    assert call(stack, "registry", "GET", file, auth=account).json()["digest"]
    for method, path in [("POST", ALIAS), ("PUT", file), ("DELETE", file)]:
        assert call(stack, "registry", method, path, json=MOVE, auth=account).status_code == 403
    for kind in ("registered-models", "experiments"):
        path = f"/api/2.0/mlflow/{kind}/create"
        assert (
            call(stack, "registry", "POST", path, json={"name": "new"}, auth=account).status_code
            == 403
        )


def test_a_browser_can_change_the_registry_only_from_its_own_pages(stack):
    for origin, status in [(f"https://{NAME}:5000", 200), ("https://elsewhere.example", 403)]:
        options = {"headers": {"host": f"{NAME}:5000", "origin": origin}, "auth": admin(stack)}
        assert call(stack, "registry", "POST", ALIAS, json=MOVE, **options).status_code == status


def test_each_certificate_has_the_name_that_callers_use_and_no_others_name(stack):
    def is_valid(name, called):
        trust = ssl.create_default_context(cafile=stack.ca)
        trust.set_alpn_protocols(["h2", "http/1.1"])
        with (
            suppress(ssl.SSLCertVerificationError),
            socket.create_connection(("127.0.0.1", stack.ports[name])) as connection,
            trust.wrap_socket(connection, server_hostname=called),
        ):
            return True

    for name in stack.services.keys() - {"postgres", "redis"}:
        assert is_valid(name, name)
        assert bool(is_valid(name, NAME)) == (name in ("gateway", "registry", "labfeed"))
        assert bool(is_valid(name, "registry")) == (name == "registry")
    headers = {"host": "registry:5000"}
    assert call(stack, "registry", "GET", SEARCH, headers=headers, auth=admin(stack)).is_success


def test_the_settings_would_be_allowed_beyond_loopback(stack, monkeypatch):
    guards = {"gateway": tls.gateway_certificate, "registry": mlflow_server.check_settings}
    for name in stack.services.keys() - {"postgres", "redis"}:
        with monkeypatch.context() as patch:
            for variable, value in stack.environment(name).items():
                patch.setenv(variable, value)
            settings = Settings.load(host="0.0.0.0")
        if name == "labfeed":
            assert load_config(settings).tls
            continue
        (guard := guards.get(name, tls.backend_certificate))(settings)
        with pytest.raises(NephronError, match="beyond loopback"):
            guard(settings.model_copy(update={"tls_cert": None}))


def test_no_secret_is_on_a_command_line_or_in_a_log_and_all_listen_on_loopback(stack):
    processes = [psutil.Process(process.pid) for process in stack.processes.values()]
    shown = json.dumps(stack.services) + "".join(map(stack.log, stack.services))
    listening = set()
    for process in processes:
        shown += " ".join(process.cmdline())
        with suppress(psutil.AccessDenied):  # PostgreSQL may run as another user
            listening |= {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
    secrets = [path.read_text() for path in (stack.folder / "secrets").glob("*_*")]
    assert len(secrets) == 9
    assert not [secret for secret in (*secrets, stack.token) if secret.strip() in shown]
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}


def test_containers_can_read_their_secrets_and_other_users_of_the_machine_cannot(stack):
    folder = stack.folder / "secrets"
    modes = {path.name: path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())}
    assert modes.pop("secrets") == modes.pop("authority") == 0o700
    assert set(modes.values()) == {0o644}
    assert "ca.key" not in modes


def test_a_new_password_replaces_the_old_one_at_a_restart(stack):
    def versions(account):
        return call(stack, "registry", "GET", SEARCH, auth=account)

    before = versions(admin(stack)).json()
    stack.stop("registry")
    (mounted := stack.folder / "registry/secrets/tracking_password").write_text(
        new := "a new password"
    )
    try:
        stack.start_all()
        assert versions(admin(stack)).status_code == 401
        assert versions(("admin", new)).json() == before
    finally:
        stack.stop("registry")
        mounted.write_text(stack.secret("tracking_password"))


def test_alerts_are_quiet_until_something_is_wrong(stack, lab, prometheus):
    def active():
        with suppress(httpx.ConnectError, ValueError):
            (group,) = prometheus.get("/rules").json()["data"]["groups"]
            if {rule["health"] for rule in group["rules"]} == {"ok"}:
                return {rule["name"] for rule in group["rules"] if rule["alerts"]}
        return None

    eventually(lambda: active() == set())
    assert lab.score("mdrd", **WOMAN | {"age": 5}).refusal
    stack.stop("equations-estimator")
    with Client(lab.address, token=stack.token, tls_ca=stack.ca) as client:

        def is_noticed():
            with pytest.raises(NephronError):
                client.score("mdrd", **WOMAN | {"age": 71})
            return active() == {"NephronCallsFailing"}

        eventually(is_noticed)
    scraped = prometheus.get("/label/__name__/values").json()["data"]
    used = set(re.findall(r"nephron_\w+", (ROOT / "deploy/alerts.yml").read_text()))
    declared = prometheus.get("/metadata").json()["data"]  # some have no sample while all is well
    assert used <= {*scraped, *declared}
    stack.stop("gateway")
    stack.stop("labfeed")
    eventually(
        lambda: {"NephronDown", "NephronReplicaDown", "NephronLabFeedDown"} <= (active() or set())
    )
