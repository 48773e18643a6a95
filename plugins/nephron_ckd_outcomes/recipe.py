"""Writes the bundled version: python -m nephron_ckd_outcomes.recipe LEICESTER.csv SALFORD.csv

Prints the figures that docs/ckd-outcomes.md gives.
"""

import sys
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from nephron import FollowUp, Target, Version
from nephron.contract.columns import Floats, Mask
from nephron.engine.version import bundled_versions
from nephron.quantities import SETTING
from nephron.statistics.risk import auc, calibration_line, ipa, observed_over_expected
from nephron.validation.cohort import Cohort, Records
from nephron.validation.training import train
from nephron_ckd_outcomes import plugin
from nephron_ckd_outcomes.trainer import TRAINER

EGFR = "egfr [mL/min/1.73m2]"
REPEATS, FOLDS = 5, 5
OUTPUTS = {
    "risk_2y": Target("krt", 2),
    "risk_5y": Target("krt", 5),
    "death_2y": Target("death", 2),
    "death_5y": Target("death", 5),
}
ORIGIN = (
    "primary care in Leicester (Major et al. 2019, doi 10.1371/journal.pmed.1002955) and a kidney "
    "clinic in Salford (Ali et al. 2021, doi 10.1186/s12882-021-02402-1)"
)
NOTES = [
    "The bundled fit of each setting rests on one UK cohort, and has no external validation.",
    "The Leicester data state no licence, in a GPL-3.0 repository, and that of the Salford data is "
    "unconfirmed. Neither is distributed with Nephron.",
]


def read_cohorts(leicester: str, salford: str) -> pl.DataFrame:
    primary = pl.read_csv(leicester).select(
        *("age", "acr_mgmmol", "death"),
        pl.col("epi").alias(EGFR),
        sex=pl.col("male").replace_strict({1: "M", 0: "F"}),
        krt="rrt",
        followup_years="time",
        setting=pl.lit("primary-care"),
    )
    clinic = pl.read_csv(salford).select(
        *("age", "sex", "death", "followup_years"),
        pl.col("egfr").alias(EGFR),
        pcr_mg_mmol="upcr_mg_mmol",
        krt="esrd",
        setting=pl.lit("kidney-clinic"),
    )
    return pl.concat([primary, clinic], how="diagonal_relaxed").with_row_index("patient_id")


def read(frame: pl.DataFrame) -> Records:
    return Cohort(frame).read(TRAINER.target({}), TRAINER.inputs({}))


def fit(frame: pl.DataFrame) -> Version:
    return train("ckd-outcomes", read(frame), {}, holdout=0, origin=ORIGIN).version


def without_ranges(version: Version) -> Version:
    """Scores every patient, so that the figures are not flattered by refusing the unusual ones."""
    everyone = {"supported": {"age": (18, 120), "egfr": (1, 60), "acr": (0.01, 100_000)}}
    settings = {name: own | everyone for name, own in version.parameters["settings"].items()}
    parameters = {**version.parameters, "settings": settings}
    return Version.create(version.plugin, parameters, version.evidence, version.provenance)


def risks(version: Version, frame: pl.DataFrame) -> pl.DataFrame:
    """A column for each risk that the version gives, with NaN for a patient whom it refuses."""
    scorer = version.load()
    answers = Cohort(frame).read(TRAINER.target({}), scorer.spec.inputs).score(scorer).spread()
    return pl.DataFrame({name: answers[name].numbers for name in OUTPUTS if name in answers})


def kfre(frame: pl.DataFrame) -> dict[str, pl.DataFrame]:
    version = dict(bundled_versions())["kfre-4"]
    return {
        f"kfre-4 {region}": risks(version, frame.with_columns(region=pl.lit(region)))
        for region in ("other", "uk")
    }


