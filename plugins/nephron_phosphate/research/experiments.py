"""On simulated patients: the intervals' coverage, and the paper's findings on study design."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import invgamma, truncnorm

from nephron.arrays import Floats
from nephron_phosphate import importance
from nephron_phosphate.estimator import summarise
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
