"""Who may send, what is turned away, and how that is said."""

import socket
import ssl
import unicodedata
from contextlib import ExitStack, suppress
from itertools import takewhile

import pytest
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_segment

from nephron.errors import InvalidRequestError
from nephron.runtime.secrets import write_secrets
from nephron.runtime.settings import Settings
from nephron_labfeed import listener
from nephron_labfeed.config import load_config
from tests.services.labfeed.support import (
    Destination,
    Sender,
    configure,
    listening,
    message,
    metric,
    observation,
    segments,
)
from tests.support import blocks, eventually

GOOD = message("7", "2.1")


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    write_secrets(folder := tmp_path_factory.mktemp("pem"))
    return {path.name: str(path) for path in folder.iterdir()}


def served(pem, **more):
    return {"cert": pem["server.crt"], "key": pem["server.key"]} | more


def test_what_cannot_be_taken_is_answered_with_its_cause_and_the_line_stays_open(start, caplog):
    cases = [
        (message("7", "2.1", origin="LIS|ELSEWHERE"), "AR", "7", "unknown_sender"),
        (message("7", "2.1", kind="ADT^A01"), "AR", "7", "not_oru"),
        (message("7", "2.1", mode=""), "AR", "7", "unknown_processing_id"),
        (message("7", "2.1", more="NTE|1||" + "x" * 300_000), "AE", "7", "too_large"),
        (message("7", more=observation(1) * 1001), "AE", "7", "too_large"),
        (message("7", "2.1", name="Zo\x81").encode("latin-1"), "AE", "7", "garbled"),
        (GOOD + GOOD, "AE", "7", "garbled"),
        (GOOD[:-9] + "\x0b" + GOOD, "AE", "7", "garbled"),
        (message("", "2.1"), "AE", "", "garbled"),
        *[(junk, "AE", "", "garbled") for junk in (b"", b"MSH|", b"MSH|||||||", b"\xffTEST^ONE")],
    ]
    with start(max_message_bytes=100_000) as feed, Sender(feed.address) as sender:
        for text, *expected in cases:
            answer = sender.send(text)
            assert [answer.code, answer.id, answer.cause.partition(":")[0]] == expected
        assert sum(feed.count("received", "turned_away").values()) == len(cases)
        assert not feed.count("received", "stored")
        sender.socket.sendall(b"\n")
        assert sender.send(GOOD.replace("\r", "\r\n")).code == "AA"
    assert "TEST" not in caplog.text


def test_acknowledgements_follow_msh_15_and_16(feed):
    modes = {"AL|NE": ["CA", "CR"], "AL|AL": ["CA", "CR"], "NE|AL": ["AA", "AR"]}
    modes |= {"ER|NE": ["CR"], "SU|NE": ["CA"], "NE|NE": [], "|": ["AA", "AR"]}
    for acks, expected in modes.items():
        with Sender(feed.address) as sender:
            sender.post(message("1", "2.1", acks=acks))
            sender.post(message("2", "2.1", acks=acks, kind="ADT^A01"))
            sender.post(GOOD)
            answers = takewhile(lambda answer: answer.id != "7", iter(sender.receive, None))
            assert [answer.code for answer in answers] == expected


def test_an_idle_connection_is_closed(start):
    with start(idle_seconds=0.2) as feed, Sender(feed.address) as idle:
        assert idle.socket.recv(1) == b""


def test_idle_connections_give_way_before_a_sender_does(start):
    with start(max_connections=3) as feed, ExitStack() as stack:
        lab = stack.enter_context(Sender(feed.address))
        assert lab.send(GOOD).code == "AA"
        idle = [stack.enter_context(Sender(feed.address)) for _ in range(20)]
        idle[-1].socket.sendall(b"\x0bMSH|")
        assert feed.send(GOOD) == ["AA"]
        assert lab.send(GOOD).code == "AA"
        assert [own.socket.recv(1) for own in idle[:-1]] == [b""] * 19
        assert metric(feed, "connections_displaced_total") == {(): 19}


