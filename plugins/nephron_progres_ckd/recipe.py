"""Writes the bundled versions: python -m nephron_progres_ckd.recipe LEICESTER.csv SALFORD.csv

Prints the figures that docs/progres-ckd.md gives.
"""

import sys
from itertools import product

import numpy as np
import polars as pl

from nephron import Target, Version
from nephron.contract.columns import Floats
from nephron.engine.version import bundled_versions
from nephron.quantities import SETTING
from nephron.statistics.risk import auc, calibration_line, observed_over_expected
from nephron.validation.cohort import Cohort, Records
from nephron.validation.training import train
from nephron_progres_ckd import plugin
from nephron_progres_ckd.trainer import EGFR_BELOW, TRAINER

EGFR = "egfr [mL/min/1.73m2]"
REPEATS, FOLDS = 5, 5
ORIGIN = (
    "primary care in Leicester (Major et al. 2019, doi 10.1371/journal.pmed.1002955) and a kidney "
    "clinic in Salford (Ali et al. 2021, doi 10.1186/s12882-021-02402-1)"
)
NOTES = [
    "These are Nephron's own weights, on the few of the paper's variables that two UK cohorts "
    "hold. They are not the authors', whose accuracy says nothing of these.",
    "The Leicester data state no licence, in a GPL-3.0 repository, and that of the Salford data is "
    "unconfirmed. Neither is distributed with Nephron.",
]


def read_cohorts(leicester: str, salford: str) -> pl.DataFrame:
    causes = ["diabetic_kidney_disease", "hypertensive_kidney_disease", "glomerulonephritis"]
    causes.append("polycystic_kidney_disease")
    primary = pl.read_csv(leicester).select(
        "age",
        "acr_mgmmol",
        pl.col("epi").alias(EGFR),
        sex=pl.col("male").replace_strict({1: "M", 0: "F"}),
        diabetes="dm",
        hypertension="htn",
        heart_failure="hf",
        death="death",
        krt="rrt",
        followup_years="time",
    )
    clinic = pl.read_csv(salford).select(
        *("age", "sex", "diabetes", "hypertension", "death", "followup_years"),
        *("calcium_mmol_l", "phosphate_mmol_l", "albumin_g_l"),
        pl.col("egfr").alias(EGFR),
        *((pl.col("aetiology") == code).alias(name) for code, name in enumerate(causes, 1)),
        pcr_mg_mmol="upcr_mg_mmol",
        krt="esrd",
    )
    cohorts = {"primary-care": primary, "kidney-clinic": clinic}
    labelled = (frame.with_columns(setting=pl.lit(name)) for name, frame in cohorts.items())
    return pl.concat(labelled, how="diagonal_relaxed").with_row_index("patient_id")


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
    kfre, target = dict(bundled_versions())["kfre-4"].load(), Target("krt", months / 12)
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
                "events": int(followup.event.sum()),
                "auc": auc(ours, followup).value,
                "calibration_slope": calibration_line(ours, followup)[1].value,
                "observed_over_expected": observed_over_expected(ours, followup).value,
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
        luck, fold = np.random.default_rng(seed).random(len(frame)), np.empty(len(frame), int)
        fold[np.lexsort((luck, *strata))] = np.arange(len(frame)) % FOLDS
        predicted = {way: np.empty(len(frame)) for way in withheld(frame)}
        for inside in (fold == number for number in range(FOLDS)):
            version = fit(frame.filter(~inside), months, seed)
            for way, patients in withheld(frame.filter(inside)).items():
                predicted[way][inside] = risks(version, patients, months)
        runs.append(figures(frame, predicted, months))
    return pl.concat(runs).group_by("setting", "inputs", maintain_order=True).mean()


def main(leicester: str, salford: str) -> None:
    for months in (24, 6):
        frame = read_cohorts(leicester, salford).filter(pl.col(EGFR) < EGFR_BELOW[months])
        version, validated = fit(frame, months), cross_validate(frame, months)
        swapped = frame.with_columns(
            pl.col("setting").replace(SETTING.values, SETTING.values[::-1])
        )
        crossed = figures(frame, {"the other's network": risks(version, swapped, months)}, months)
        for table in (validated, crossed):
            print(f"{months} months\n{table.write_csv(float_precision=4)}")
        summary = ", ".join(
            f"{row['setting']} {row['auc']:.3f} ({row['events']:.0f} events)"
            for row in validated.filter(inputs="complete").iter_rows(named=True)
        )
        provenance = f"{version.provenance} Cross-validated AUC: {summary}."
        parameters = {**version.parameters, "notes": NOTES}
        assert plugin.bundled is not None
        final = Version.create("progres-ckd", parameters, version.evidence, provenance)
        final.write_if_changed(plugin.bundled / f"progres-ckd-{months}.json")


if __name__ == "__main__":
    main(*sys.argv[1:])
