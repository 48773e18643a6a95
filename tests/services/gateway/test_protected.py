"""A protected site: two gateways with one audit folder, a BentoML service, simulation, Redis."""

import json
import queue
import resource
import secrets
import signal
import ssl
import struct
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import SimpleNamespace

import grpc
import httpx
import pandas as pd
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2
from prometheus_client.parser import text_string_to_metric_families
from toy_plugin import CRASHING_WEIGHT, SLEEPING_WEIGHT

from nephron import Client, NephronError, UnavailableError
from nephron.errors import BusyError, PermissionDeniedError, UnauthenticatedError
from nephron.protocol import wire
from nephron.protocol.tls import channel_credentials
from nephron.rows import row_of
from nephron.runtime.secrets import write_secrets
from nephron.runtime.settings import Settings
from nephron.v1 import gateway_pb2 as pb
from nephron.v1 import simulation_pb2
from nephron.v1.gateway_pb2_grpc import GatewayServiceStub
from nephron.v1.simulation_pb2_grpc import SimulationServiceStub
from nephron_gateway.admission.audit import Hashes
from nephron_gateway.admission.audit_search import records, search
from nephron_gateway.admission.clients import REREAD_SECONDS, add_client, revoke_client
from nephron_serving.ports import free_port
from tests.support import (
    MAN_WITH_CKD,
    SAMPLED,
    WOMAN,
    Running,
    eventually,
    open_registry,
    set_champion,
    toy,
)

