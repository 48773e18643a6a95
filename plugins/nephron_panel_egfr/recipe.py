"""Writes the bundled panel-egfr: python -m nephron_panel_egfr.recipe LYON.csv ARK.csv NHANES.csv

The real cohorts give only the scales of three markers. The version is fitted on simulated patients.
"""

import json
import sys

import numpy as np
import polars as pl

from nephron import Version
from nephron.gfr import MEASURED_GFR
from nephron.recipes import Cohort, bundle, train
from nephron_panel_egfr import population
from nephron_panel_egfr.trainer import inputs

NHANES = {"creatinine": "creatinine_mg_dl", "cystatin_c": "cystatin_c_mg_l", "b2m": "b2m_mg_l"}
ORIGIN = "nine studies that match the correlations and the GFR range in Fino et al. 2024"
ABOUT = {
    "population": "Adults; fitted on simulated patients only, so not for clinical use",
    "notes": [
        "The authors' data and coefficients are not available, and their accuracy says nothing of "
        "this version. Adapt it to your own patients, or train your own, and evaluate that.",
        "The scales of creatinine, cystatin C and B2M come from Lyon (Selistre et al. 2016; "
        "licence unconfirmed), ARK (Fabian et al. 2022; none stated) and NHANES 1999-2004 (public, "
        "for statistical use). None of them is distributed with Nephron.",
    ],
}


def read_nhanes(path: str) -> pl.DataFrame:
    """Adults who are not pregnant, with all three markers inside their assays' limits."""
    measurable = pl.col("cystatin_flag", "b2m_flag") == 0
    people = pl.read_csv(path, infer_schema_length=None).filter(
        pl.all_horizontal(measurable), pl.col("pregnant").ne_missing(1)
    )
    return people.select("age", "sex", **NHANES).drop_nulls()


def scales(lyon_path: str, ark_path: str, nhanes_path: str) -> dict[str, list[float]]:
    """Each marker's level at a healthy GFR, and its slope on log scales."""
    lyon = pl.read_csv(lyon_path, infer_schema_length=None).filter(pl.col("age") >= 18)
    gfr = np.log(lyon["mgfr"].to_numpy() / population.HEALTHY_GFR)
    slope, level = np.polyfit(gfr, np.log(lyon["creatinine_mg_dl"].to_numpy()), 1)
    ark = pl.read_csv(ark_path).filter((pl.col("mgfr") - population.HEALTHY_GFR).abs() <= 10)
    # Only Lyon has measured low GFRs. NHANES shows how far the others rise when creatinine does.
    people = read_nhanes(nhanes_path).select(*NHANES)
    usual, ill = people.median().row(0), people.filter(pl.col("creatinine") > 2).median().row(0)
    rises = np.log(np.divide(ill, usual))
    levels = (np.exp(level), ark["cystatin_c_mg_l"].median(), usual[2])
    found = np.column_stack([np.array(levels, float), slope * rises / rises[0]]).round(3)
    return dict(zip(NHANES, found.tolist(), strict=True))


def fit_bundled() -> Version:
    patients = population.draw(population.PAPER_SIZE, np.random.default_rng(0)).frame()
    records = Cohort(patients).read(MEASURED_GFR, inputs({}))
    version = train("panel-egfr", records, {}, holdout=0, origin=ORIGIN).version
    parameters = {**version.parameters, **ABOUT}
    return Version.create("panel-egfr", parameters, version.evidence, version.provenance)


if __name__ == "__main__":
    population.SCALES.write_text(json.dumps(scales(*sys.argv[1:])) + "\n")
    bundle("panel-egfr", fit_bundled())
