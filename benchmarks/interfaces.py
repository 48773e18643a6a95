"""Every bundled model through each interface: python -m benchmarks.interfaces [MODEL]...

Each way takes ten times the rows at every step, while the next step promises to fit its budget.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from benchmarks import ways
from benchmarks.figures import QUICK, record
from benchmarks.gateways import MODEL, PLACEMENTS, start_gateway, workspace
from benchmarks.mllp import Listener, takes_messages
from benchmarks.patients import bundled_models, draw
from tests.services.labfeed.support import Destination

MILLION = 1_000_000
# One model of each kind has the larger budget. The others share its code.
FEATURED = (MODEL, "kfre-4", "ann-gfr", "panel-egfr", "pk-rrf", "progres-ckd-24")
FEATURED += ("phosphate-kinetics",)
FEATURED_SECONDS, OTHER_SECONDS, LATE_SECONDS = 3, 1, 0.1
LATE_AFTER_SECONDS = 0 if QUICK else 480
UNCACHED = 100_000  # rows, from which the ways can share their patients


class Way(NamedTuple):
    interface: str
    placement: str
    most: int  # rows
    run: Callable


def served_ways(gateway, listener):
    functions = {
        "Score": (1000, ways.grpc_single),
        "ScoreStream": (1000, ways.grpc_stream),
        "ScoreBatch": (MILLION, ways.grpc_batch),
        "Client.score": (1000, ways.client_score),
        "score_table": (MILLION, ways.client_table),
    }
    if gateway.placement == "remote":
        functions["JSON /score"] = 1000, ways.json_single
        functions["JSON /score_batch"] = MILLION, ways.json_batch
    for name, (most, function) in functions.items():
        yield Way(name, gateway.placement, most, partial(function, gateway=gateway))
    yield Way("MLLP", gateway.placement, 1000, listener.score)


_shared = lru_cache(2)(draw)


def patients_for(model, size):
    return (_shared if size >= UNCACHED else draw)(model, size)


def climb(way, model, budget):
    """Seconds by rows. A single row's are the median of three, which leaves out a cold start."""
    seconds, size = {1: statistics.median(way.run(draw(model, 1)) for _ in range(3))}, 1
    while size < way.most and 10 * seconds[size] - 9 * seconds[1] < budget:
        if model.scorer.spec.slow and 10 * seconds[size] > budget:  # even one row is mostly work
            break
        size *= 10
        seconds[size] = way.run(patients_for(model, size))
    return seconds


def time_model(model, served, commands, budget):
    found = {}
    for way in served:
        if way.interface != "MLLP" or takes_messages(model):
            found[way] = climb(way, model, budget)
    # A command is mostly its start-up, so it goes straight to the size that a table reached.
    most = max(max(times) for way, times in found.items() if way.interface == "score_table")
    sizes = [most] if budget == LATE_SECONDS else sorted({1, min(1000, most), most})
    for way in commands:
        found[way] = {size: way.run(patients_for(model, size)) for size in sizes}
    return [
        {"model": model.name, "interface": way.interface, "placement": way.placement}
        | {"most": way.most, "seconds": seconds}
        for way, seconds in found.items()
    ]


def growth(model, served):
    sizes = {"ScoreStream": 300, "ScoreBatch": 100_000, "score_table": 100_000}
    sizes["JSON /score_batch"] = 10_000
    for way in served:
        if size := sizes.get(way.interface, 0) // (10 if QUICK else 1):
            rounds = [[way.run(patients_for(model, n)) for n in (size, 10 * size)] for _ in "123"]
            few, many = map(statistics.median, zip(*rounds, strict=True))
            work = {"Work": f"`{way.interface}`, {way.placement}", "Rows": size, "Seconds": few}
            yield work | {"With ten times the rows": many, "Ratio": many / few}


def main():
    begun, everything = time.monotonic(), {model.name: model for model in bundled_models()}
    named = [word for word in sys.argv[1:] if word != "--quick"]
    models = [everything[name] for name in named or dict.fromkeys([*FEATURED, *everything])]
    with workspace() as (processes, folder), Destination() as destination:
        command = partial(ways.command, folder)
        served, commands = [], [Way("score", "local", MILLION, partial(command, gateway=None))]
        for placement in PLACEMENTS:
            gateway = start_gateway(processes, folder, placement)
            listener = Listener(processes, folder, gateway, models, destination)
            served += served_ways(gateway, listener)
            commands += [
                Way("score --server", placement, MILLION, partial(command, gateway=gateway))
            ]
        if not named:
            record("growth", list(growth(everything[MODEL], served)))
        rows = []
        for done, model in enumerate(models):
            budget = FEATURED_SECONDS if model.name in FEATURED else OTHER_SECONDS
            # Each model that is left needs a few seconds, even on the smallest budget.
            is_late = time.monotonic() - begun + 5 * (len(models) - done) > LATE_AFTER_SECONDS
            rows += time_model(model, served, commands, LATE_SECONDS if is_late else budget)
            print(f"{model.name} is done at {time.monotonic() - begun:.0f} s", flush=True)
            if not named:
                record("interfaces", rows, show=False)
        if named:  # which leaves the page's figures alone
            print(*rows, sep="\n")


if __name__ == "__main__":
    main()
