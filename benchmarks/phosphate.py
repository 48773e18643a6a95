"""A phosphate posterior beside Stan's: python -m benchmarks.phosphate

Stan runs at its defaults, 4 chains of 1,000 warm-up and 1,000 kept draws, on every core. Compiling
is not timed. Nephron runs on one core, and its time includes intake and every output.
"""

import statistics
from collections import defaultdict

import cmdstanpy
import numpy as np

from benchmarks.figures import QUICK, record
from benchmarks.gateways import PEERS
from benchmarks.timing import timed
from nephron import Version
from nephron.rows import plain, row_of
from nephron.runtime import stan
from nephron_phosphate import nuts, plugin
from nephron_phosphate.fields import MULTIPLE_PASS, SINGLE_PASS
from nephron_phosphate.kinetics import SinglePass
from nephron_phosphate.recipe import PUBLISHED
from nephron_phosphate.research import experiments

MODEL = "phosphate-kinetics"
DESIGNS = ("single pass", "multiple pass", "combined")
PROGRAMS = (PEERS / "phosphate_rk45.stan", nuts.PROGRAM)
PATIENTS = 1 if QUICK else 3
TRUTH = {"cs": 1.6, "ks": 8.0, "kb": 7.5, "sigma": experiments.ASSAY_SD}
RANDOM = np.random.default_rng(0)


def as_samples(timelines):
    """Timelines as a request's samples: independent sessions, or one timeline."""
    samples = []
    for number, session in enumerate((s for timeline in timelines for s in timeline), 1):
        treatment = session.treatment
        about = {
            "session": str(number),
            "duration": f"{treatment.duration} h",
            "distribution_volume": f"{treatment.vb} L",
            **({"session_start": f"{session.start} h"} if len(timelines[0]) > 1 else {}),
        }
        if isinstance(treatment, SinglePass):
            about |= {"mode": SINGLE_PASS, "dialysate_phosphate": f"{treatment.cd} mmol/L"}
        else:
            about |= {"mode": MULTIPLE_PASS, "dialysate_volume": f"{treatment.vd} L"}
        by_time = defaultdict(about.copy)
        for name, taken in (("phosphate", session.blood), ("dialysate_phosphate", session.bath)):
            for time, level in zip(taken.times, taken.levels, strict=True):
                by_time[time] |= {"time": f"{time} h", name: f"{level} mmol/L"}
        samples += [by_time[time] for time in sorted(by_time)]
    return samples


def invent(design):
    return experiments.observe(experiments.DESIGNS[design], TRUTH, RANDOM, steady=True)


def stan_means(model, timelines):
    fit = model.sample(nuts.data_of(timelines, PUBLISHED), seed=1, show_progress=False)
    return {name: fit.stan_variable(name).mean() for name in experiments.KINETIC}


def beside_stan(design, scorer, peers):
    seconds = []
    for timelines in (invent(design) for _ in range(PATIENTS)):
        rows = [row_of({"samples": as_samples(timelines)})]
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
