"""A gateway, a destination or a disk that fails."""

import json
import re

import pytest

from nephron import Version
from nephron.errors import NephronError
from nephron.runtime.settings import Settings
from nephron_labfeed import outbox
from nephron_labfeed.retention import forget
from nephron_labfeed.store import owned_store
from nephron_serving.ports import free_port
from tests.services.labfeed.support import Destination, listening, message, metric, operate, status
from tests.support import bundled, eventually, set_champion, wait_for_champion

CORRECTION = message("2", "1.2", "C", sent="20260301130000")
ANOTHER = message("3", "1.2", patient="P2")


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(outbox, "_FIRST_PAUSE", 0.01)
    monkeypatch.setattr("nephron_labfeed.worker._POLL_SECONDS", 0.02)


def test_messages_wait_for_the_gateway_and_results_for_the_destination(tmp_path, local, caplog):
    port = free_port("127.0.0.1")
    with listening(tmp_path, f"127.0.0.1:{free_port('127.0.0.1')}", port) as feed:
        assert feed.send(message("1", "2.1"), CORRECTION) == ["AA", "AA"]
        eventually(lambda: "scoring for lab is held up" in caplog.text)
        assert feed.feed.ready()
    assert status(tmp_path)["messages"]["waiting"] == 2
    with listening(tmp_path, local.address, port) as feed:
        eventually(lambda: "delivery is held up" in caplog.text)
        assert status(tmp_path)["wait_seconds"]["results"] > 0
        with Destination(port) as destination:
            assert [result.value for result in destination.wait_for(2)] == ["38", "74"]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"model": "no-such-model"}, "no-such-model"),
        ({"model": "toy"}, "no form as a lab result"),
        ({"model": "mdrd", "options": {"colour": "red"}}, "colour"),
    ],
)
def test_a_wrong_model_is_named_and_loses_no_message(start, destination, caplog, model, cause):
    with start(sender={"models": [model]}) as feed:
        feed.send(message("1", "2.1"))
        eventually(lambda: re.search(f"senders.lab.models.0 .*: .*{cause}", caplog.text))
    with start():
        assert destination.wait_for(1)[0].value == "38"


@pytest.mark.parametrize("answer", [None, ("AA", "another")])
def test_an_unanswered_result_holds_back_only_its_own_specimen(start, destination, answer):
    destination.answer = lambda result: answer if result.value == "38" else ("AA", result.id)
    with start(destination={"timeout_seconds": 0.1}) as feed:
        feed.send(message("1", "2.1"), CORRECTION, ANOTHER)
        eventually(lambda: len(destination.seen) > 2 and destination.taken)
        assert {result.patient for result in destination.taken} == {"P2"}
        destination.answer = lambda result: ("AA", result.id)
        feed.settled()
    own = [result for result in destination.seen if result.patient == "P1"]
    assert [result.value for result in own] == sorted(result.value for result in own)
    assert len({result.block for result in own}) == 2


def test_a_resend_keeps_its_bytes_when_the_champion_moves(start, destination, registry, local):
    def serve(scale):
        parameters = bundled("mdrd").parameters | {"scale": scale}
        version = Version.create("equations", parameters, "imported", "a test")
        wait_for_champion(local, "feed-mdrd", set_champion(registry, "feed-mdrd", version))

    serve(171)
    destination.answer, models = lambda _: None, {"models": [{"model": "feed-mdrd"}]}
    with start(sender=models) as feed:
        feed.send(message("1", "2.1"))
        eventually(lambda: destination.seen)
    serve(100)
    destination.answer = lambda result: ("AA", result.id)
    with start(sender=models) as feed:
        feed.send(message("1", "2.1"), message("2", "2.1"), ANOTHER)
        feed.settled()
    first, again, other = destination.seen
    assert first.block == again.block
    assert (first.obx[17][:11], other.obx[17][:11]) == ("feed-mdrd@1", "feed-mdrd@2")


def test_a_rejected_result_is_kept_for_an_operator(feed, destination, tmp_path):
    destination.answer = lambda result: ("AE" if result.value == "38" else "AA", result.id)
    feed.send(message("1", "2.1"), ANOTHER, message("4", "2.1", patient="P3"))
    feed.settled()
    forget(feed.store, 0)
    shown = operate(tmp_path, "status")
    assert shown.exit_code == 1
    assert re.search(r"rejected +2 +AE 2", shown.stdout)
    listed = operate(tmp_path, "trace", "--state", "rejected").stdout.splitlines()
    assert not operate(tmp_path, "discard", json.loads(listed[1])["result_id"]).exit_code
    destination.answer = lambda result: ("AA", result.id)
    assert operate(tmp_path, "retry").stdout.endswith(": 1\n")
    feed.settled()
    assert [result.patient for result in destination.taken] == ["P2", "P1"]
    assert destination.taken[1].block == destination.seen[0].block
    assert operate(tmp_path, "status").exit_code == 0


@pytest.mark.parametrize("is_rejected_first", [True, False])
def test_a_retry_never_overwrites_a_correction(feed, destination, tmp_path, is_rejected_first):
    destination.answer = lambda result: ("CR" if result.value == "38" else "AA", result.id)
    feed.send(message("1", "2.1"))
    if is_rejected_first:
        feed.settled()
    feed.send(CORRECTION)
    feed.settled()
    assert operate(tmp_path, "retry").stdout.endswith(": 0\n")
    assert [result.value for result in destination.taken] == ["74"]
    assert feed.count("results", "superseded") == {"CR": 1}


def test_nothing_is_acknowledged_that_a_full_store_did_not_take(feed, destination, monkeypatch):
    monkeypatch.setattr("nephron_labfeed.inbox._RECHECK_SECONDS", 0.3)
    large = message("1", "2.1", more=f"NTE|1||{'x' * 50_000}\r")
    feed.store.read("PRAGMA max_page_count = 1")  # SQLite then fails as on a full disk
    assert feed.send(large) == ["AR"]
    assert not feed.feed.ready()
    feed.store.read("PRAGMA max_page_count = 100000")
    eventually(feed.feed.ready)
    assert feed.send(large) == ["AA"]
    assert destination.wait_for(1)[0].value == "38"


def test_a_store_has_one_listener_and_a_known_format(tmp_path):
    with owned_store(settings := Settings(home=tmp_path)) as store:
        with pytest.raises(NephronError, match="another listener"), owned_store(settings):
            pass
        store.read("PRAGMA user_version = 3")
    with pytest.raises(NephronError, match="has format 3"), owned_store(settings):
        pass


def test_an_error_after_an_acceptance_is_counted(feed, destination):
    error = "\r\x1c\r\x0bMSH|^~\\&|EHR||||||ACK|2|P|2.5.1\rMSA|AE|"
    destination.answer = lambda result: ("CA", result.id + error + result.id)
    feed.send(message("1", "2.1"), ANOTHER)
    feed.settled()
    assert metric(feed, "late_errors_total") == {(): 1}
