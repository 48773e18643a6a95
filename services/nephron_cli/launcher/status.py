"""`nephron status`: asks each part that the settings name, or that `nephron up` has started."""

import urllib.request
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.error import HTTPError
from urllib.parse import urlsplit

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from nephron import Client
from nephron.errors import DeadlineError, NephronError
from nephron.runtime.settings import Settings
from nephron.v1.model_pb2 import Model
from nephron_cli.launcher.processes import GRPC_PROBE, fault_at
from nephron_cli.launcher.running import running_places
from nephron_cli.output.display import console, grid, show_losses, show_upgrades
from nephron_registry import Registry
from nephron_registry.routing.lost_champions import missing_champions
from nephron_registry.routing.newer_versions import upgrades
from nephron_registry.storage.error_translation import without_credentials
from nephron_serving.tls import backend_access, redis_trust

_SECONDS = 3


def show_status(settings: Settings) -> bool:
    """Shows each `nephron up` on this home, or else the settings' gateway. True if all is well."""
    launchers = [] if settings.server else running_places(settings)
    healthy = [_show(settings, settings.model_copy(update=places)) for places in launchers or [{}]]
    return all(healthy)


def _show(settings: Settings, placed: Settings) -> bool:
    models: list[Model] = []
    with Client.from_settings(placed, timeout=_SECONDS) as client, ThreadPoolExecutor(32) as pool:
        gateway = ("gateway", client.address, partial(_ask_gateway, client, models))
        parts = [gateway, *_others(settings, placed)]
        faults = list(pool.map(lambda part: part[2](), parts))
    rows = [
        (name, without_credentials(place), fault or "ok")
        for (name, place, _), fault in zip(parts, faults, strict=True)
    ]
    console().print(grid(("part", "at", "health"), rows))
    is_well = _show_live(models) and not any(faults)
    lost = {model.name: model.lost_champion for model in models if model.lost_champion}
    if any((part, health) == ("registry", "ok") for part, _, health in rows):
        registry = Registry(settings)  # as the gateway may be down, or not have polled yet
        losses, _ = missing_champions(registry, registry.entries())
        lost |= {name: loss.message for name, loss in losses.items()}
        models = models or _superseded(registry)
    show_losses(lost.values())
    show_upgrades(models)
    return is_well and not lost


def _others(given: Settings, placed: Settings) -> Iterator[tuple[str, str, Callable[[], str]]]:
    """Each one's name, its place, and a check that gives its fault."""
    if given.server and not given.tracking_uri:
        return  # the rest is that gateway's own affair
    if placed.metrics_port and not given.server:  # it is not ready if it cannot audit
        host = placed.metrics_host
        own = placed.model_copy(update={"host": "localhost" if host in ("0.0.0.0", "::") else host})
        url = f"http://{own.address(placed.metrics_port)}"
        yield "readiness", url, partial(_get, placed, url, "readyz")
    yield "registry", given.tracking_uri or str(given.home), partial(_read_registry, given)
    if placed.tracking_uri != given.tracking_uri:
        yield "MLflow", placed.tracking_uri, partial(_get, placed, placed.tracking_uri, "health")
    if placed.redis_url:
        yield "Redis", placed.redis_url, partial(_ping_redis, placed)
    for plugin, urls in placed.replicas.items():
        for url in urls:
            yield f"plugin {plugin}", url, partial(_get, placed, url, "readyz")
    if placed.simulation:
        yield "simulation", placed.simulation, partial(_probe_grpc, placed.simulation)


def _ask_gateway(client: Client, models: list[Model]) -> str:
    if fault := _probe_grpc(client.address):
        return fault
    try:
        models += client.models()
    except DeadlineError:  # also what a plain call to a TLS port gives, as it is retried
        return "running, but it lists no models in time; if it speaks TLS, check tls_ca"
    except NephronError as error:
        return f"running, but {error}"
    return ""


def _read_registry(settings: Settings) -> str:
    try:
        if (registry := Registry(settings)).store.lacks_database:
            return "has no database"
        registry.entries()
    except NephronError as error:
        return str(error)
    return ""


def _superseded(registry: Registry) -> list[Model]:
    """The versions that have a newer bundled one, for when there is no gateway to say."""
    found = upgrades(registry, entries := registry.entries())
    return [
        Model(
            name=entry.name,
            version=entry.number,
            aliases=entry.aliases,
            newer_version=upgrade.version,
            newer_changes=upgrade.changes,
        )
        for entry in entries
        if (upgrade := found.get(entry.label))
    ]


def _ping_redis(settings: Settings) -> str:
    timeouts = {"socket_timeout": _SECONDS, "socket_connect_timeout": _SECONDS}
    options = timeouts | redis_trust(settings)
    try:
        with Redis.from_url(settings.redis_url, retry=Retry(NoBackoff(), 0), **options) as redis:
            redis.ping()
    except (RedisError, ValueError) as error:
        return f"down ({type(error).__name__}); answers are not cached"
    return ""


def _get(settings: Settings, url: str, page: str) -> str:
    secure = urllib.request.HTTPSHandler(context=backend_access(settings)[1])
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), secure)
    try:
        opener.open(f"{without_credentials(url).rstrip('/')}/{page}", None, _SECONDS).close()
    except HTTPError as error:
        return f"answers HTTP {error.code}"
    except TimeoutError:
        return "silent"
    except (OSError, ValueError) as error:
        return f"down ({getattr(error, 'reason', error)})"
    return ""


def _probe_grpc(address: str) -> str:
    place = urlsplit(f"//{address}")
    return fault_at(place.hostname or "", place.port or 443, GRPC_PROBE)


def _show_live(models: Sequence[Model]) -> bool:
    """Lists the versions that have an alias or a fault. True if none has a fault."""
    rows = [
        (f"{m.name}@{m.version}", ", ".join(m.aliases), m.evidence, fault or "ok")
        for m in models
        if (fault := m.problem or m.held_back) or m.aliases
    ]
    if rows:
        console().print()
        console().print(grid(("version", "aliases", "evidence", "health"), rows))
    return not any(model.problem or model.held_back for model in models)
