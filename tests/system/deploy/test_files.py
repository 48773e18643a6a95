"""The compose file and the manifests, as their own programs read them."""

import json
import re
import shutil
import subprocess
from importlib.metadata import entry_points, version
from pathlib import Path

import pytest
import yaml

from nephron.errors import InvalidRequestError
from nephron.runtime.settings import Settings
from nephron_mlflow.server import check_settings, refuse_local_files
from tests.support import BIN, ROOT
from tests.system.deploy.stack import compose_config

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def compose():
    return compose_config()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """With the optional listener."""
    folder = shutil.copytree(ROOT / "deploy/kubernetes", tmp_path_factory.mktemp("cluster") / "all")
    listing = folder / "kustomization.yaml"
    listing.write_text(listing.read_text().replace("# components:", "components:"))
    return build(folder)


def build(folder):
    return list(yaml.safe_load_all(subprocess.check_output([BIN / "kustomize", "build", folder])))


def of_kind(cluster, *kinds):
    return {item["metadata"]["name"]: item for item in cluster if item["kind"] in kinds}


def pods(cluster):
    workloads = of_kind(cluster, "Deployment", "StatefulSet")
    return {name: item["spec"]["template"] for name, item in workloads.items()}


def test_every_plugin_has_a_service_that_the_gateway_knows(compose):
    services = compose["services"]
    urls = json.loads(services["gateway"]["environment"]["NEPHRON_ESTIMATORS"])
    assert urls.keys() == entry_points(group="nephron.plugins").names - {"toy"}
    for plugin, url in urls.items():
        assert url == f"https://{plugin}-estimator:3000"
        assert services[f"{plugin}-estimator"]["command"][3:] == [plugin, "--port", "3000"]
    assert services["gateway"]["image"] == f"nephron:{version('nephron')}"


def test_the_listener_runs_only_when_asked_for(compose):
    others = compose["services"].keys() - {"labfeed"}
    assert compose_config(profile="none")["services"].keys() == others
    assert pods(build(ROOT / "deploy/kubernetes")).keys() == others


def test_containers_are_confined_and_only_three_can_be_reached(compose):
    for name, service in compose["services"].items():
        assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", service["user"])
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])
        has_way_out = not all(compose["networks"][n].get("internal") for n in service["networks"])
        assert has_way_out == ("ports" in service) == (name in ("gateway", "registry", "labfeed"))
        held = {secret["source"] for secret in service["secrets"]}
        assert ("tracking_password" in held) == (name in ("gateway", "registry"))
        assert ("service_secret" in held) == (name not in ("labfeed", "postgres", "redis"))
        assert ("postgres_password" in held) == (name in ("registry", "postgres"))
        assert ("audit_secret" in held) == (name == "gateway")


def test_pods_have_the_commands_settings_and_secrets_of_the_containers(compose, cluster):
    (shared,) = of_kind(cluster, "ConfigMap").values()
    assert pods(cluster).keys() == compose["services"].keys()
    for name, pod in pods(cluster).items():
        service, (container,) = compose["services"][name], pod["spec"]["containers"]
        (secrets,) = [v["secret"] for v in pod["spec"]["volumes"] if v["name"] == "secrets"]
        assert {(item["key"], item["path"]) for item in secrets["items"]} == {
            (secret["source"], Path(secret["target"]).name) for secret in service["secrets"]
        }
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert container["image"].endswith(service["image"])
        assert "readinessProbe" in container
        if name in ("postgres", "redis"):
            continue
        plugin = pod["metadata"]["labels"].get("plugin", "")
        command = [part.replace("$(PLUGIN)", plugin) for part in container["args"]]
        assert command == service["command"][:-2]
        env = shared["data"] | {item["name"]: item.get("value") for item in container["env"]}
        placed = {"HEALTH_URL", "NEPHRON_HOME", "NEPHRON_CLIENTS_FILE"}
        assert {
            key for key, value in service["environment"].items() if env.get(key) != value
        } <= placed


def test_each_kubernetes_service_selects_its_own_pods_and_port(compose, cluster):
    for name, service in of_kind(cluster, "Service").items():
        selector, port = service["spec"]["selector"].items(), service["spec"]["ports"][0]["port"]
        chosen = {
            n: p for n, p in pods(cluster).items() if selector <= p["metadata"]["labels"].items()
        }
        assert list(chosen) == [name]
        assert str(port) in " ".join(compose["services"][name]["command"])


def test_every_alert_is_in_the_manual():
    alerts = re.findall(r"alert: (\w+)", (ROOT / "deploy/alerts.yml").read_text())
    assert alerts == re.findall(r"\| `(Nephron\w+)`", (ROOT / "docs/operating.md").read_text())


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"host": "0.0.0.0", "tracking_password": "p" * 12}, "needs tls_cert"),
        ({"host": "0.0.0.0", "tls_cert": "a", "tls_key": "b"}, "and tracking_password"),
        ({"tracking_password": "short"}, "12 or more"),
        ({"tracking_password": "p" * 12, "tracking_user": "service"}, "only reads"),
        ({"tracking_uri": "http://127.0.0.1:1"}, "names a database"),
    ],
)
def test_the_registry_refuses_unsafe_settings(settings, advice):
    with pytest.raises(InvalidRequestError, match=advice):
        check_settings(Settings(**settings))


def test_a_registry_that_began_on_one_machine_is_not_served_to_others(registry):
    with pytest.raises(InvalidRequestError, match="nephron backup"):
        refuse_local_files(registry.store)


def test_only_dns_leaves_the_namespace_and_it_may_go_to_a_cache_on_the_node(cluster):
    inside, outside = of_kind(cluster, "NetworkPolicy")["closed"]["spec"]["egress"]
    assert inside == {"to": [{"podSelector": {}}]}
    assert outside == {"ports": [{"port": 53, "protocol": kind} for kind in ("UDP", "TCP")]}
