"""Answers computed by others, through gRPC, with the models in BentoML services."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support import shared_data

MEASURED = {"creatinine": "creatinine_umol_l"}
# The ARK authors rounded their unit constant, and give the mg/dL that they used.
AS_USED = {"creatinine": "creatinine_mg_dl_as_used"}
# That column has eight decimals: 5e-9 in 0.4 mg/dL, raised to MDRD's power of 1.154.
PRINTED = 1.5e-8


@pytest.fixture
def both(local, remote):
    def score_table(*arguments, **keywords):
        scored = remote.client.score_table(*arguments, **keywords)
        here = local.client.score_table(*arguments, **keywords)
        assert_frame_equal(scored, here, check_exact=True)
        return scored

    return score_table


@pytest.mark.parametrize(
    ("model", "theirs", "columns", "gap", "scored"),
    [
        ("ckd-epi-2009-cr", "ckd_epi_2009", MEASURED, 7e-4, 2578),
        ("ckd-epi-2021-cr", "ckd_epi_2021_cr", MEASURED, 7e-4, 2578),
        ("ckd-epi-2012-cys", "ckd_epi_2012_cys", {}, 1e-9, 2433),
        ("ckd-epi-2021-cr-cys", "ckd_epi_2021_cr_cys", AS_USED, PRINTED, 2433),
        ("ekfc-cr", "ekfc_cr", MEASURED, 1e-5, 2577),
        ("mdrd", "mdrd_175", AS_USED, PRINTED, 2578),
        ("cockcroft-gault", "cockcroft_gault", MEASURED, 4e-3, 2578),
    ],
)
def test_ark_authors_results(both, model, theirs, columns, gap, scored):
    ark = pl.read_csv(shared_data("expected/ark_egfr.csv"))
    units = {"creatinine": "mg/dL"} if columns is AS_USED else {}
    result = both(model, ark, columns=columns, units=units)

    ok = result.filter(status="ok")
    assert (result.height, ok.height) == (2578, scored)
    np.testing.assert_allclose(ok[:, ark.width], ok[theirs], rtol=gap)
    for row in result.filter(status="refused").iter_rows(named=True):
        if model == "ekfc-cr":
            assert row["age"] > 100
            assert "ckd-epi-2021-cr" in row["reason"]
        else:
            assert row["cystatin_c_mg_l"] is None
            assert row["reason"] == "missing: cystatin_c is required"


def test_values_from_other_packages(both):
    names = {"ckd_epi_2009": "ckd-epi-2009-cr", "mdrd_175": "mdrd"}
    race_factors = {"ckd_epi_2009": 1.159, "mdrd_175": 1.212}
    cases = pl.read_csv(shared_data("expected/peer_egfr.csv"))
    assert cases.height == 31
    for (equation,), rows in cases.group_by("equation"):
        ours = both(names.get(equation, equation.replace("_", "-")), rows)[:, cases.width]
        factor = np.where(rows["black"] == 1, race_factors.get(equation, np.nan), 1)
        gaps = abs(ours.to_numpy() - rows["expected"].to_numpy() / factor)
        assert (gaps <= rows["abs_tol"].to_numpy() / factor).all(), equation


def test_risks_from_the_kfre_package(both):
    cases = pl.read_csv(shared_data("expected/kfre.csv")).with_columns(
        sex=pl.col("male").replace_strict({1: "M", 0: "F"}),
        region=pl.col("north_american").replace_strict({1: "north-america", 0: "other"}),
    )
    assert cases.height == 72
    for (variables, years), rows in cases.group_by("n_vars", "years"):
        result = both(f"kfre-{variables}", rows, units={"egfr": "mL/min/1.73m2"})
        np.testing.assert_allclose(result[f"risk_{years}y"], rows["risk"], atol=1e-8, rtol=0)


@pytest.mark.parametrize(
    ("cohort", "model", "keywords"),
    [
        ("ark_iohexol", "ckd-epi-2021-cr", {"columns": MEASURED}),
        ("salford", "kfre-8", {"columns": {"pcr": "upcr_mg_mmol"}, "region": "other"}),
        ("leicester", "kfre-4", {"columns": {"egfr": "epi"}, "sex": "F", "region": "other"}),
    ],
)
def test_real_patients_are_plausible(local, cohort, model, keywords):
    patients = pl.read_csv(shared_data(f"cohorts/{cohort}.csv"), infer_schema=False)
    units = {"egfr": "mL/min/1.73m2"} if "kfre" in model else {}
    result = local.client.score_table(model, patients, units=units, **keywords)
    assert result.filter(status="refused").is_empty()
