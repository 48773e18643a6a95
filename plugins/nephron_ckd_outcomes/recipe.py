"""Writes the bundled version: python -m nephron_ckd_outcomes.recipe LEICESTER.csv SALFORD.csv

Prints the figures that docs/ckd-outcomes.md gives.
"""

import sys
from itertools import product

import numpy as np
import polars as pl

from nephron import Version
from nephron.arrays import Mask, folds
from nephron.quantities import SETTING
from nephron.recipes import Cohort, Records, bundle, load, train
from nephron.recipes.uk_cohorts import (
    EGFR,
    LICENCE,
    ORIGIN,
    read_cohorts,
    summarise_aucs,
    swap_settings,
)
from nephron.statistics.risk import summary
from nephron_ckd_outcomes.estimator import RISKS
from nephron_ckd_outcomes.trainer import TRAINER

REPEATS, FOLDS = 5, 5
OUTPUTS = {field.name: field.target for field in RISKS if field.target}
NOTES = [
    "The bundled fit of each setting rests on one UK cohort, and has no external validation.",
    LICENCE,
]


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
    version = load("kfre-4").version
    return {
        f"kfre-4 {region}": risks(version, frame.with_columns(region=pl.lit(region)))
        for region in ("other", "uk")
    }


def figures(
    frame: pl.DataFrame, predicted: dict[str, pl.DataFrame], groups: dict[str, Mask]
) -> pl.DataFrame:
    """A row for each setting, group of patients, model and output."""
    observed, rows = read(frame).observed, []
    for setting, group, model in product(SETTING.values, groups, predicted):
        chosen = (frame["setting"] == setting).to_numpy() & groups[group]
        for risk in predicted[model].filter(chosen):
            target = OUTPUTS[risk.name]
            found = summary(risk.to_numpy(), observed[chosen].at(target.years, target.name))
            head = {"setting": setting, "group": group, "model": model, "output": risk.name}
            rows.append(head | {"patients": len(risk)} | {n: f.value for n, f in found.items()})
    return pl.DataFrame(rows)


def cross_validate(frame: pl.DataFrame, repeats: int = REPEATS) -> pl.DataFrame:
    """The mean of the repeats. Each fold has its share of each setting's events."""
    groups = {
        "all": np.ones(len(frame), bool),
        "supported": risks(fit(frame), frame)["risk_5y"].is_not_nan().to_numpy(),
        "80 and over, G4-5": ((frame["age"] >= 80) & (frame[EGFR] < 30)).to_numpy(),
    }
    strata, runs = [frame[name].to_numpy() for name in ("death", "krt", "setting")], []
    for seed in range(repeats):
        predicted = np.empty((len(frame), len(OUTPUTS)))
        for inside in folds(FOLDS, strata, np.random.default_rng(seed)):
            version = without_ranges(fit(frame.filter(~inside)))
            predicted[inside] = risks(version, frame.filter(inside))
        ours = pl.DataFrame(predicted, list(OUTPUTS), orient="row")
        runs.append(figures(frame, {"ckd-outcomes": ours}, groups))
    keys = ("setting", "group", "model", "output")
    runs.append(figures(frame, kfre(frame), groups))
    return pl.concat(runs).group_by(keys, maintain_order=True).mean()


def cross_over(version: Version, frame: pl.DataFrame) -> pl.DataFrame:
    """Each cohort, scored by the model that was fitted on the other."""
    other = swap_settings(frame)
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
    findings = f"Cross-validated AUC of risk_5y: {summarise_aucs(headline)}."
    bundle("ckd-outcomes", version, findings, notes=NOTES)


if __name__ == "__main__":
    main(*sys.argv[1:])
