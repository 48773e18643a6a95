"""Checks on simulated patients: python -m nephron_phosphate.study

Whether the intervals cover the truth, and whether the paper's findings on study design hold.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import invgamma, truncnorm

from nephron.arrays import Floats
from nephron_phosphate import importance
from nephron_phosphate.estimator import summarise
from nephron_phosphate.fields import MULTIPLE_PASS, SINGLE_PASS
from nephron_phosphate.kinetics import MultiplePass, SinglePass, Treatment
from nephron_phosphate.parameters import Priors
from nephron_phosphate.recipe import PUBLISHED
from nephron_phosphate.sessions import Samples, Session, Timeline, expected, first_levels

KINETIC = ("cs", "ks", "kb")
FIRST_SAMPLE = 1.6  # mmol/L
ASSAY_SD = 0.05  # mmol/L: the paper's noise on synthetic data, read as an SD


def hourly(treatment: Treatment, *after: float, start: float = 0) -> Session:
    """A session to be sampled every hour, and at these hours after its end."""
    during = np.arange(treatment.duration // 1 + 1)
    blood = np.append(during, treatment.duration + np.array(after))
    bath = during[1:] if isinstance(treatment, MultiplePass) else during[:0]
    in_blood, in_bath = (Samples(t, np.full(len(t), FIRST_SAMPLE)) for t in (blood, bath))
    return Session(treatment, in_blood, in_bath, start)


_SINGLE, _MULTIPLE = SinglePass(4, vb=20, cd=0), MultiplePass(8, vb=20, vd=23)
DESIGNS: dict[str, list[Timeline]] = {
    "single pass": [[hourly(_SINGLE)]],
    "multiple pass": [[hourly(_MULTIPLE)]],
    "combined": [[hourly(_SINGLE)], [hourly(_MULTIPLE)]],
    "rebound at 45 min": [[hourly(_SINGLE, 0.75)]],
    "rebound at 45 min and 44 h": [[hourly(_SINGLE, 0.75, 44)]],
    "three sessions": [[hourly(_SINGLE, 0.75, start=start) for start in (0, 48, 96)]],
}


def positive(mean: float | Floats, sd: float, random: np.random.Generator) -> Floats:
    return np.asarray(truncnorm.ppf(random.random(np.shape(mean)), -mean / sd, np.inf, mean, sd))


def draw_truth(priors: Priors, random: np.random.Generator) -> dict[str, float]:
    variance = invgamma.ppf(random.random(), priors.noise.shape, scale=priors.noise.scale)
    return {
        "cs": float(positive(FIRST_SAMPLE, priors.cs_sd, random)),
        "ks": float(positive(priors.ks.mean, priors.ks.sd, random)),
        "kb": float(positive(priors.kb.mean, priors.kb.sd, random)),
        "sigma": float(np.sqrt(variance)),
    }


def observe(
    design: Sequence[Timeline],
    truth: Mapping[str, float],
    random: np.random.Generator,
    *,
    steady: bool = False,
) -> list[Timeline]:
    """Fills a design with measurements. As in the model, the first sample is given and the true
    start lies about it; or, if `steady`, the true start is Cs, and is measured like the rest."""
    timelines: list[Timeline] = []
    for timeline, first in zip(design, first_levels(design), strict=True):
        start = truth["cs"] if steady else positive(first, truth["sigma"], random)
        curve = expected(timeline, np.array([truth["ks"]]), np.array([truth["kb"]]))
        levels = positive(curve.at(truth["cs"], start)[:, 0], truth["sigma"], random)
        levels[0] = levels[0] if steady else first
        left = iter(levels)

        def taken(samples: Samples, left: Iterator[float] = left) -> Samples:
            return replace(samples, levels=np.fromiter(left, float, len(samples.times)))

        timelines.append([replace(s, blood=taken(s.blood), bath=taken(s.bath)) for s in timeline])
    return timelines


def as_samples(timelines: Sequence[Timeline]) -> list[dict[str, str]]:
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
        by_time = defaultdict[float, dict[str, str]](about.copy)
        for name, taken in (("phosphate", session.blood), ("dialysate_phosphate", session.bath)):
            for time, level in zip(taken.times, taken.levels, strict=True):
                by_time[time] |= {"time": f"{time} h", name: f"{level} mmol/L"}
        samples += [by_time[time] for time in sorted(by_time)]
    return samples


def fit(timelines: Sequence[Timeline]) -> dict[str, float]:
    return summarise(timelines, importance.infer(timelines, PUBLISHED), PUBLISHED)


def coverage(patients: int) -> dict[str, float]:
    """The share of 95% intervals that hold the truth, and of misfits, which count like the rest.
    Patients take the designs in turn."""
    random, designs, rows = np.random.default_rng(0), list(DESIGNS.values()), []
    for patient in range(patients):
        truth = draw_truth(PUBLISHED, random)
        found = fit(observe(designs[patient % len(designs)], truth, random))
        covered = {n: found[f"{n}_low"] <= true <= found[f"{n}_high"] for n, true in truth.items()}
        rows.append(covered | {"misfits": found["sigma"] > PUBLISHED.max_sigma})
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def widths(patients: int, sigma: float = ASSAY_SD) -> dict[str, dict[str, float]]:
    """For each design, the mean of posterior SD over posterior mean, on the same patients."""
    random = np.random.default_rng(0)
    truths = [draw_truth(PUBLISHED, random) | {"sigma": sigma} for _ in range(patients)]
    table = {}
    for name, design in DESIGNS.items():
        fits = [fit(observe(design, truth, random, steady=True)) for truth in truths]
        table[name] = {n: float(np.mean([f[f"{n}_sd"] / f[n] for f in fits])) for n in KINETIC}
    return table


def _line(title: str, shares: Mapping[str, float]) -> str:
    return f"{title:28}" + "  ".join(f"{name} {share:5.1%}" for name, share in shares.items())


if __name__ == "__main__":
    print(_line("coverage, 2,000 patients", coverage(2000)))
    # The paper's three sessions were the means of 25 patients, which are five times less noisy.
    for sigma in (ASSAY_SD, ASSAY_SD / 5):
        print(f"relative posterior SD at a noise of {sigma:g} mmol/L, mean of 200 patients:")
        for title, shares in widths(200, sigma).items():
            print(_line(title, shares))
