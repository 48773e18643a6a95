"""Whatever happens on the way, the destination ends with the last true value, or with none.

For a larger run: HISTORY_SEEDS=300 pytest -s tests/services/labfeed/test_histories.py
"""

import os
from collections import Counter
from contextlib import closing
from random import Random

from nephron_labfeed import outbox, store_status
from nephron_serving.ports import free_port
from tests.services.labfeed.bench import DAY, Bench
from tests.services.labfeed.histories import History, interleaved, judge
from tests.services.labfeed.support import Destination, listening

SEEDS = int(os.environ.get("HISTORY_SEEDS", "4"))


def alerted(store):
    return [row["message_id"] for row in store_status.trace(store, None, "kept")]


def play(bench, random, messages, events):
    for text in messages:
        bench.post(text)
        (event,) = random.choices(
            ["nothing", "work", "restart", "clock jump", "destination", "retention"],
            [8, 8, 1, 1, 2, 0.5],
        )
        events[event] += 1
        bench.ticks += random.uniform(0, 5)
        match event:
            case "work":
                bench.send()
            case "restart":
                bench.start()
            case "clock jump":
                bench.skew = random.choice([-400, -1, 0, 1, 400]) * DAY
                bench.wait(0)
            case "destination":
                bench.answer = random.choice(["AA", "AA", "AR", "CE", "down", "lost"])
            case "retention":
                bench.wait(31 * DAY)
    bench.answer = "AA"
    bench.wait(301)
    bench.send()


def test_no_history_ends_in_a_stale_number(tmp_path, local, monkeypatch):
    endings, events = Counter(), Counter()
    for seed in range(SEEDS):
        random = Random(seed)
        histories = [History(f"S{seed}N{number}", random) for number in range(40)]
        messages = interleaved(histories, random)
        (home := tmp_path / str(seed)).mkdir()
        with closing(Bench(home, local.client, monkeypatch)) as bench:
            play(bench.start(), random, messages, events)
            for kind, state in [("messages", "waiting"), ("messages", "failed")]:
                assert not bench.count(kind, state)
            assert not bench.count("results", "waiting") | bench.count("results", "rejected")
            endings += judge(histories, bench.taken, alerted(bench.store))
        events.update(messages=len(messages), deceptive=sum(h.is_deceptive for h in histories))
    print(dict(endings), dict(events))
    assert endings["true value"] > endings["withdrawn, with an alert"] > 0


def test_histories_over_sockets(tmp_path, local, monkeypatch):
    monkeypatch.setattr(outbox, "_LONGEST_PAUSE", 0.01)
    random, port = Random(1), free_port("127.0.0.1")
    histories = [History(f"N{number}", random) for number in range(5 * SEEDS)]
    messages = interleaved(histories, random)
    with listening(tmp_path, local.address, port) as feed:  # the destination is down
        assert set(feed.send(*messages[: len(messages) // 3])) == {"AA"}
    with Destination(port) as destination:
        destination.answer = lambda result: (random.choice(["AA", "AA", "AR"]), result.id)
        with listening(tmp_path, local.address, port) as feed:
            assert set(feed.send(*messages[len(messages) // 4 : len(messages) // 2])) == {"AA"}
        with listening(tmp_path, local.address, port) as feed:
            assert set(feed.send(*messages[len(messages) // 2 :])) == {"AA"}
            feed.settled()
            endings = judge(histories, destination.taken, alerted(feed.store))
    print(dict(endings))
    assert endings["true value"]
