"""Invented cohorts whose truth is known."""

import numpy as np
import polars as pl

from nephron.simulation import simulate
from nephron.validation.cohort import Cohort
from tests.support import shared_data

MGFR = "mgfr [mL/min/1.73m2]"
FOLLOWUP = "followup [a]"
UREA_CLEARANCE = "urea_clearance [mL/min]"


def gfr_frame(size, seed=0, scale=80.0, noise=0.12):
    """Measured GFR is `scale` / creatinine, and 20% less in women."""
    draws = np.random.default_rng(seed)
    female, creatinine = draws.random(size) < 0.5, draws.lognormal(0.2, 0.4, size).clip(0.45, 6)
    mgfr = scale * np.where(female, 0.8, 1) / creatinine * draws.lognormal(0, noise, size)
    columns = {"age": draws.uniform(20, 85, size), "sex": np.where(female, "F", "M")}
    return pl.DataFrame(columns | {"creatinine [mg/dL]": creatinine, MGFR: mgfr.clip(2, 280)})


def gfr_cohort(*arguments, **keywords):
    return Cohort(gfr_frame(*arguments, **keywords))


def _kidney_patients(size, draws):
    """Their columns, and KFRE-4's hazard ratio."""
    age, male = draws.uniform(30, 85, size), draws.random(size) < 0.5
    egfr, acr = draws.uniform(8, 40, size), draws.lognormal(5.5, 1.2, size).clip(1, 9000)
    predictor = -0.2201 * (age / 10 - 7.036) + 0.2467 * (male - 0.5642)
    predictor += -0.5567 * (egfr / 5 - 7.222) + 0.451 * (np.log(acr) - 5.137)
    columns = {"age": age, "sex": np.where(male, "M", "F"), "region": "other"}
    return columns | {"egfr [mL/min/1.73m2]": egfr, "acr [mg/g]": acr}, np.exp(predictor)


def risk_frame(size, seed=0, odds_ratio=1.0, lost=0.0):
    """Events follow KFRE-4 at two years, with its odds multiplied by `odds_ratio`."""
    draws = np.random.default_rng(seed)
    columns, hazard_ratio = _kidney_patients(size, draws)
    odds = odds_ratio * (0.9832**-hazard_ratio - 1)
    event = draws.random(size) < odds / (1 + odds)
    followup = np.where(event, draws.uniform(0.1, 2, size), 3)
    leaves = draws.random(size) < lost
    early = leaves & (followup > 1)
    return pl.DataFrame(
        columns | {"krt": event & ~early, "followup [a]": np.where(early, 1, followup)}
    )


def followed_frame(size, seed=0, hazard=1.0, last_contact=(0, 6.5)):
    """KFRE-4 is the true risk at both horizons, with its hazard multiplied by `hazard`.

    Those who never need dialysis die, the old sooner. Last contact is uniform between two times.
    The columns `true_2y` and `true_5y` hold each patient's risk.
    """
    draws = np.random.default_rng(seed)
    columns, hazard_ratio = _kidney_patients(size, draws)
    hazard_ratio *= hazard
    cumulative = -np.log([1, 0.9832, 0.9365, 0.9])
    krt = np.interp(draws.exponential(size=size) / hazard_ratio, cumulative, [0, 2, 5, 7], 0, 99)
    death = np.where(krt < 99, 99, draws.exponential(8 * np.exp((70 - columns["age"]) / 20)))
    time = np.minimum(np.minimum(krt, death), draws.uniform(*last_contact, size))
    columns |= {"true_2y": 1 - 0.9832**hazard_ratio, "true_5y": 1 - 0.9365**hazard_ratio}
    return pl.DataFrame(columns | {"krt": time == krt, "death": time == death, FOLLOWUP: time})


def leicester():
    return pl.read_csv(shared_data("cohorts/leicester.csv")).select(
        *("age", "acr_mgmmol", "death"),
        pl.col("epi").alias("egfr [mL/min/1.73m2]"),
        sex=pl.col("male").replace_strict({1: "M", 0: "F"}),
        krt="rrt",
        followup_years="time",
    )


def salford():
    names = {"egfr": "egfr [mL/min/1.73m2]", "esrd": "krt", "upcr_mg_mmol": "pcr_mg_mmol"}
    return pl.read_csv(shared_data("cohorts/salford.csv")).rename(names)


def dialysis_frame(size, seed=0, **population):
    """Simulated, but not marked so, to stand in for a site's file.

    Creatinine and urea fall as kidney function rises, and cystatin C is noise.
    """
    frame = simulate("b2m", size, seed, population).filter(pl.col("status") == "ok")
    draws, rrf = np.random.default_rng(seed), frame["rrf [mL/min]"].to_numpy()
    measured = ("b2m_pre", "b2m_post", "weight", "duration", "ultrafiltration", "urea_clearance")
    markers = {
        "creatinine [mg/dL]": 11 / (1 + rrf / 4) * draws.lognormal(0, 0.15, len(rrf)),
        "urea [mmol/L]": 24 / (1 + rrf / 20) * draws.lognormal(0, 0.2, len(rrf)),
        "cystatin_c [mg/L]": draws.lognormal(1.6, 0.15, len(rrf)),
    }
    kept = frame.select("sessions_per_week", pl.col(rf"^({'|'.join(measured)}) \[.*$"))
    return kept.hstack(pl.DataFrame(markers))