HOST, MODEL, MAX_CALLS = "127.0.0.1", "ckd-epi-2021-cr", 8
RPCS = {
    f"/{service.full_name}/{method.name}": method
    for file in (pb, simulation_pb2, reflection_pb2)
    for service in file.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


@pytest.fixture(scope="module")
def site(fill_home, redis_server, tmp_path_factory):
    registry = open_registry(home := fill_home(tmp_path_factory.mktemp("protected")))
    write_secrets(keys := tmp_path_factory.mktemp("keys"))
    (keys / "redis_password").unlink()
    (keys / "site_secret").unlink()
    site = SimpleNamespace(
        home=home, keys=keys, clients=keys / "clients.toml", audit=keys / "audit"
    )
    site.token = add_client(site.clients, "all", models=["*"], simulate=True)
    add_client(site.clients, "by-name", models=[MODEL], certificate="trial-client")
    site.settings = Settings(audit_dir=site.audit, audit_secret=(keys / "audit_secret").read_text())
    set_champion(registry, "shadowed-toy", toy(3))
    registry.set_alias("shadowed-toy", "challenger", registry.register("shadowed-toy", toy(4)))

    site.metrics, estimator, simulation = (free_port(HOST) for _ in range(3))
    shared = {"secrets_dir": keys, "log_level": "DEBUG", "log_format": "json", "poll_seconds": 1}
    shared |= {"tls_cert": keys / "server.crt", "tls_key": keys / "server.key"}
    front = shared | {"tls_ca": keys / "ca.crt", "clients_file": site.clients, "port": 0}
    front |= {"audit_dir": site.audit}
    behind = {"estimators__toy": f"https://{HOST}:{estimator}", "redis_url": redis_server.url}
    behind |= {"simulation": f"{HOST}:{simulation}", "metrics_port": site.metrics}
    serve = partial(Running, home, "serve")
    site.starters = {
        "estimator": partial(serve, "estimator", "toy", "--port", estimator, **shared),
        "simulation": partial(serve, "simulation", "--port", simulation, **shared),
        "gateway": partial(
            serve, "gateway", max_calls=MAX_CALLS, drain_seconds=20, **front, **behind
        ),
        "mutual": partial(serve, "gateway", client_ca=keys / "ca.crt", **front),
    }
    with ExitStack() as site.stack:
        start(site, site.starters)
        yield site


@pytest.fixture(autouse=True)
def _every_service_running(site):
    """Starts again a gateway that an earlier test ended."""
    start(site, [name for name in site.starters if getattr(site, name).process.poll() is not None])


def start(site, names):
    starting = {name: site.starters[name]() for name in names}
    for running in starting.values():
        site.stack.callback(running.process.kill)
    vars(site).update({name: site.stack.enter_context(r) for name, r in starting.items()})
    if "gateway" in names:
        site.channel = site.stack.enter_context(channel(site, site.gateway))
        site.stub, site.auth = GatewayServiceStub(site.channel), bearer(site.token)
        site.client = site.stack.enter_context(connect(site, site.token))


def channel(site, service, *certificate):
    credentials = channel_credentials(site.keys / "ca.crt", *certificate)
    return grpc.secure_channel(service.address, credentials)


def connect(site, token):
    return Client(site.gateway.address, token=token, tls_ca=site.keys / "ca.crt")


def bearer(token):
    return [("authorization", f"Bearer {token}")]


def grant(site, **entry):
    token = add_client(site.clients, name := secrets.token_hex(4), **entry)
    time.sleep(REREAD_SECONDS)
    return name, token


def revoke(site, name):
    revoke_client(site.clients, name)
    time.sleep(REREAD_SECONDS)


def request(model=MODEL, request_id="", **inputs):
    message = pb.ScoreRequest(model=model, request_id=request_id)
    wire.write_row(row_of(inputs or WOMAN), message.inputs)
    return message


def failure(call):
    with pytest.raises(grpc.RpcError) as raised:
        call()
    return raised.value


def status_of(channel, path, metadata):
    """Every RPC is a stream both ways on the wire."""
    return failure(lambda: list(channel.stream_stream(path)(iter([b""]), 30, metadata))).code().name


def probe(site, path):
    return httpx.get(f"http://{HOST}:{site.metrics}{path}", trust_env=False, verify=False)


def metric(site, name, **labels):
    families = text_string_to_metric_families(probe(site, "/metrics").text)
    samples = [s for family in families for s in family.samples if s.name == f"nephron_{name}"]
    return sum(s.value for s in samples if labels.items() <= s.labels.items())


@contextmanager
def open_stream(site, path, token):
    """Gives a function that sends one message and returns the next answer."""
    outbox = queue.Queue()
    answers = site.channel.stream_stream(path)(iter(outbox.get, None), 30, bearer(token))
    try:
        yield lambda message: outbox.put(message.SerializeToString()) or next(answers)
    finally:
        outbox.put(None)


def test_no_rpc_answers_a_missing_wrong_or_revoked_token(site):
    earlier = len(list(search(site.settings)))
    name, token = grant(site, models=["*"], simulate=True)
    assert site.stub.Score(request(), metadata=bearer(token)).outputs
    revoke(site, name)
    stored = site.clients.read_text().split('"')[1]
    service_secret = (site.keys / "service_secret").read_text()
    wrong = [None, *map(bearer, ["", site.token[:-1], token, stored, service_secret])]
    assert len(RPCS) == 10
    statuses = {status_of(site.channel, path, metadata) for path in RPCS for metadata in wrong}
    assert statuses == {"UNAUTHENTICATED"}
    assert status_of(site.gateway.channel, next(iter(RPCS)), site.auth) == "UNAVAILABLE"  # no TLS
    health = health_pb2_grpc.HealthStub(site.channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING

    failed = [r for r in [*search(site.settings)][earlier:] if r["status"] == "UNAUTHENTICATED"]
    assert all(record["peer"].startswith(f"ipv4:{HOST}:") for record in failed)
    assert {r["reason"] for r in failed if r["client"] == name} == {"revoked_credential"}
    assert {r["reason"] for r in failed if not r["client"]} == {
        "missing_credential",
        "bad_credential",
    }


def test_a_model_out_of_scope_cannot_be_reached_by_any_name(site):
    name, token = grant(site, models=["ckd-epi-*"])
    digest, auth = site.client.describe("kfre-4").digest, bearer(token)
    for model in ("kfre-4", "kfre-4@champion", "kfre-4@1", f"kfre-4@{digest}", "kfre-4@9", "kfre"):
        one = request(model, **MAN_WITH_CKD)
        for method, message in (
            (site.stub.Score, one),
            (site.stub.ScoreBatch, pb.ScoreBatchRequest(model=model)),
            (site.stub.GetModel, pb.GetModelRequest(model=model)),
        ):
            code = failure(lambda: method(message, metadata=auth)).code()  # noqa: B023
            assert code.name == "PERMISSION_DENIED"
        (answer,) = site.stub.ScoreStream(iter([pb.ScoreStreamRequest(request=one)]), metadata=auth)
        assert answer.error.status == "PERMISSION_DENIED"
    for path in (path for path in RPCS if "Simulat" in path):
        assert status_of(site.channel, path, auth) == "PERMISSION_DENIED"
    with connect(site, token) as client:
        assert {model.name[:8] for model in client.models()} == {"ckd-epi-"}
        assert (client.shadows(), bool(site.client.shadows())) == ([], True)
        with pytest.raises(NephronError, match="there is no"):
            client.describe(f"{MODEL}@{digest}")
        assert round(client.score(MODEL, **WOMAN)["egfr"], 2) == 51.87
    denied = list(search(site.settings, client=name, model="kfre-4", status="PERMISSION_DENIED"))
    assert len(denied) == 16


def test_revoking_ends_streams_that_are_open(site):
    name, token = grant(site, models=[MODEL], simulate=True)
    patient = pb.ScoreStreamRequest(request=request())
    question = reflection_pb2.ServerReflectionRequest(list_services="")
    endless = simulation_pb2.SimulateRequest(simulator="washout", patients=10**8, seed=1)
    with (
        open_stream(site, "/nephron.v1.GatewayService/ScoreStream", token) as score,
        open_stream(site, "/nephron.v1.GatewayService/ScoreStream", token) as garble,
        open_stream(site, list(RPCS)[-1], token) as reflect,
        connect(site, token) as client,
    ):
        assert pb.ScoreStreamResponse.FromString(score(patient)).response.outputs
        assert b"GatewayService" in reflect(question)
        chunks = client.simulate_chunks(endless)
        assert next(chunks).size
        garbled = SimpleNamespace(SerializeToString=lambda: b"\xff")
        assert pb.ScoreStreamResponse.FromString(garble(garbled)).error.reason == "malformed"
        revoke(site, name)
        assert failure(lambda: garble(garbled)).code().name == "UNAUTHENTICATED"
        assert failure(lambda: score(patient)).code().name == "UNAUTHENTICATED"
        assert failure(lambda: reflect(question)).code().name == "UNAUTHENTICATED"
        with pytest.raises(UnauthenticatedError):
            sum(1 for _ in chunks)
    runs = [r for r in search(site.settings, client=name) if r["rpc"] == "Simulate"]
    assert [(r["model"], r["status"]) for r in runs] == [
        ("washout", "OK"),
        ("washout", "UNAUTHENTICATED"),
    ]


def test_a_broken_clients_file_admits_nobody_until_it_is_mended(site):
    good = site.clients.read_text()
    try:
        site.clients.write_text(good + "revokd = true\n")
        eventually(lambda: probe(site, "/readyz").status_code == 503)
        error = failure(lambda: site.stub.Score(request(), metadata=site.auth))
        assert wire.read_failure(error).reason == "clients_unreadable"
        assert probe(site, "/livez").status_code == 200
        assert "revokd" in site.gateway.log
    finally:
        site.clients.write_text(good)
    eventually(lambda: probe(site, "/readyz").status_code == 200)
    assert site.client.score(MODEL, **WOMAN).outputs


def test_a_rate_limit_is_one_clients_own_and_only_slows_a_table(site):
    with connect(site, grant(site, models=[MODEL], simulate=True, rate=2.0)[1]) as client:
        with pytest.raises(BusyError, match="2 calls a second"):
            [client.score(MODEL, **WOMAN) for _ in range(100)]
        assert site.client.score(MODEL, **WOMAN).outputs
        assert round(client.score_table(MODEL, pd.DataFrame([WOMAN])).iloc[0, 3], 2) == 51.87
        assert client.simulate("washout", 3, seed=1).height == 3


def test_opening_a_stream_leaves_its_first_message_an_allowance(site):
    token = grant(site, models=[MODEL], rate=0.01)[1]
    messages = [pb.ScoreStreamRequest(request=request())] * 2
    first, second = site.stub.ScoreStream(iter(messages), metadata=bearer(token))
    assert first.response.outputs["egfr_reported"].number == 52
    assert second.error.reason == "rate_limited"


def test_mutual_tls_knows_a_client_by_its_certificate(site, tmp_path):
    own = {"tls_cert": site.keys / "client.crt", "tls_key": site.keys / "client.key"}
    settings = Settings(server=site.mutual.address, tls_ca=site.keys / "ca.crt", **own)
    with Client.from_settings(settings) as client:
        assert client.score(MODEL, **WOMAN).outputs
        with pytest.raises(PermissionDeniedError, match="by-name"):
            client.describe("kfre-4")
    write_secrets(tmp_path)  # the same name, from another authority
    for certificate in ([], [tmp_path / "client.crt", tmp_path / "client.key"]):
        with channel(site, site.mutual, *certificate) as stranger:
            assert status_of(stranger, next(iter(RPCS)), site.auth) == "UNAVAILABLE"


def test_the_services_behind_answer_only_the_gateway(site):
    trusted = ssl.create_default_context(cafile=site.keys / "ca.crt")
    body = {"model": "toy", "inputs": SAMPLED}
    with httpx.Client(base_url=site.estimator.address, verify=trusted, trust_env=False) as api:
        for headers in (None, site.auth):
            for path in ("/score", "/score_batch", "/models", "/binary", "/docs.json", "/"):
                assert api.post(path, json=body, headers=headers).status_code == 401
        assert api.get("/readyz").status_code == 200
        secret = bearer((site.keys / "service_secret").read_text())
        assert api.post("/score", json=body, headers=secret).json()["outputs"]["level"] == 10
    with channel(site, site.simulation) as direct:
        paths = [path for path in RPCS if "GatewayService" not in path]
        statuses = {status_of(direct, path, m) for path in paths for m in (None, site.auth)}
    assert statuses == {"UNAUTHENTICATED"}


def test_a_call_is_audited_counted_and_named_in_the_next_hops_log(site):
    one = request("toy", "order 17", **SAMPLED | {"weight": "81 kg"})
    answers = [site.stub.Score(one, metadata=site.auth) for _ in range(2)]
    assert [answer.request_id for answer in answers] == ["order 17"] * 2
    first, second = search(site.settings, request_id="order 17")
    expected = {"format": 1, "client": "all", "rpc": "Score", "model": "toy", "version": "1"}
    expected |= {"digest": answers[0].digest, "status": "OK", "patients": 1, "refusals": {}}
    assert (expected.items() <= first.items(), first["cached"], second["cached"]) == (1, 0, 1)
    logged = [json.loads(line) for line in site.estimator.log.splitlines() if line[:1] == "{"]
    assert first["request_id"] in [entry.get("request_id") for entry in logged]

    inputs = {"age": {"numbers": [50, 17, 16]}, "sex": {"texts": {"values": ["F"] * 3}}}
    inputs["creatinine"] = {"numbers": [1, 1, 1], "unit": "mg/dL"}
    refused = partial(metric, site, "refusals_total", model=MODEL, reason="unsupported")
    before = refused()
    site.stub.ScoreBatch(pb.ScoreBatchRequest(model=MODEL, inputs=inputs), metadata=site.auth)
    (batch,) = search(site.settings, inputs=json.dumps({"inputs": inputs}).encode())
    assert (batch["patients"], batch["refusals"]) == (3, {"unsupported": 2})
    assert refused() - before == 2
    assert metric(site, "call_seconds_count", rpc="ScoreBatch", model=MODEL) >= 1
    assert metric(site, "cache_lookups_total", result="hit") >= 1
    assert metric(site, "model_info", model="toy", version="1", alias="champion") == 1
    assert 0 < metric(site, "registry_staleness_seconds") < 600
    assert metric(site, "certificate_expiry_timestamp_seconds") > time.time()


def test_a_marker_sent_in_requests_appears_in_nothing_that_is_written(site, redis_server):
    text, number = "MRN-90417733", 73.918273
    crashing = SAMPLED | {"weight": f"{CRASHING_WEIGHT} kg", "code": text}
    sent = [
        request("toy", text, **SAMPLED | {"weight": f"{number} kg", "code": text}),
        request("toy", f"{text}\n\x1b", **crashing),
        request(MODEL, text, **WOMAN | {"age": number}),
        request(MODEL, text, **WOMAN | {"sex": text, "creatinine": f"{number} {text}"}),
        request(MODEL, text, **WOMAN | {text: number}),
        request(text),
        request(f"toy@{text}"),
    ]
    stream = (pb.ScoreStreamRequest(request=one) for one in sent)
    answers = list(site.stub.ScoreStream(stream, metadata=site.auth))
    assert [bool(a.response.outputs) for a in answers] == [1, 0, 1, 0, 0, 0, 0]
    marked = {"authorization": f"Bearer {site.token}", "x-request-id": text}
    for metadata in (list(marked.items()), bearer(text)):
        for one in sent:
            site.stub.Score.future(one, metadata=metadata).exception()
            batch = pb.ScoreBatchRequest(model=one.model, request_id=text)
            batch.inputs["code"].texts.values.append(text)
            site.stub.ScoreBatch.future(batch, metadata=metadata).exception()
    with pytest.raises(NephronError):
        site.client.simulate(text, 1, seed=1)
    patient = {"modality": "HD", "start": "6 mg/dL", "rate": "0.25 /h", "residual": "1 mg/dL"}
    assert len(
        site.client.simulate("washout", pd.DataFrame([patient | {"weight": f"{number} kg"}]))
    )

    files = [
        path for folder in (site.home, site.keys) for path in folder.rglob("*") if path.is_file()
    ]
    written = {path: path.read_bytes() for path in files}
    written |= {key: key + redis_server.client.get(key) for key in redis_server.client.scan_iter()}
    written["metrics"] = probe(site, "/metrics").content
    assert len(written) > len(files) + 1
    assert "ValueError" in site.estimator.log
    markers = [text.encode(), str(number).encode(), struct.pack("<d", number), site.token.encode()]
    assert [place for place, content in written.items() if any(m in content for m in markers)] == []


def test_on_a_full_disk_no_call_is_answered_and_the_log_recovers(site):
    assert site.client.score(MODEL, **WOMAN).outputs
    process = psutil.Process(site.gateway.process.pid)
    (held,) = [file for file in process.open_files() if file.path.endswith(".jsonl")]
    unlimited = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (held.position + 40, unlimited[1]))  # part of a record
    try:
        error = failure(lambda: site.stub.Score(request(), metadata=site.auth))
        assert (error.code().name, wire.read_failure(error).reason) == (
            "UNAVAILABLE",
            "audit_failed",
        )
        assert {
            status_of(site.channel, p, site.auth) for p in RPCS if "List" in p or "Stream" in p
        } == {"UNAVAILABLE"}
        small = simulation_pb2.SimulateRequest(simulator="washout", patients=1, seed=1)
        chunks = SimulationServiceStub(site.channel).Simulate(small, metadata=site.auth)
        assert failure(lambda: next(chunks)).code().name == "UNAVAILABLE"
        assert (probe(site, "/readyz").status_code, metric(site, "ready")) == (503, 0)
        assert metric(site, "audit_failures_total") >= 5
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, unlimited)
    assert probe(site, "/readyz").status_code == 200
    site.stub.Score(request(request_id="after"), metadata=site.auth)
    assert [r["rpc"] for r in records(site.audit)][-2:] == ["AuditResumed", "Score"]


