"""The cache, on a real Redis that the tests can look into."""

import signal
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import psutil
import pytest

from nephron import Client, DeadlineError
from tests.support import SAMPLED, WOMAN, Running, eventually, set_champion, toy, wait_for_champion

MODEL = "ckd-epi-2021-cr"


@pytest.fixture(scope="module")
def cached(home, remote, redis_server):
    estimators = {
        f"estimators__{plugin}": remote.printed(f"{plugin} on") for plugin in ("equations", "toy")
    }
    with Running(
        home, "serve", "gateway", "--port", 0, redis_url=redis_server.url, **estimators
    ) as running:
        yield running


@pytest.fixture
def client(cached, redis_server):
    if redis_server.process.poll() is not None:  # a test has killed it
        redis_server.start()
    eventually(lambda: cached.client.score(MODEL, **WOMAN).cached)
    redis_server.client.flushall()
    return cached.client


def entries(redis_server):
    """Every key but the one with which a gateway tries Redis again after a time-out."""
    return set(redis_server.client.keys()) - {b"nephron:1:probe"}


def hits(redis_server):
    return redis_server.client.info("stats")["keyspace_hits"]


def test_a_repeated_request_is_served_from_redis(client, redis_server):
    before = hits(redis_server)
    first, second = client.score(MODEL, **WOMAN), client.score(MODEL, **WOMAN)
    assert (first.cached, second.cached, hits(redis_server) - before) == (False, True, 1)
    assert (second.outputs, second.model, second.evidence) == (
        first.outputs,
        first.model,
        "published",
    )
    respelt = client.score(
        f"{MODEL}@1", age="60", sex="female", creatinine={"number": 106, "unit": "µmol/l"}
    )
    assert respelt.cached


def test_another_input_or_model_is_a_miss(client):
    client.score(MODEL, **WOMAN)
    assert not client.score(MODEL, **WOMAN | {"creatinine": "106.0000001 umol/L"}).cached
    assert not client.score(MODEL, **WOMAN | {"sex": "M"}).cached
    assert not client.score("ckd-epi-2009-cr", **WOMAN).cached


def test_a_changed_option_is_a_miss(client):
    def level(offset):
        result = client.score("toy", **SAMPLED, options={"offset": offset})
        return result["level"], result.cached

    assert [level(f"{n} mg/dL") for n in (1, 1, 2)] == [(11, False), (11, True), (12, False)]
    client.score(MODEL, **WOMAN, bsa="1.73 m2")
    absolute = client.score(MODEL, **WOMAN, bsa="1.73 m2", options={"absolute": True})
    assert (absolute.cached, absolute["egfr_absolute"]) == (False, pytest.approx(51.87, abs=0.005))


def test_a_moved_alias_is_a_miss(client, cached, registry):
    def answer():
        result = client.score("recached", **SAMPLED)
        return result.model, result["level"], result.cached

    def promote(scale):
        wait_for_champion(cached, "recached", set_champion(registry, "recached", toy(scale)))

    promote(1)
    assert [answer(), answer()] == [("recached@1", 5, False), ("recached@1", 5, True)]
    promote(3)
    assert [answer(), answer()] == [("recached@2", 15, False), ("recached@2", 15, True)]


def test_a_batch_is_cached_whole_and_keeps_its_own_refusals(client, redis_server):
    def statuses(sexes, **options):
        before = hits(redis_server)
        frame = pl.DataFrame({"sex": sexes})
        scored = client.score_table(
            MODEL, frame, age=50, creatinine="1.2 mg/dL", bsa="2 m2", options=options
        )
        return scored[:, 2].to_list(), hits(redis_server) - before

    assert statuses(["F", "U", "M"]) == ([55, None, 74], 0)
    assert statuses(["F", "M", None]) == ([55, 74, None], 1)
    assert statuses(["M", "F", None]) == ([74, 55, None], 0)
    assert statuses(["U"]) == statuses(["U"]) == ([None], 0)
    assert statuses(["M", "F", None], absolute=True) == ([74, 55, None], 0)


def test_redis_holds_nothing_readable_and_nothing_for_ever(client, redis_server):
    client.score(MODEL, **WOMAN)
    (key,) = entries(redis_server)
    assert 0 < redis_server.client.ttl(key) <= 3600
    assert not any(
        word in key + redis_server.client.get(key) for word in (b"egfr", b"ckd", b"mL/min")
    )


def test_an_entry_that_was_swapped_or_damaged_is_a_miss(client, redis_server):
    client.score(MODEL, **WOMAN)
    (hers,) = entries(redis_server)
    client.score(MODEL, **WOMAN | {"sex": "M"})
    (his,) = entries(redis_server) - {hers}
    for forged in (redis_server.client.get(his), b"", b"x" * 100):
        redis_server.client.set(hers, forged)
        result = client.score(MODEL, **WOMAN)
        assert (result.cached, result["egfr_reported"]) == (False, 52)


def test_a_local_model_is_cached_only_if_it_is_slow(local):
    for model, expected in (("toy", False), ("slow-toy", True)):
        local.client.score(model, **SAMPLED)
        assert local.client.score(model, **SAMPLED).cached == expected


def test_hits_and_refusals_do_not_wait_for_a_frozen_estimator(client, cached, remote):
    client.score(MODEL, **WOMAN)
    processes = psutil.Process(remote.process.pid).children()
    (estimator,) = [p for p in processes if p.cmdline()[-4:-2] == ["estimator", "equations"]]
    estimator.suspend()
    try:
        with Client(cached.address, timeout=2) as hurried, ThreadPoolExecutor(30) as callers:
            calls = [
                callers.submit(hurried.score, MODEL, **WOMAN | {"age": age})
                for age in [61, 60, 6] * 10
            ]
    finally:
        estimator.resume()
    assert all(isinstance(call.exception(), DeadlineError) for call in calls[::3])
    assert all(call.result().cached for call in calls[1::3])
    assert all(call.result().refusal for call in calls[2::3])
    # The late answer is stored too, and must not arrive during another test.
    eventually(lambda: client.score(MODEL, **WOMAN | {"age": 61}).cached)


def test_a_frozen_or_dead_redis_costs_no_answer(client, redis_server):
    redis_server.process.send_signal(signal.SIGSTOP)
    assert client.score(MODEL, **WOMAN)["egfr_reported"] == 52
    redis_server.process.send_signal(signal.SIGCONT)
    eventually(lambda: client.score(MODEL, **WOMAN).cached)
    redis_server.kill()
    assert client.score(MODEL, **WOMAN)["egfr_reported"] == 52
