"""Secrets, the clients file the audit log and shedding, with no service running."""

import asyncio
import codecs
import json
import logging
import time

import grpc
import pytest
from click.testing import CliRunner

from nephron import InvalidRequestError, UnusableVersionError
from nephron.errors import BusyError
from nephron.protocol.loopback import is_loopback
from nephron.runtime.logs import adopt_request_id, request_id
from nephron.runtime.secrets import SECRETS, write_secrets
from nephron.runtime.settings import Settings
from nephron.v1.gateway_pb2 import ScoreRequest
from nephron_cli.main import main
from nephron_estimator.server import serve as serve_estimator
from nephron_gateway.admission import audit
from nephron_gateway.admission.audit_search import records, search
from nephron_gateway.admission.calls import Call, Served
from nephron_gateway.admission.clients import add_client, hash_token, read_clients, revoke_client
from nephron_gateway.admission.limits import Backlog, ConcurrencyLimiter
from nephron_gateway.grpc.service import watch_backlog
from nephron_gateway.server import serve as serve_gateway
from nephron_serving import rpc, tls
from nephron_serving.ports import free_port
from nephron_simulation.server import serve as serve_simulation
from tests.support import eventually

KEY = "k" * 32
ENTRY = f"""# Zürich
[clients.lab]  # the LIS
token_sha256 = "{hash_token("t")}"
models = [
    "kfre-*",
]
revoked = false
[clients.lab-2]
certificate = "ward"
revoked = false"""


@pytest.fixture(autouse=True)
def _logging_as_it_was(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", logging.root.handlers[:])
    factory = logging.getLogRecordFactory()
    yield
    logging.setLogRecordFactory(factory)


def run(*arguments, **settings):
    env = {f"NEPHRON_{name.upper()}": str(value) for name, value in settings.items()}
    return CliRunner().invoke(main, list(map(str, arguments)), env=env)


def test_secrets_are_private_distinct_and_never_replaced(tmp_path):
    assert run("secrets", tmp_path, "--host", "kidney.example").exit_code == 0
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(set(before.values())) == len(SECRETS) + 6
    assert {path.stat().st_mode & 0o777 for path in before} == {0o600}
    other = run("secrets", tmp_path, "--host", "other.example")
    assert (other.exit_code, "not valid for other.example" in other.output) == (2, True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("serve", "given", "advice"),
    [
        (lambda s: serve_gateway(s, print), [], "set tls_cert and tls_key, and clients_file"),
        (lambda s: serve_gateway(s, print), ["clients_file"], "set tls_cert and tls_key\\."),
        (lambda s: serve_gateway(s, print), ["tls_cert", "tls_key"], "set clients_file"),
        (lambda s: serve_estimator(s, "equations", 0, print), [], "tls_key, and service_secret"),
        (lambda s: serve_simulation(s, 0, print), ["tls_cert", "tls_key"], "set service_secret"),
    ],
)
def test_no_service_binds_beyond_loopback_unprotected(serve, given, advice, tmp_path):
    with pytest.raises(InvalidRequestError, match=advice):
        serve(Settings(host="0.0.0.0", port=0, **dict.fromkeys(given, tmp_path / "file")))


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"clients_file": "x", "simulation": "127.0.0.1:0"}, "set service_secret"),
        ({"estimators": {"equations": "http://estimator.invalid"}}, "must be https"),
        ({"client_ca": "x"}, "needs tls_cert"),
        ({"clients_file": "absent.toml"}, "does not exist"),
        ({"audit_dir": "/dev/full/audit"}, "audit log cannot be written"),
    ],
)
def test_a_gateway_with_a_hole_does_not_start(settings, advice):
    with pytest.raises(InvalidRequestError, match=advice):
        serve_gateway(Settings(port=0, **settings), print)


def test_secrets_that_a_home_already_uses_are_kept(tmp_path):
    (tmp_path / "site_secret").write_text("in use")
    write_secrets(tmp_path / "new", home=tmp_path)
    assert (tmp_path / "new" / "site_secret").read_text() == "in use"


def test_the_audit_log_is_not_searched_by_alias(tmp_path):
    with pytest.raises(InvalidRequestError, match="aliases move"):
        list(search(Settings(home=tmp_path), model="kfre-4@champion"))


