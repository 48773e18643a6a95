"""The order of history and of runs, when one machine's clock is wrong."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from nephron_registry import history
from nephron_registry.history import Event, clocks_disagree, live_during
from nephron_registry.promotion.champions import roll_back
from nephron_registry.storage.backup import back_up
from nephron_registry.storage.restoring import restore
from nephron_registry.storage.store import VERSIONS
from tests.support import mlflow_of, open_registry, set_champion, toy


@pytest.mark.slow
@pytest.mark.parametrize("minutes", [10, -10], ids=["fast", "slow"])
def test_a_wrong_clock_changes_no_order_even_after_a_restore(tmp_path, monkeypatch, minutes):
    registry, true_time = open_registry(tmp_path / "home"), time.time
    for number in "1234":
        error, version = timedelta(minutes=minutes * (number == "2")), toy(int(number))
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda error=error: true_time() + error.total_seconds())
            registry.register("m", version)
            event = Event("promoted", number, version.digest, "new", when=datetime.now(UTC) + error)
            registry.set_champion("m", event)
    back_up(registry.store, tmp_path / "backup.zip")
    restored = open_registry(tmp_path / "restored")
    restore(restored.store, tmp_path / "backup.zip", False, print)

    for site in registry, restored:
        runs = site.store.runs(VERSIONS)
        assert [run.info.run_name for run in runs] == ["m@1", "m@2", "m@3", "m@4"]
        assert [roll_back(site, "m", "a test").version for _ in range(2)] == ["3", "2"]
        for _ in range(2):  # reading adds nothing
            assert [event.version for event in site.history("m")] == list("123432")


@pytest.mark.slow
def test_runs_keep_their_order_past_nine_and_when_deleted(tmp_path, monkeypatch):
    store = (registry := open_registry(tmp_path)).store
    for number in range(12):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda number=number: 2e9 - number)
            with store.run(VERSIONS, str(number), {}) as run:
                pass
        mlflow_of(registry).delete_run(run.info.run_id)
    assert [int(run.info.run_name) for run in store.runs(VERSIONS)] == list(range(12))


@pytest.mark.slow
def test_a_promotion_that_was_recorded_is_not_taken_for_a_later_move(tmp_path):
    set_champion(registry := open_registry(tmp_path), "m", toy(1))
    (first,) = registry.history("m")
    set_champion(registry, "m", toy(2))
    mlflow_of(registry).set_registered_model_tag("m", "nephron.pending", first.to_json())
    mlflow_of(registry).set_registered_model_alias("m", "champion", "1")
    assert registry.history("m")[-1].action == history.MOVED


def hour(number):
    return datetime(2027, 1, 1, number, tzinfo=UTC)


@pytest.mark.parametrize(
    ("at", "live"), [(0, ""), (2, "1"), (4, "123"), (6, "3"), (7, "4"), (20, "4")]
)
def test_every_version_that_may_have_been_live_is_given(at, live):
    """Either 2 was promoted by 3 o'clock, or 3 was promoted after 5."""
    hours = {"1": 1, "2": 5, "3": 3, "4": 7}
    events = [Event("promoted", n, "", "a test", when=hour(h)) for n, h in hours.items()]
    assert "".join(event.version for event in live_during(events, hour(at), hour(at))) == live
    assert (clocks_disagree(events), clocks_disagree(events[2:])) == (True, False)
