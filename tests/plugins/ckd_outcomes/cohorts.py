"""Invented patients whose two hazards are known, and fits to them."""

import numpy as np
import polars as pl

from nephron import FollowUp, Labels
from nephron_ckd_outcomes.hazards import CompetingHazards, Knots

EGFR, ACR = "egfr [mL/min/1.73m2]", "acr [mg/g]"
EVERYONE = {"age": (18, 120), "egfr": (1, 60), "acr": (0.05, 30_000)}
# Male sex, a decade of age, log eGFR and log ACR; then the hazard a year at 70, 30 and 300.
KRT, DEATH = (0.3, -0.3, -2, 0.4, 0.04), (0.2, 0.7, -0.4, 0.1, 0.06)


def invent(size, seed=0, krt=KRT, death=DEATH, shapes=(1, 1), longest=9):
    """Weibull times to each event, and follow-up that is uniform up to `longest` years.

    With both shapes 1, the columns that start with `true_` are the true risks.
    """
    draws = np.random.default_rng(seed)
    male, age = draws.random(size) < 0.5, draws.uniform(35, 90, size)
    egfr, acr = draws.uniform(10, 59, size), draws.lognormal(5, 1.5, size).clip(1, 20_000)
    terms = np.array([male, (age - 70) / 10, np.log(egfr / 30), np.log(acr / 300)])
    rates = np.array([cause[-1] * np.exp(cause[:-1] @ terms) for cause in (krt, death)])
    times = (draws.exponential(size=(2, size)) / rates) ** (1 / np.array(shapes)[:, None])
    times = np.vstack([times, draws.uniform(0, longest, size)])
    columns = {"age": age, "sex": np.where(male, "M", "F"), EGFR: egfr, ACR: acr}
    columns |= {"krt": times.argmin(0) == 0, "death": times.argmin(0) == 1}
    for name, rate in zip(("risk", "death"), rates, strict=True):
        for years in (2, 5):
            either = 1 - np.exp(-years * rates.sum(0))
            columns[f"true_{name}_{years}y"] = rate / rates.sum(0) * either
    return pl.DataFrame(columns | {"followup_years": times.min(0)})


def terms_of(frame):
    numbers = (frame[name].to_numpy() for name in ("age", EGFR, ACR))
    return Knots().terms((frame["sex"] == "M").to_numpy(), *numbers)


def followup_of(frame):
    codes = frame["krt"].to_numpy() + 2 * frame["death"].to_numpy()
    time, strata = frame["followup_years"].to_numpy(), np.zeros(len(frame), int)
    return FollowUp(time, Labels(["", "krt", "death"], codes), "krt", 5, strata)


def model_of(krt, death):
    return CompetingHazards(krt=krt, death=death, supported=EVERYONE)
