"""The targets, and how each is read from the recorded figures."""

from benchmarks.contenders import ECHO, LOCAL, REMOTE
from benchmarks.crowding import TOGETHER
from benchmarks.figures import short

MLSERVER, BENTOML, MLFLOW = "MLServer", "BentoML", "mlflow models serve"
LONE, CROWD, STREAM, BATCH = "single, 1 caller", "single, 32 callers", "stream", "batch"
# The work, our system and its load, the peer and the loads of which its best counts, the ratio.
RACES = (
    ("Single calls, 32 callers", LOCAL, CROWD, MLSERVER, CROWD, 2.5),
    ("Single calls, 32 callers", LOCAL, CROWD, MLFLOW, CROWD, 10),
    ("`ScoreStream`, one patient a message", LOCAL, STREAM, MLSERVER, ("single", STREAM), 5),
    ("Batches of 10,000", LOCAL, BATCH, MLSERVER, BATCH, 2.5),
    ("Single calls through BentoML", REMOTE, CROWD, BENTOML, "single", 2),
    ("Batches through BentoML", REMOTE, BATCH, BENTOML, BATCH, 10),
)


def best(runs, system, loads):
    """The system's fastest run at any load whose name begins so. For one caller, its quickest."""
    own = [run for run in runs if run["system"] == system and run["load"].startswith(loads)]
    return max(own, key=lambda run: -run["p50"] if loads == LONE else run["rate"], default=None)


def _row(work, target, measured, is_met):
    return {
        "Work": work,
        "Target": target,
        "Measured": measured,
        "Met": "yes" if is_met else "**no**",
    }


def _at_most(work, limit, found, unit):
    return _row(work, f"at most {limit:g}{unit}", f"{short(found)}{unit}", found <= limit)


def targets(tables):
    yield from _of_serving(tables["serving"])
    for run in tables["crowding"]:
        if run["Beside"] == TOGETHER:
            work = f"A quick model's p99 beside posteriors and a simulation, {run['Placement']}"
            yield _at_most(work, 20, run["p99 ms"], " ms")
    costs = {run["Command"]: run for run in tables["commands"]}
    patient, start = costs["score, one patient, with --server"], costs["up, second start"]
    yield _at_most("`nephron --help`", 0.3, costs["--help"]["Seconds"], " s")
    yield _at_most("One patient against a running gateway", 1, patient["Seconds"], " s")
    yield _at_most("`nephron up`, second start", 3, start["Seconds"], " s")
    yield _at_most("Its memory, with Redis", 350, start["MB"], " MB")
    worst = max(tables["growth"], key=lambda run: run["Ratio"])
    yield _at_most(f"Ten times the rows, at worst ({worst['Work']})", 11, worst["Ratio"], "x")


def _of_serving(runs):
    for work, system, load, peer, loads, wanted in RACES:
        ours = best(runs, system, load)["rate"]
        ratio = ours / best(runs, peer, loads)["rate"]
        measured = f"{short(ratio)}x"
        if load == STREAM:
            measured += f", or {short(ours / best(runs, peer, CROWD)['rate'])}x its single calls"
        yield _row(work, f"{wanted:g}x {peer} at its best", measured, ratio >= wanted)
    ratio = best(runs, LOCAL, LONE)["p50"] / best(runs, ECHO, LONE)["p50"]
    yield _at_most("One caller's p50, to a bare gRPC echo's", 1.4, ratio, "x")


def ceilings(runs):
    """What a server that does no work scores on each target, under the same load generator."""
    for work, _, load, peer, loads, wanted in RACES:
        ratio = best(runs, ECHO, load)["rate"] / best(runs, peer, loads)["rate"]
        yield {"Work": work, "Target": f"{wanted:g}x {peer}", "The echo": f"{short(ratio)}x"}


def profile(runs):
    """Microseconds of CPU for one request. The echo's stand for gRPC's own part of the gateway."""
    for load in (LONE, CROWD, STREAM, BATCH):
        transport = best(runs, ECHO, load)["cpu"]
        for system in (LOCAL, REMOTE):
            run = best(runs, system, load)
            parts = {
                "Load generator": run["caller"],
                "The echo's server": transport,
                "The gateway, beyond that": run["cpu"] - run["Redis"] - run["BentoML"] - transport,
                "Redis": run["Redis"],
                "BentoML service": run["BentoML"],
            }
            microseconds = {part: round(1e6 * seconds) for part, seconds in parts.items()}
            yield {"Load": load.capitalize(), "System": system} | microseconds