def test_a_full_model_sheds_its_own_calls_and_no_others(site):
    eventually(lambda: metric(site, "calls_in_progress") == 0)
    site.estimator.process.send_signal(signal.SIGSTOP)
    try:
        patients = (request("toy", **SAMPLED | {"weight": f"{90 + i} kg"}) for i in range(40))
        calls = [site.stub.Score.future(patient, metadata=site.auth) for patient in patients]
        eventually(lambda: sum(call.done() for call in calls) == 40 - MAX_CALLS)
        assert metric(site, "calls_in_progress") == MAX_CALLS
        assert site.client.score(MODEL, **WOMAN).outputs
    finally:
        site.estimator.process.send_signal(signal.SIGCONT)
    assert Counter(c.code().name for c in calls) == {"OK": 8, "RESOURCE_EXHAUSTED": 32}
    assert metric(site, "calls_in_progress") == 0


def test_a_frozen_simulation_service_fails_its_run(site):
    paused = {"pause": {"text": "0.2 s"}}
    run = simulation_pb2.SimulateRequest(
        simulator="washout", patients=10**8, seed=2, options=paused
    )
    chunks = site.client.simulate_chunks(run)
    assert next(chunks).size
    site.simulation.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(UnavailableError, match="does not answer"):
            sum(1 for _ in chunks)
    finally:
        site.simulation.process.send_signal(signal.SIGCONT)

    def is_back():
        with suppress(UnavailableError):
            return site.client.simulators()

    eventually(is_back)


