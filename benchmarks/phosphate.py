"""A phosphate posterior beside Stan's, and in a gateway: python -m benchmarks.phosphate

Stan runs at its defaults, 4 chains of 1,000 warm-up and 1,000 kept draws, on every core. Compiling
is not timed. Nephron runs on one core, and its time includes intake and every output.
"""

import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cmdstanpy
import grpc
import numpy as np

from benchmarks.contenders import HOST, PEERS, start_nephron
from benchmarks.timing import timed
from nephron import Client, Version, stan, wire
from nephron.rows import plain, row_of, stack
from nephron.v1 import gateway_pb2
from nephron.v1.gateway_pb2_grpc import GatewayServiceStub
from nephron_cli.display import console, grid
from nephron_cli.processes import Processes
from nephron_phosphate import nuts, plugin, study
from nephron_phosphate.recipe import PUBLISHED

MODEL = "phosphate-kinetics"
DESIGNS = ("single pass", "multiple pass", "combined")
PROGRAMS = (PEERS / "phosphate_rk45.stan", nuts.PROGRAM)
PATIENTS, CALLS, CALLERS, BATCH, SECONDS = 3, 100, 8, 300, 4
TRUTH = {"cs": 1.6, "ks": 8.0, "kb": 7.5, "sigma": study.ASSAY_SD}
RANDOM = np.random.default_rng(0)


def invent(design):
    return study.observe(study.DESIGNS[design], TRUTH, RANDOM, steady=True)


def stan_means(model, timelines):
    fit = model.sample(nuts.data_of(timelines, PUBLISHED), seed=1, show_progress=False)
    return {name: fit.stan_variable(name).mean() for name in study.KINETIC}


def beside_stan(design, scorer, peers):
    seconds = []
    for timelines in (invent(design) for _ in range(PATIENTS)):
        rows = [row_of({"samples": study.as_samples(timelines)})]
        ours = [timed(scorer.score_rows, rows, {}) for _ in range(9)]
        theirs = [timed(stan_means, peer, timelines) for peer in peers]
        found = plain(ours[0][0][0])
        for means, _ in theirs:
            assert all(abs(means[n] - found[n]) < 0.2 * found[f"{n}_sd"] for n in means)
        seconds.append([statistics.median(s for _, s in ours), *(s for _, s in theirs)])
    ours, rk45, closed = np.median(seconds, axis=0)
    times = (f"{each * 1000:,.1f}" for each in (ours, rk45, closed))
    return design, *times, f"{rk45 / ours:,.0f}x", f"{closed / ours:,.0f}x"


def hit_and_fit(design, call):
    """Requests are encoded before the clock starts."""
    requests = []
    for _ in range(CALLS):
        request = gateway_pb2.ScoreRequest(model=MODEL)
        wire.write_row(row_of({"samples": study.as_samples(invent(design))}), request.inputs)
        requests.append(request.SerializeToString())
    medians = []
    for cached in (False, True):
        answers, seconds = zip(*(timed(call, request) for request in requests), strict=True)
        responses = map(gateway_pb2.ScoreResponse.FromString, answers)
        assert all(r.cached == cached and "cs" in r.outputs for r in responses)
        medians.append(statistics.median(seconds) * 1000)
    fit, hit = medians
    return design, f"{fit:.2f}", f"{hit:.2f}", f"{fit / hit:.1f}x"


def quick_model_beside(load, callers, work, client):
    """One caller's eGFRs, while others keep the phosphate model busy with new patients."""
    stop = threading.Event()

    def keep_busy():
        patients = 0
        while not stop.is_set():
            patients += work()
        return patients

    seconds, start = [], time.perf_counter()
    with ThreadPoolExecutor(CALLERS) as pool:
        busy = [pool.submit(keep_busy) for _ in range(callers)]
        while time.perf_counter() - start < SECONDS:
            patient = {"age": RANDOM.uniform(20, 90), "sex": "F", "creatinine": "1 mg/dL"}
            seconds.append(timed(client.score, "ckd-epi-2021-cr", **patient)[1])
            time.sleep(0.002)
        stop.set()
    rate = sum(each.result() for each in busy) / (time.perf_counter() - start)
    return load, *(f"{ms:.1f}" for ms in np.percentile(seconds, (50, 99)) * 1000), f"{rate:.0f}"


def under_load(client, stub):
    samples = study.as_samples(invent("multiple pass"))
    many = stack([row_of({"samples": samples})] * BATCH)

    def new_volume():
        return f"{np.random.default_rng().uniform(20, 30)} L"

    def single(**options):
        options["what_if_dialysate_volume"] = new_volume()  # so that the cache never answers
        return "cs" in client.score(MODEL, samples=samples, options=options).outputs

    def batch():
        options = row_of({"what_if_dialysate_volume": new_volume()})
        return wire.read_answers(stub.ScoreBatch(wire.batch_request(MODEL, many, options))).size

    return [
        quick_model_beside("none", 0, single, client),
        quick_model_beside(f"{CALLERS} callers", CALLERS, single, client),
        quick_model_beside(f"2 callers, batches of {BATCH}", 2, batch, client),
        quick_model_beside(
            f"{CALLERS} callers of Stan", CALLERS, lambda: single(engine="stan"), client
        ),
    ]


def in_gateway(folder, services):
    with Processes(HOST) as processes:
        (gateway,) = start_nephron(processes, folder, services)
        processes.wait_until_listening()
        console().print(f"\nnephron {gateway.configuration}")
        with grpc.insecure_channel(gateway.address) as channel, Client(gateway.address) as client:
            call = channel.unary_unary(gateway.single.path)
            rows = [hit_and_fit(design, call) for design in DESIGNS]
            console().print(grid(("over gRPC", "fit, ms", "Redis hit, ms", "ratio"), rows))
            headers = ("phosphate load", "eGFR p50, ms", "eGFR p99, ms", "posteriors a second")
            console().print(grid(headers, under_load(client, GatewayServiceStub(channel))))


def main():
    stan.install()
    cmdstanpy.disable_logging()
    peers = [cmdstanpy.CmdStanModel(exe_file=stan.compiled(program)) for program in PROGRAMS]
    scorer = Version.read(plugin.bundled / f"{MODEL}.json").load()
    headers = ("ms a patient", "Nephron", "Stan, RK45", "Stan, closed form", "to RK45", "to closed")
    console().print(grid(headers, [beside_stan(design, scorer, peers) for design in DESIGNS]))
    with tempfile.TemporaryDirectory() as folder:
        for services in (False, True):
            in_gateway(Path(folder), services)


if __name__ == "__main__":
    main()