def test_a_key_that_is_not_the_certificates_is_named(tmp_path):
    write_secrets(tmp_path)
    mixed = Settings(tls_cert=tmp_path / "server.crt", tls_key=tmp_path / "client.key")
    with pytest.raises(InvalidRequestError, match=r"client\.key must be"):
        tls.gateway_certificate(mixed)


def test_only_loopback_counts_as_loopback():
    assert all(map(is_loopback, ["::1", "[::1]:5", "localhost:5", "http://127.0.0.2:5/x"]))
    assert not any(map(is_loopback, ["::", "0.0.0.0:5", "127.0.0.1.example", "http://localhost@a"]))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_clients_file_is_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (path := tmp_path / "clients.toml").write_text(ENTRY, encoding, newline=newline)
    token = add_client(path, "new", models=["*"], rate=5.0)
    revoke_client(path, "lab")
    found = read_clients(path)
    assert [(n, g.revoked) for n, g in found.items()] == [
        ("lab", True),
        ("lab-2", False),
        ("new", False),
    ]
    assert (found["lab"].models, found["new"].token_sha256) == (["kfre-*"], hash_token(token))
    assert path.read_text().startswith("# Zürich\n[clients.lab]  # the LIS\nrevoked = true\ntoken")
    assert token not in path.read_text()


@pytest.mark.parametrize(
    "entry",
    [
        '[clients]\nlab = {certificate = "a"}\n',
        'clients.lab.certificate = "a"\n',
        'clients = {lab = {certificate = "a", revoked = false}}',
        '[clients."lab"]\n# kept\ncertificate = "a"\n\n# next\n[clients.b]\ncertificate = "b"',
    ],
)
def test_a_client_is_added_and_revoked_however_the_file_is_laid_out(tmp_path, entry):
    (path := tmp_path / "clients.toml").write_text(entry)
    add_client(path, "new", certificate="new")
    revoke_client(path, "lab")
    found = read_clients(path)
    assert [name for name, grant in found.items() if grant.revoked] == ["lab"]
    assert (found["lab"].certificate, found["new"].certificate) == ("a", "new")
    assert path.read_text().count("#") == entry.count("#")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ENTRY.replace("ü", "u").encode("utf-16-le"), "UTF-8"),
        (codecs.BOM_UTF8 + b"[clients.lab", "Expected"),
        (ENTRY.replace("revoked = false", "revokd = true").encode(), "lab.revokd"),
        (ENTRY.replace("false", "'yes'").encode(), "lab.revoked"),
        (ENTRY.replace('certificate = "ward"', "").encode(), "lab-2 needs"),
        (ENTRY.replace('certificate = "ward"', ENTRY.split("\n")[2]).encode(), "shares its token"),
    ],
)
def test_a_broken_clients_file_says_why(tmp_path, content, cause):
    (path := tmp_path / "clients.toml").write_bytes(content)
    with pytest.raises(InvalidRequestError, match=cause):
        read_clients(path)


def test_the_clients_commands(tmp_path):
    def clients(*arguments):
        return run("clients", *arguments, clients_file=tmp_path / "clients.toml")

    assert clients("add", "lab", "--model", "kfre-4").stdout.startswith("nephron_")
    for wrong in (
        ["lab", "--simulate"],
        ["a b", "--simulate"],
        ["x"],
        ["x", "--simulate", "--rate=0"],
    ):
        assert clients("add", *wrong).exit_code == 2
    assert (clients("revoke", "lab").exit_code, clients("revoke", "typo").exit_code) == (0, 2)
    assert clients("list").output.split()[-5:] == ["lab", "revoked", "kfre-4", "no", "any"]


def test_hashes_depend_on_the_key_and_the_values_and_stay_as_they_are_stored():
    def of(key, **numbers):
        request = ScoreRequest(inputs={name: {"number": n} for name, n in numbers.items()})
        return audit.Hashes(Settings(audit_secret=key)).of_inputs(request)

    assert of(KEY, age=1, bmi=2) == of(KEY, bmi=2, age=1) == "9887cd890706ffe5599e42a8a0b3ed4e"
    assert len({of(KEY, age=1, bmi=2), of(KEY, age=2, bmi=1), of("x" * 32, age=1, bmi=2)}) == 3