def test_a_senders_abandoned_connections_give_way_to_its_new_one(start):
    with start(max_connections=2) as feed, ExitStack() as stack:
        own = []
        for _ in range(3):
            own.append(stack.enter_context(Sender(feed.address)))
            assert own[-1].send(GOOD).code == "AA"
        assert [bool(sender.send(GOOD)) for sender in own] == [False, True, True]


def test_a_handshake_that_never_starts_gives_way(start, pem):
    trust = ssl.create_default_context(cafile=pem["ca.crt"])
    with (
        start(tls=served(pem), max_connections=1) as feed,
        Sender(feed.address),
        Sender(feed.address, trust) as sender,
    ):
        assert sender.send(GOOD).code == "AA"


def test_a_connection_has_keepalive(feed, monkeypatch):
    accepted, set_options = [], listener._set_options
    monkeypatch.setattr(listener, "_set_options", lambda s: (set_options(s), accepted.append(s)))
    with Sender(feed.address) as sender:
        sender.send(GOOD)
        assert accepted[0].getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


@pytest.mark.parametrize(
    ("facility", "charset", "encoding", "site"),
    [
        ("CLINIQUE ÉTÉ", "UNICODE UTF-8", "utf-8", ""),
        ("CLINIQUE ÉTÉ", "8859/1", "latin-1", ""),
        ("CLINIQUE ÉTÉ", "", "latin-1", ""),
        ("ŁÓDŹ", "8859/2", "iso8859-2", ""),
        ("ЛАБ", "", "cp1251", 'encoding = "cp1251"'),
    ],
)
def test_a_senders_name_is_read_in_its_character_set(
    start, destination, tmp_path, facility, charset, encoding, site
):
    (tmp_path / "map.toml").write_text(site)
    text = message("7", "2.1", origin=f"LIS|{facility}", acks=f"|||{charset}")
    sender = {"facility": unicodedata.normalize("NFD", facility), "site_map": "map.toml"}
    with start(sender=sender) as feed, Sender(feed.address) as lab:
        lab.post(text.encode(encoding))
        answer = next(lab.blocks).decode(encoding)
        assert f"|LIS|{facility}|" in answer
        assert "MSA|AA|7" in answer
        assert segments(destination.wait_for(1)[0].block, "MSH")[0][4] == facility


@pytest.mark.parametrize("origin", ["|LAB", "|", "A\\T\\E|^1.2.3^ISO"])
def test_a_senders_name_may_be_empty_escaped_or_only_an_id(start, destination, origin):
    names = {"|LAB": ("", "LAB"), "|": ("", "")}.get(origin, ("A&E", "1.2.3"))
    with start(sender={"application": names[0], "facility": names[1]}) as feed:
        assert feed.send(message("7", "2.1", origin=origin)) == ["AA"]
        assert destination.wait_for(1)[0].value == "38"


def test_an_acknowledgement_is_valid_in_its_senders_version(feed):
    with Sender(feed.address) as sender:
        for version in ("2.2", "2.3", "2.3.1", "2.4", "2.5", "2.5.1", "2.6", "2.7", "2.8"):
            for origin, code in {"LIS|LAB": "AA", "LIS|ELSEWHERE": "AR"}.items():
                sender.post(message("7", "2.1", origin=origin).replace("2.5.1", version))
                answer = next(sender.blocks).decode()
                for line in answer.split("\r")[:-1]:
                    parsed = parse_segment(line, version, validation_level=VALIDATION_LEVEL.STRICT)
                    assert parsed.validate()
                assert f"|P|{version}\rMSA|{code}|7" in answer
                assert ("unknown_sender" in answer) == ("HL70357" in answer) == (code == "AR")


def test_a_sender_is_taken_only_from_its_own_addresses(start):
    def at(application, address):
        own = {"application": application, "facility": "LAB", "addresses": [address]}
        return own | {"models": [{"model": "mdrd"}]}

    with start(senders={"lab": at("LIS", "127.0.0.2"), "poc": at("POC", "127.0.0.3")}) as feed:
        for source, code in {"127.0.0.1": None, "127.0.0.2": "AA", "127.0.0.3": "AR"}.items():
            with Sender(feed.address, source=source) as sender:
                assert getattr(sender.send(GOOD), "code", None) == code


