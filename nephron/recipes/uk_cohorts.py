"""Two public UK cohorts with kidney disease, on which models of kidney failure are fitted."""

from collections.abc import Iterable

import polars as pl

from nephron.quantities import SETTING

EGFR = "egfr [mL/min/1.73m2]"
ORIGIN = (
    "primary care in Leicester (Major et al. 2019, doi 10.1371/journal.pmed.1002955) and a kidney "
    "clinic in Salford (Ali et al. 2021, doi 10.1186/s12882-021-02402-1)"
)
LICENCE = (
    "The Leicester data state no licence, in a GPL-3.0 repository, and that of the Salford data is "
    "unconfirmed. Neither is distributed with Nephron."
)


def read_cohorts(
    leicester: str, salford: str, primary: Iterable[pl.Expr] = (), clinic: Iterable[pl.Expr] = ()
) -> pl.DataFrame:
    """Both CSV files as one table. `primary` and `clinic` select further columns of each."""
    first = pl.read_csv(leicester).select(
        *("age", "acr_mgmmol", "death"),
        *primary,
        pl.col("epi").alias(EGFR),
        sex=pl.col("male").replace_strict({1: "M", 0: "F"}),
        krt="rrt",
        followup_years="time",
        setting=pl.lit("primary-care"),
    )
    second = pl.read_csv(salford).select(
        *("age", "sex", "death", "followup_years"),
        *clinic,
        pl.col("egfr").alias(EGFR),
        pcr_mg_mmol="upcr_mg_mmol",
        krt="esrd",
        setting=pl.lit("kidney-clinic"),
    )
    return pl.concat([first, second], how="diagonal_relaxed").with_row_index("patient_id")


def swap_settings(frame: pl.DataFrame) -> pl.DataFrame:
    """Gives each patient the other cohort's setting, to be scored by the fit on that cohort."""
    return frame.with_columns(pl.col("setting").replace(SETTING.values, SETTING.values[::-1]))


def summarise_aucs(figures: pl.DataFrame) -> str:
    """Each row's `setting`, `auc` and `events`, in words for a version's provenance."""
    rows = figures.select("setting", "auc", "events").iter_rows()
    return ", ".join(f"{setting} {auc:.3f} ({events:.0f} events)" for setting, auc, events in rows)
