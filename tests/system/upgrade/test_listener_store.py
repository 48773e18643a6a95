"""The listener's store as release b93ea64 left it: P1's 38 was delivered, and P2's 74 waits."""

import fcntl
import sqlite3
from contextlib import closing

import pytest

from nephron.errors import UnavailableError
from tests.services.labfeed.bench import DAY, Bench
from tests.services.labfeed.support import message, operate

LATER = {"sent": "20260301130000"}


@pytest.fixture
def bench(old_files, local, monkeypatch):
    monkeypatch.setattr("nephron.runtime.logs.configure_logging", lambda *_: None)
    with closing(Bench(old_files / "home", local.client, monkeypatch)) as bench:
        yield bench


def alter(bench, statement):
    with closing(sqlite3.connect(bench.home / "labfeed/store.db", isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def test_a_waiting_result_goes_before_its_correction_whatever_the_old_clock_said(bench):
    alter(bench, "UPDATE results SET due = 1e11")
    bench.skew = 400 * DAY
    found = bench.start().send(message("3", "2.1", "C", patient="P2", **LATER))
    assert found == [("F", "74"), ("C", "38")]


@pytest.mark.parametrize("days", [0, 31])
def test_an_old_result_is_found_by_a_cancellation_with_no_time(bench, days):
    bench.start().send()
    bench.wait(days * DAY)
    assert not bench.send(message("1", "2.1"))
    assert bench.count("received", "resent") == {"": 1}
    assert bench.send(message("3", taken="|" * 18 + "X", **LATER)) == [("D", '""')]


def test_a_message_that_was_dropped_for_its_code_can_be_sent_again(bench):
    alter(bench, "UPDATE messages SET reason = 'unmapped_code' WHERE id = 1")
    bench.start().send(message("1", "2.1"))
    assert not bench.count("received", "resent")


def test_the_store_is_not_upgraded_under_an_older_listener(bench):
    with (bench.home / "labfeed/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "an older listener" in operate(bench.home, "status").stderr
    assert alter(bench, "PRAGMA user_version") == [(1,)]


def test_another_key_is_refused(bench):
    bench.start().close()
    (bench.home / "labfeed/key").write_bytes(b"another")
    with pytest.raises(UnavailableError, match="is not the key"):
        bench.start()


def test_an_old_result_is_found_by_its_placer_number_alone(bench):
    bench.start().send()
    deletion = message("3", "", "D", **LATER).replace("FI-P1^LIS", "")
    assert bench.send(deletion) == [("D", '""')]
    assert bench.taken[-1].order == "FI-P1^LIS"