def figures(
    frame: pl.DataFrame, predicted: dict[str, pl.DataFrame], groups: dict[str, Mask]
) -> pl.DataFrame:
    """A row for each setting, group of patients, model and output."""
    observed = read(frame).observed

    def rows() -> Iterator[dict[str, Any]]:
        for setting, group, model in product(SETTING.values, groups, predicted):
            chosen = (frame["setting"] == setting).to_numpy() & groups[group]
            for risk in predicted[model].filter(chosen):
                target = OUTPUTS[risk.name]
                followup = observed[chosen].at(target.years, target.name)
                head = {"setting": setting, "group": group, "model": model, "output": risk.name}
                yield head | _accuracy(risk.to_numpy(), followup)

    return pl.DataFrame(rows())


def _accuracy(risk: Floats, followup: FollowUp) -> dict[str, float]:
    return {
        "patients": len(risk),
        "events": int(followup.event.sum()),
        "observed": followup.risk,
        "predicted": float(risk.mean()),
        "auc": auc(risk, followup).value,
        "ipa": ipa(risk, followup).value,
        "observed_over_expected": observed_over_expected(risk, followup).value,
        "calibration_slope": calibration_line(risk, followup)[1].value,
    }


def cross_validate(frame: pl.DataFrame, repeats: int = REPEATS) -> pl.DataFrame:
    """The mean of the repeats. Each fold has its share of each setting's events."""
    groups = {
        "all": np.ones(len(frame), bool),
        "supported": risks(fit(frame), frame)["risk_5y"].is_not_nan().to_numpy(),
        "80 and over, G4-5": ((frame["age"] >= 80) & (frame[EGFR] < 30)).to_numpy(),
    }
    strata, runs = [frame[name].to_numpy() for name in ("death", "krt", "setting")], []
    for seed in range(repeats):
        luck, fold = np.random.default_rng(seed).random(len(frame)), np.empty(len(frame), int)
        fold[np.lexsort((luck, *strata))] = np.arange(len(frame)) % FOLDS
        predicted = np.empty((len(frame), len(OUTPUTS)))
        for inside in (fold == number for number in range(FOLDS)):
            version = without_ranges(fit(frame.filter(~inside)))
            predicted[inside] = risks(version, frame.filter(inside))
        ours = pl.DataFrame(predicted, list(OUTPUTS), orient="row")
        runs.append(figures(frame, {"ckd-outcomes": ours}, groups))
    keys = ("setting", "group", "model", "output")
    runs.append(figures(frame, kfre(frame), groups))
    return pl.concat(runs).group_by(keys, maintain_order=True).mean()


def cross_over(version: Version, frame: pl.DataFrame) -> pl.DataFrame:
    """Each cohort, scored by the model that was fitted on the other."""
    other = frame.with_columns(pl.col("setting").replace(SETTING.values, SETTING.values[::-1]))
    groups = {
        "all": np.ones(len(frame), bool),
        "supported": risks(version, other)["risk_5y"].is_not_nan().to_numpy(),
    }
    return figures(frame, {"the other's": risks(without_ranges(version), other)}, groups)


def main(leicester: str, salford: str) -> None:
    frame = read_cohorts(leicester, salford)
    version, validated = fit(frame), cross_validate(frame)
    for table in (validated, cross_over(version, frame)):
        print(table.write_csv(float_precision=4))
    headline = validated.filter(group="all", model="ckd-outcomes", output="risk_5y")
    summary = ", ".join(
        f"{row['setting']} {row['auc']:.3f} ({row['events']:.0f} events)"
        for row in headline.iter_rows(named=True)
    )
    provenance = f"{version.provenance} Cross-validated AUC of risk_5y: {summary}."
    parameters = {**version.parameters, "notes": NOTES}
    assert plugin.bundled is not None
    final = Version.create("ckd-outcomes", parameters, version.evidence, provenance)
    final.write_if_changed(plugin.bundled / "ckd-outcomes.json")


if __name__ == "__main__":
    main(*sys.argv[1:])
