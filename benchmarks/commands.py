"""The commands, as whole processes, with their peak memory: python -m benchmarks.commands"""

import time
from itertools import count

import numpy as np
import polars as pl

from benchmarks.figures import QUICK, record
from benchmarks.gateways import BIN, HOST, MODEL, start_gateway, workspace
from benchmarks.timing import family, run_command, timed
from nephron_cli.launcher.processes import Processes
from tests.support import blocks

ROUNDS = 1 if QUICK else 3
COHORT = BIN.parents[1] / "examples" / "invented_cohort.csv"
PATIENT = [MODEL, "age=60", "sex=F", "creatinine=106 umol/L"]
UNIT = ["--unit", "mgfr=mL/min/1.73m2"]


def start_up(folder, placement):
    """Seconds until it is ready, and the megabytes that it and its children then hold."""
    with Processes(HOST) as processes:
        gateway, seconds = timed(start_gateway, processes, folder, placement)
        time.sleep(0.5)
        return seconds, sum(p.memory_info().rss for p in family(gateway.child.process.pid)) / 1e6


def write_cohort(path, size):
    """The example's patients drawn again, and moved a little so that none comes twice."""
    random, cohort = np.random.default_rng(size), pl.read_csv(COHORT).drop("patient_id")
    drawn = cohort.sample(size, with_replacement=True, seed=size)
    moved = ("creatinine [umol/L]", "mgfr")
    drawn.with_columns(
        (pl.col(name) * random.lognormal(0, 0.02, size)).round(4) for name in moved
    ).write_csv(path)
    return path


def write_import(folder):
    """The example of weights from elsewhere."""
    folder.mkdir()
    for name, language in (("model.toml", "toml"), ("parameters.json", "json")):
        (folder / name).write_text(blocks("docs/ann-gfr.md", language)[0])
    return folder


def main():
    costs, growth, serial = {}, [], count()
    with workspace() as (processes, folder):

        def run(name, *words, statuses=(0,), home="local"):
            words = [BIN / "nephron", *map(str, words)]
            cost = run_command(words, statuses, NEPHRON_HOME=folder / home, BENTOML_HOME=folder)
            costs.setdefault(name, []).append((cost.seconds, cost.peak_megabytes))
            return cost.seconds

        def grow(name, size, words):
            few, many = (
                run(f"{name}, {rows:,} rows", *words(rows), statuses=(0, 1))
                for rows in (size, 10 * size)
            )
            work = {"Work": f"`nephron {name}`", "Rows": size, "Seconds": few}
            growth.append(work | {"With ten times the rows": many, "Ratio": many / few})

        costs["up, first start"] = [start_up(folder, "local")]
        costs["up, second start"] = [start_up(folder, "local") for _ in range(ROUNDS)]
        costs["up --services, first start"] = [start_up(folder, "remote")]
        server = ["--server", start_gateway(processes, folder, "local").address]
        for _ in range(ROUNDS):
            run("--help", "--help")
            for name, words in (("score, one patient", PATIENT), ("describe", [MODEL])):
                run(name, name.partition(",")[0], *words)
                run(f"{name}, with --server", name.partition(",")[0], *words, *server)
            run("models", "models")
            run("models, with --server", "models", *server)

        def cohort(rows):
            return [write_cohort(folder / f"cohort-{next(serial)}.csv", rows), *UNIT]

        grow("train", 1500, lambda n: ["train", "ann-gfr", *cohort(n), "--name", "ann-gfr"])
        grow("evaluate", 100_000, lambda n: ["evaluate", MODEL, *cohort(n)])
        grow("recalibrate", 2000, lambda n: ["recalibrate", MODEL, *cohort(n), "--name", "own"])
        drawn = ["simulate", "b2m", "--seed", "1", "-o", folder / "cohort.parquet", "--patients"]
        grow("simulate", 100_000, lambda n: [*drawn, n])
        run("promote", "promote", "ann-gfr@3", "--reason", "A benchmark")
        run("rollback", "rollback", "ann-gfr", "--reason", "A benchmark")
        run("history", "history", "ann-gfr")
        run("compare, 1,500 rows", "compare", "ann-gfr", *cohort(1500))
        run("register", "register", write_import(folder / "import"))
        run("backup", "backup", folder / "backup.zip")
        run("restore", "restore", folder / "backup.zip", home="restored")
        run("plugin check", "plugin", "check", "equations")
        run("bento build", "bento", "build", "equations")
        run("simulators", "simulators")
        run("shadow", "shadow", *server)
        run("status", "status", *server)
        run("audit", "audit")
        run("demo", "demo")
    medians = {name: np.median(runs, axis=0) for name, runs in costs.items()}
    record("commands", [{"Command": n, "Seconds": s, "MB": mb} for n, (s, mb) in medians.items()])
    record("command-growth", growth)


if __name__ == "__main__":
    main()
