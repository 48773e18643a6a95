"""Nephron beside its peers, on CKD-EPI 2021: python -m benchmarks.serving

Every server runs throughout, and they take turns, so that a noisy moment hits all alike.
Requests are encoded before the clock starts, and every answer is checked after it stops.
"""

import os
import statistics
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import psutil
import uvloop

from benchmarks import contenders as start
from benchmarks.callers import calling
from benchmarks.contenders import LOCAL, REMOTE
from benchmarks.figures import QUICK, record
from benchmarks.gateways import workspace
from benchmarks.peers.equation import egfr
from benchmarks.timing import family


class Load(NamedTuple):
    name: str
    route: str
    patients: int  # in a request
    callers: int  # 0 for a stream
    most: int  # requests in a round


LOADS = (
    Load("single, 1 caller", "single", 1, 1, 1000),
    Load("single, 32 callers", "single", 1, 32, 6000),
    Load("stream", "stream", 1, 0, 8000),
    Load("batch, 1 caller", "batch", 10_000, 1, 150),
    Load("batch, 4 callers", "batch", 10_000, 4, 250),
)
HEAT_SECONDS, ROUND_SECONDS, ROUNDS = (0.1, 0.3, 1) if QUICK else (0.3, 0.8, 3)
FINALISTS = 2


class Population:
    """Invented adults, none twice, with as few digits as that allows so that JSON stays short."""

    AGES, CREATININES = 7_000, 50_000

    def __init__(self, expected=lambda patients: egfr(*patients.T)):
        self._drawn, self.expected = 0, expected

    def draw(self, count):
        # A coprime stride visits every combination once before it visits any again.
        size = 2 * self.AGES * self.CREATININES
        serial = np.arange(self._drawn, self._drawn + count) * 432_623_837 % size
        self._drawn += count
        assert self._drawn <= size
        creatinine, rest = np.divmod(serial, 2 * self.AGES)
        female, age = np.divmod(rest, self.AGES)
        return np.column_stack([(age + 1800) / 100, female, (creatinine + 4000) / 10_000])


def cpu_seconds(processes):
    """By the part that each process plays in Nephron. A peer's are all its server."""
    parts = Counter()
    for process in processes:
        command = " ".join(process.cmdline())
        part = "Redis" if "redis-server" in command else "server"
        clock = ~process.pid << 3 | 2  # what clock_getcpuclockid gives; psutil counts in 10 ms
        parts["BentoML" if "serve estimator" in command else part] += time.clock_gettime(clock)
    return parts


def schedule(contender, processes):
    if contender.system not in (LOCAL, REMOTE):
        policy = os.SCHED_BATCH if contender.scheduled_as_batch else os.SCHED_OTHER
        for thread in (thread for process in processes for thread in process.threads()):
            with suppress(ProcessLookupError):
                os.sched_setscheduler(thread.id, policy, os.sched_param(0))


async def measure(contender, load, population, count):
    route, warm_up = getattr(contender, load.route), 2 * load.callers or 64
    patients = population.draw((warm_up + count) * load.patients).reshape(-1, load.patients, 3)
    bodies, processes = [route.encode(request) for request in patients], family(contender.pid)
    schedule(contender, processes)
    async with calling(contender.address, route.path, load.callers) as send:
        early, _ = await send(bodies[:warm_up])
        before, own, begun = cpu_seconds(processes), time.process_time(), time.perf_counter()
        replies, latencies = await send(bodies[warm_up:])
        elapsed, own = time.perf_counter() - begun, time.process_time() - own
        spent = cpu_seconds(processes) - before
    answers = np.concatenate([np.asarray(route.decode(reply)) for reply in early + replies])
    np.testing.assert_allclose(answers, population.expected(patients.reshape(-1, 3)), rtol=1e-12)
    cpu = {"cpu": spent.total(), "caller": own, **{p: spent[p] for p in ("Redis", "BentoML")}}
    figures = {"rate": count * load.patients / elapsed, "p50": statistics.median(latencies or [0])}
    return figures | {part: seconds / count for part, seconds in cpu.items()}


async def race(contenders, load, population):
    """Every configuration runs a heat, and each system's fastest go on to the rounds."""

    async def run(contender, seconds):
        count = min(load.most, int(rates[contender] * seconds / load.patients))
        figures = await measure(contender, load, population, max(count, 2 * load.callers, 3))
        rates[contender] = figures["rate"]
        return figures

    rates, entered, rounds = defaultdict(float), defaultdict(list), defaultdict(list)
    for contender in contenders:
        if getattr(contender, load.route):
            entered[contender.system].append(contender)
            await run(contender, 0)
            await run(contender, HEAT_SECONDS)
    finalists = [c for own in entered.values() for c in sorted(own, key=rates.get)[-FINALISTS:]]
    for _ in range(ROUNDS):
        for contender in finalists:
            rounds[contender].append(await run(contender, ROUND_SECONDS))
    return [
        {"load": load.name, "system": contender.system, "configuration": contender.configuration}
        | {name: float(np.median([each[name] for each in runs])) for name in runs[0]}
        for contender, runs in rounds.items()
    ]


def wait_until_quiet():
    """The peers listen before their workers have loaded."""
    for _ in range(30):
        before = cpu_seconds(children := psutil.Process().children(recursive=True))
        time.sleep(1)
        if (cpu_seconds(children) - before).total() < 0.3:
            return


def main():
    with workspace() as (processes, folder):
        peers = [
            *start.start_echo(processes),
            *start.start_mlserver(processes, folder, workers=0, adaptive=False),
            *start.start_mlserver(processes, folder, workers=0, adaptive=True),
            *start.start_mlserver(processes, folder, workers=2, adaptive=False),
        ]
        for workers in (1, 2):
            peers += start.start_bentoml(processes, folder, workers)
            peers += start.start_mlflow(processes, folder, workers)
        contenders = [
            *start.start_nephron(processes, folder, "local"),
            *start.start_nephron(processes, folder, "remote"),
            *start.also_as_batch(peers),
        ]
        processes.wait_until_listening()
        wait_until_quiet()
        population = Population()
        races = [uvloop.run(race(contenders, load, population)) for load in LOADS]
        record("serving", [row for rows in races for row in rows])


if __name__ == "__main__":
    main()
