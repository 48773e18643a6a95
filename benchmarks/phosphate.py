"""A phosphate posterior beside Stan's: python -m benchmarks.phosphate

Stan runs at its defaults, 4 chains of 1,000 warm-up and 1,000 kept draws, on every core. Compiling
is not timed. Nephron runs on one core, and its time includes intake and every output.
"""

import statistics

import cmdstanpy
import numpy as np

from benchmarks.figures import QUICK, record
from benchmarks.gateways import PEERS
from benchmarks.timing import timed
from nephron import Version
from nephron.rows import plain, row_of
from nephron.runtime import stan
from nephron_phosphate import nuts, plugin, study
from nephron_phosphate.recipe import PUBLISHED

MODEL = "phosphate-kinetics"
DESIGNS = ("single pass", "multiple pass", "combined")
PROGRAMS = (PEERS / "phosphate_rk45.stan", nuts.PROGRAM)
PATIENTS = 1 if QUICK else 3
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
    return {
        "Design": design.capitalize(),
        "Nephron": 1000 * ours,
        "Stan with RK45": 1000 * rk45,
        "Stan with the closed form": 1000 * closed,
        "Times RK45": rk45 / ours,
        "Times the closed form": closed / ours,
    }


def main():
    stan.install()
    cmdstanpy.disable_logging()
    peers = [cmdstanpy.CmdStanModel(exe_file=stan.compiled(program)) for program in PROGRAMS]
    scorer = Version.read(plugin.bundled / f"{MODEL}.json").load()
    record("phosphate", [beside_stan(design, scorer, peers) for design in DESIGNS])


if __name__ == "__main__":
    main()