@pytest.mark.parametrize(("name", "code"), [("trial-client", "AA"), ("another", "AR")])
def test_over_tls_a_sender_needs_its_own_certificate(start, pem, name, code):
    trust = ssl.create_default_context(cafile=pem["ca.crt"])
    with start(tls=served(pem, client_ca=pem["ca.crt"]), sender={"certificate": name}) as feed:
        for tls in (None, trust):
            answer = None
            with suppress(OSError), Sender(feed.address, tls) as sender:
                answer = sender.send(GOOD)
            assert not answer
        trust.load_cert_chain(pem["client.crt"], pem["client.key"])
        with Sender(feed.address, trust) as sender:
            assert sender.send(GOOD).code == code


def test_results_go_only_to_a_destination_that_is_trusted(tmp_path, local, pem, caplog):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem["ca.crt"])
    context.load_cert_chain(pem["server.crt"], pem["server.key"])
    context.verify_mode = ssl.CERT_REQUIRED
    own = {"tls": True, "cert": pem["client.crt"], "key": pem["client.key"]}
    trusting = own | {"ca": pem["ca.crt"]}
    untrusted = {"CERTIFICATE_VERIFY": own, "no address": trusting | {"addresses": ["127.0.0.2"]}}
    with Destination(tls=context) as destination:
        for cause, to in untrusted.items():
            with listening(tmp_path, local.address, destination.port, destination=to) as feed:
                feed.send(GOOD)
                eventually(lambda cause=cause: cause in caplog.text)
        assert not destination.seen
        with listening(tmp_path, local.address, destination.port, destination=trusting):
            assert destination.wait_for(1)[0].value == "38"


def test_beyond_loopback_tls_alone_is_not_enough(tmp_path, pem):
    def load(**config):
        path = configure(tmp_path, 1, **config)
        return load_config(Settings(host="0.0.0.0", labfeed_file=path))

    mutual = served(pem, client_ca=pem["ca.crt"])
    for config in ({}, {"tls": served(pem)}, {"tls": mutual}):
        with pytest.raises(InvalidRequestError, match=r"senders\.lab\.addresses"):
            load(**config)
    assert load(sender={"addresses": ["127.0.0.2"]})
    assert load(sender={"certificate": "lis"}, tls=mutual)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"sender": {"addresses": ["0.0.0.0/0"]}}, "senders.lab.addresses.0: .*too wide"),
        ({"sender": {"certificate": "lis"}}, "senders.lab.certificate needs tls.client_ca"),
        ({"sender": {"site_map": "absent.toml"}}, "senders.lab.site_map: .*no file"),
        ({"sender": {"models": [{"modl": "mdrd"}]}}, "senders.lab.models.0.modl"),
        ({"sender": {"models": [{"model": "mdrd"}, {"model": "mdrd@2"}]}}, "senders.lab: .*twice"),
        ({"sender": {"application": "NEPHRON"}}, "senders.lab: .*own"),
        ({"destination": {"host": "ehr.invalid"}}, "destination: .*beyond loopback"),
        ({"tls": {"cert": "labfeed.toml", "key": "labfeed.toml"}}, "tls: .*PEM"),
        ({"retention_days": 0}, "retention_days"),
    ],
)
def test_a_fault_in_the_configuration_is_named_by_its_key(tmp_path, config, named):
    with pytest.raises(InvalidRequestError, match=named):
        load_config(Settings(labfeed_file=configure(tmp_path, 1, **config)))


def test_the_manuals_configuration_is_allowed_beyond_loopback(tmp_path):
    (tmp_path / "labfeed.toml").write_text(blocks("docs/labfeed.md", "toml")[0])
    (tmp_path / "site-map.toml").touch()
    assert load_config(Settings(host="0.0.0.0", labfeed_file=tmp_path / "labfeed.toml")).senders