def test_every_answer_has_its_record_across_sigkill(site):
    answered, enough = [], threading.Event()

    def call_until_it_dies(caller):
        for turn in range(100_000):
            call = stub.Score.future(request(request_id=f"{caller}-{turn}"), 30)
            if call.exception():
                return
            answered.append(call.result().request_id)
            if len(answered) >= 500:
                enough.set()

    certificate = site.keys / "client.crt", site.keys / "client.key"
    with channel(site, site.mutual, *certificate) as own, ThreadPoolExecutor(8) as callers:
        stub = GatewayServiceStub(own)
        callers.map(call_until_it_dies, range(8))
        enough.wait(60)
        site.mutual.process.kill()
        site.mutual.process.wait()
    recorded = {r["request_id"] for r in search(site.settings, client="by-name", status="OK")}
    assert len(answered) >= 500
    assert set(map(Hashes(site.settings).of_request_id, answered)) <= recorded


def test_sigterm_lets_calls_finish_while_the_gateway_is_live_but_not_ready(site):
    def call_until_turned_away(_):
        calls = (site.stub.Score.future(request(), 30, site.auth) for _ in range(100_000))
        return next(call.code().name for call in calls if call.exception())

    sleeper = request("toy", **SAMPLED | {"weight": f"{SLEEPING_WEIGHT} kg"})
    eventually(lambda: metric(site, "calls_in_progress") == 0)
    call = site.stub.Score.future(sleeper, metadata=site.auth)
    eventually(lambda: metric(site, "calls_in_progress") == 1)
    with ThreadPoolExecutor(4) as callers:
        endings = callers.map(call_until_turned_away, range(4))
        site.gateway.process.terminate()
        eventually(lambda: probe(site, "/readyz").status_code == 503)
        assert probe(site, "/livez").status_code == 200
        assert set(endings) == {"UNAVAILABLE"}
    assert call.result().outputs["level"].number == 10
    assert site.gateway.process.wait(60) == 0
