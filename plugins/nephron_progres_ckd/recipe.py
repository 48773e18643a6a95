"""Writes the bundled versions: python -m nephron_progres_ckd.recipe LEICESTER.csv SALFORD.csv

Prints the figures that docs/progres-ckd.md gives.
"""

import sys
from itertools import product

import numpy as np
import polars as pl

from nephron import Target, Version
from nephron.arrays import Floats, folds
from nephron.quantities import SETTING
from nephron.recipes import Cohort, Records, bundle, load, train, uk_cohorts
from nephron.recipes.uk_cohorts import EGFR, LICENCE, ORIGIN, summarise_aucs, swap_settings
from nephron.statistics.risk import auc, summary
from nephron_progres_ckd.trainer import EGFR_BELOW, TRAINER

REPEATS, FOLDS = 5, 5
NOTES = [
    "These are Nephron's own weights, on the few of the paper's variables that two UK cohorts "
    "hold. They are not the authors', whose accuracy says nothing of these.",
    LICENCE,
]


def read_cohorts(leicester: str, salford: str) -> pl.DataFrame:
    causes = ["diabetic_kidney_disease", "hypertensive_kidney_disease", "glomerulonephritis"]
    causes.append("polycystic_kidney_disease")
    flags = {"dm": "diabetes", "htn": "hypertension", "hf": "heart_failure"}
    primary = [pl.col(header).alias(name) for header, name in flags.items()]
    clinic = [
        pl.col("diabetes", "hypertension", "calcium_mmol_l", "phosphate_mmol_l", "albumin_g_l"),
        *((pl.col("aetiology") == code).alias(name) for code, name in enumerate(causes, 1)),
    ]
    return uk_cohorts.read_cohorts(leicester, salford, primary, clinic)


def read(frame: pl.DataFrame, months: int) -> Records:
    return Cohort(frame).read(Target("krt", months / 12), TRAINER.inputs({}))


def fit(frame: pl.DataFrame, months: int, seed: int = 0) -> Version:
    return train("progres-ckd", read(frame, months), {"months": months}, seed, 0, ORIGIN).version


def risks(version: Version, frame: pl.DataFrame, months: int) -> Floats:
    return np.asarray(read(frame, months).score(version.load()).spread()["risk"].numbers)


def withheld(frame: pl.DataFrame) -> dict[str, pl.DataFrame]:
    return {
        "complete": frame,
        "without ACR": frame.drop("acr_mgmmol", "pcr_mg_mmol"),
        "eGFR alone": frame.select("setting", EGFR, "krt", "death", "followup_years"),
    }


def figures(frame: pl.DataFrame, predicted: dict[str, Floats], months: int) -> pl.DataFrame:
    """For each setting apart, with the AUC of KFRE-4 at two years on the same rows."""
    kfre, target = load("kfre-4").scorer, Target("krt", months / 12)
    records = Cohort(frame, values={"region": "other"}).read(target, kfre.spec.inputs)
    theirs, found = records.score(kfre).spread()["risk_2y"].values, []
    for setting, (way, risk) in product(SETTING.values, predicted.items()):
        rows = (frame["setting"] == setting).to_numpy() & ~np.isnan(risk)
        ours, followup = risk[rows], records.observed[rows]
        oldest = frame["age"].to_numpy()[rows] >= 80
        found.append(
            {
                "setting": setting,
                "inputs": way,
                "patients": len(ours),
                **{name: figure.value for name, figure in summary(ours, followup).items()},
                "kfre_auc": auc(theirs[rows], followup).value,
                "observed_from_80": followup[oldest].risk,
                "predicted_from_80": ours[oldest].mean(),
            }
        )
    return pl.DataFrame(found)


def cross_validate(frame: pl.DataFrame, months: int, repeats: int = REPEATS) -> pl.DataFrame:
    """The mean of the repeats. Each fold has its share of each setting's events."""
    observed, runs = read(frame, months).observed, []
    strata = (observed.lost, observed.event, frame["setting"].to_numpy())
    for seed in range(repeats):
        predicted = {way: np.empty(len(frame)) for way in withheld(frame)}
        for inside in folds(FOLDS, strata, np.random.default_rng(seed)):
            version = fit(frame.filter(~inside), months, seed)
            for way, patients in withheld(frame.filter(inside)).items():
                predicted[way][inside] = risks(version, patients, months)
        runs.append(figures(frame, predicted, months))
    return pl.concat(runs).group_by("setting", "inputs", maintain_order=True).mean()


def main(leicester: str, salford: str) -> None:
    for months in (24, 6):
        frame = read_cohorts(leicester, salford).filter(pl.col(EGFR) < EGFR_BELOW[months])
        version, validated = fit(frame, months), cross_validate(frame, months)
        swapped = swap_settings(frame)
        crossed = figures(frame, {"the other's network": risks(version, swapped, months)}, months)
        for table in (validated, crossed):
            print(f"{months} months\n{table.write_csv(float_precision=4)}")
        findings = f"Cross-validated AUC: {summarise_aucs(validated.filter(inputs='complete'))}."
        bundle(f"progres-ckd-{months}", version, findings, notes=NOTES)


if __name__ == "__main__":
    main(*sys.argv[1:])
