"""A quick model's latency while heavy work goes on: python -m benchmarks.crowding

It also times a posterior through the gateway, and the same one again from the cache.
"""

import statistics
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import numpy as np

from benchmarks.figures import QUICK, record
from benchmarks.gateways import BIN, MODEL, PLACEMENTS, start_gateway, workspace
from benchmarks.patients import bundled_models, draw
from benchmarks.peers.equation import egfr
from benchmarks.timing import timed
from nephron import Client
from nephron.engine.limits import MAX_SIMULATED

SECONDS = 1.5 if QUICK else 4
CALLERS, BATCH = 8, 300
TOGETHER = f"{CALLERS} callers of posteriors, and a simulation"


@contextmanager
def simulating(gateway, folder):
    """A run that is under way, and is far too long to end by itself."""
    command = [BIN / "nephron", "simulate", "b2m", "--patients", str(MAX_SIMULATED), "--seed", "1"]
    command += ["-o", folder / "cohort.parquet", "--server", gateway.address]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as run:
        try:
            while not any(draft.stat().st_size > 1e6 for draft in folder.glob(".*.partial")):
                assert run.poll() is None, "the simulation failed"
                time.sleep(0.01)
            yield
            assert run.poll() is None, "the simulation ended early"
        finally:
            run.terminate()


def quick_model_beside(client, callers, work):
    """One caller's eGFRs, while others each do `work` again and again."""
    stop, random, seconds = threading.Event(), np.random.default_rng(), []

    def keep_busy():
        patients = 0
        while not stop.is_set():
            patients += work()
        return patients

    start = time.perf_counter()
    with ThreadPoolExecutor(CALLERS) as pool:
        busy = [pool.submit(keep_busy) for _ in range(callers)]
        try:
            while time.perf_counter() - start < SECONDS:
                age = random.uniform(20, 90)
                result, took = timed(client.score, MODEL, age=age, sex="F", creatinine="1 mg/dL")
                assert np.isclose(result["egfr"], egfr(age, 1, 1.0), rtol=1e-9)
                seconds.append(took)
                time.sleep(0.002)
        finally:
            stop.set()
    rate = sum(each.result() for each in busy) / (time.perf_counter() - start)
    p50, p99 = np.percentile(seconds, (50, 99)) * 1000
    return {"Calls": len(seconds), "p50 ms": p50, "p99 ms": p99, "Posteriors a second": rate}


def under_load(client, gateway, folder, slow):
    (patient,), many = draw(slow, 1).rows(), draw(slow, BATCH).frame

    def unseen(**options):  # so that the cache never answers
        return options | {"what_if_dialysate_volume": f"{np.random.uniform(20, 30)} L"}

    def single(**options):
        return slow.output in client.score(slow.name, options=unseen(**options), **patient).outputs

    def batch():
        return len(client.score_table(slow.name, many, options=unseen()))

    for load, callers, work, simulates in (
        ("Nothing", 0, single, False),
        (TOGETHER, CALLERS, single, True),
        (f"2 callers of batches of {BATCH} posteriors", 2, batch, False),
        (f"{CALLERS} callers of Stan", CALLERS, lambda: single(engine="stan"), False),
    ):
        with simulating(gateway, folder) if simulates else nullcontext():
            figures = quick_model_beside(client, callers, work)
        yield {"Beside": load, "Placement": gateway.placement} | figures


def fit_and_hit(client, slow):
    rows, medians = [draw(slow, 1).rows()[0] for _ in range(30)], {}
    for header, cached in (("A posterior, ms", False), ("The same from Redis, ms", True)):
        results, seconds = zip(*(timed(client.score, slow.name, **r) for r in rows), strict=True)
        assert all(result.cached == cached and not result.refusal for result in results)
        medians[header] = 1000 * statistics.median(seconds)
    return medians


def main():
    slow = next(model for model in bundled_models() if model.name == "phosphate-kinetics")
    latencies, hits = [], []
    for placement in PLACEMENTS:
        with workspace() as (processes, folder):
            gateway = start_gateway(processes, folder, placement)
            with Client(gateway.address, timeout=120) as client:
                hits.append({"Placement": placement} | fit_and_hit(client, slow))
                latencies += under_load(client, gateway, folder, slow)
    record("crowding", latencies)
    record("cache", hits)


if __name__ == "__main__":
    main()