def test_a_record_with_the_earlier_hash_is_found_by_its_inputs(tmp_path):
    settings = Settings(audit_dir=tmp_path, audit_secret=KEY)
    (call := Call("Score")).inputs = "17a1b2e47ca3db926e36b1cd1708c56a"  # as b93ea64 wrote it
    audit.AuditLog(settings).write(call)
    for age, found in ((1, [call.id]), (2, [])):
        inputs = json.dumps({"inputs": {"age": {"number": age}, "bmi": {"number": 2}}}).encode()
        assert [record["request_id"] for record in search(settings, inputs=inputs)] == found


def test_replicas_share_a_folder_that_is_rotated_and_searched(tmp_path, monkeypatch):
    monkeypatch.setattr(audit, "_MAX_FILE_BYTES", 1)
    settings = {"audit_dir": tmp_path, "audit_secret": KEY}
    replicas = [audit.AuditLog(Settings(**settings)) for _ in range(2)]
    for number in range(4):
        call = Call("Score")
        call.client, call.served = f'c"\n{number}', Served("m", str(number % 2), "d")
        call.id = replicas[0].hashes.of_request_id(f"specimen {number}")
        replicas[number % 2].write(call)
        time.sleep(1 if number == 1 else 0)

    def found(*arguments):
        lines = run("audit", *arguments, **settings).stdout.splitlines()
        return [int(json.loads(line)["client"][-1]) for line in lines]

    assert len(list(tmp_path.iterdir())) == 4
    assert found() == found("--until", time.strftime("%F", time.gmtime())) == [0, 1, 2, 3]
    assert found("--model", "m@1") == [1, 3]
    assert found("--request-id", "specimen 3") == found("--request-id", call.id) == [3]
    assert found("--since", list(records(tmp_path))[2]["time"]) == [2, 3]
    assert run("audit", "--until", "2001-01-01", **settings).exit_code == 1

    next(tmp_path.iterdir()).write_text('{"format": 2}\n')
    with pytest.raises(UnusableVersionError, match="format 2"):
        list(records(tmp_path))


def test_a_service_logs_no_request_id_but_the_gateways():
    for header, kept in {
        "a" * 24: True,
        "MRN-1234": False,
        "a" * 24 + "\n": False,
        "": False,
    }.items():
        adopt_request_id(header)
        assert request_id.get() == header * kept


def test_calls_in_progress_are_bounded_in_bytes_too():
    limiter = ConcurrencyLimiter(100)
    for model in "abcdefgh":
        limiter.acquire(model, 32 * 2**20)
    with pytest.raises(BusyError):
        limiter.acquire("i", 1)
    limiter.release("a", 32 * 2**20, 0)
    limiter.acquire("i", 1)


def test_a_model_whose_answers_come_late_has_fewer_places():
    limiter = ConcurrencyLimiter(100)
    for _ in range(50):
        limiter.acquire("a", 0)
    limiter.release("a", 0, seconds=5)
    with pytest.raises(BusyError):
        limiter.acquire("a", 0)
    limiter.release("a", 0, seconds=0.1)
    limiter.acquire("a", 0)


def test_a_backlog_inside_grpc_is_shed_and_then_calls_are_answered_again():
    backlog, address = Backlog(), f"127.0.0.1:{free_port('127.0.0.1')}"

    async def hog(data, context):
        backlog.check()
        time.sleep(0.05)  # as a batch holds the event loop
        return data

    def flood():
        with grpc.insecure_channel(address) as channel:
            method = channel.unary_unary("/test.Hog/Hog")
            method(b"", timeout=30, wait_for_ready=True)
            statuses = {call.code().name for call in [method.future(b"") for _ in range(300)]}
            return statuses, eventually(lambda: not method.future(b"").exception())

    async def run():
        server = grpc.aio.server()
        handlers = grpc.method_handlers_generic_handler("test.Hog", {"Hog": rpc.unary(hog)})
        server.add_generic_rpc_handlers([handlers])
        server.add_insecure_port(address)
        await server.start()
        watch = asyncio.create_task(watch_backlog(backlog, address))
        try:
            return await asyncio.to_thread(flood)
        finally:
            watch.cancel()
            await server.stop(0)

    assert asyncio.run(run()) == ({"OK", "RESOURCE_EXHAUSTED"}, True)
