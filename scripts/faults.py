"""Breaks each service in turn under steady load, and shows what callers saw. Takes 100 s.

    python scripts/faults.py

Exits with 1 if an answer was wrong, a call failed that should not, or p99 reached 100 ms while
Redis or MLflow was away.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tests.support import TOY, WOMAN, eventually, toy
from tests.system.faults.load import EQUATION, Load
from tests.system.faults.site import Site, frozen, kill, set_corrupt_champion

RATE, DEADLINE_SECONDS, MAX_P99_SECONDS = 200, 1, 0.1
failures: list[str] = []


@contextmanager
def phase(title: str, address: str, quick: bool = False, lost: str = "") -> Iterator[None]:
    """`lost` is the model that may be UNAVAILABLE."""
    with Load(address, RATE, DEADLINE_SECONDS) as load:
        yield
    print(f"{title:30} {load}", flush=True)
    for model, counts in load.outcomes.items():
        if counts.keys() - {"right", "UNAVAILABLE" if model == lost else "right"}:
            failures.append(f"{title}: {model} gave {dict(counts)}")
    if quick and np.percentile(load.seconds, 99) >= MAX_P99_SECONDS:
        failures.append(f"{title}: p99 is too long")


def run(site: Site) -> None:
    address, (first, second) = site.gateway.address, site.replicas
    with phase("No fault", address):
        time.sleep(3)
    with phase("Redis frozen", address, quick=True), frozen(site.redis):
        time.sleep(10)
    eventually(lambda: site.gateway.client.score(EQUATION, **WOMAN).cached)
    with phase("Redis killed", address, quick=True):
        kill(site.redis)
        time.sleep(5)
    with phase("A corrupt champion", address):
        set_corrupt_champion(site.registry, "toy", toy(7))
        eventually(lambda: "champion stays on toy@1" in site.gateway.log)
        time.sleep(1)
    with phase("One replica frozen", address), frozen(second):
        time.sleep(5)
    with phase("One replica killed", address):
        kill(first)
        time.sleep(3)
    with phase("Both killed", address, lost=EQUATION):
        kill(second)
        time.sleep(3)
    with phase("  while one is started again", address, lost=EQUATION):
        site.processes.ensure_running(first)  # as the launcher does each second
        site.processes.wait_until_listening(first)
        eventually(lambda: site.gateway.client.score(EQUATION, **WOMAN))
    with frozen(site.mlflow):
        with phase("MLflow frozen", address, quick=True):
            time.sleep(3)
        with site.another_gateway() as new, phase("  a gateway started meanwhile", new.address):
            time.sleep(2)
    with phase("MLflow killed", address, quick=True):
        kill(site.mlflow)
        time.sleep(3)


if __name__ == "__main__":
    sys.path.append(str(TOY))
    print(f"{RATE} calls/s, each with a deadline of {DEADLINE_SECONDS} s and no retry")
    with tempfile.TemporaryDirectory() as home, Site(Path(home)) as site:
        run(site)
    sys.exit("\n".join(failures) or 0)
