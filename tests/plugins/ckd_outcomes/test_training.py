import polars as pl
import pytest

from nephron import InvalidRequestError, conformance
from nephron.engine.version import Model
from nephron.validation.recalibrating import recalibrate
from nephron_ckd_outcomes.recipe import EGFR, OUTPUTS, fit, read, risks
from tests.plugins.ckd_outcomes.cohorts import DEATH, KRT, invent

FEW_IN_CLINIC = ["kidney-clinic"] * 50 + ["primary-care"] * 1950
TRIPLED = (*KRT[:-1], 3 * KRT[-1])


def assert_true(version, patients, tolerance):
    """Each of the four risks is within `tolerance` of the truth for the average patient."""
    found = risks(version, patients).fill_nan(None)
    assert found["risk_5y"].null_count() < 0.1 * len(patients)
    for name in OUTPUTS:
        assert (found[name] - patients[f"true_{name}"]).abs().mean() < tolerance


def test_the_true_risks_are_recovered_though_most_patients_are_lost():
    version = fit(invent(40_000, longest=6))
    assert_true(version, invent(2000, 1), 0.012)
    assert "setting" not in [field.name for field in version.load().spec.inputs]
    assert conformance.failures("trained", version) == []


def test_each_setting_is_fitted_on_its_own_patients():
    primary = invent(4000).with_columns(setting=pl.lit("primary-care"))
    clinic = invent(8000, 1, TRIPLED).filter(pl.col(EGFR) < 30)
    clinic = clinic.with_columns(setting=pl.lit("kidney-clinic"))
    version = fit(pl.concat([primary, clinic]))
    for patients in (primary, clinic):
        assert_true(version, patients, 0.025)
    assert version.parameters["settings"]["kidney-clinic"]["supported"]["egfr"][1] <= 31


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (invent(2000).drop("^.*death.*$"), "records no deaths"),
        (invent(2000).with_columns(death=False), "records no deaths"),
        (invent(2000, death=(*DEATH[:-1], 0.002)), r"has \d+ deaths by 5 years"),
        (invent(2000, longest=4), "5 years"),
        (invent(2000).with_columns(sex=pl.lit("M")), "has 0 women"),
        (
            invent(2000).with_columns(death=pl.col("death") & (pl.col("followup_years") < 2)),
            "has 0 deaths from 2 to 5 years",
        ),
        (
            invent(2000).with_columns(setting=pl.Series(FEW_IN_CLINIC)),
            r"kidney-clinic has \d+ .* it takes",
        ),
    ],
)
def test_a_cohort_that_cannot_give_all_four_risks_is_refused(frame, message):
    with pytest.raises(InvalidRequestError, match=message):
        fit(frame)


def test_a_recalibration_corrects_all_four_risks_of_the_local_setting():
    both = pl.Series(["primary-care", "kidney-clinic"] * 4000)
    original = fit(invent(8000).with_columns(setting=both))
    halved = (*DEATH[:-1], DEATH[-1] / 2)
    local = invent(5000, 2, TRIPLED, halved).filter(pl.col(EGFR) < 30)
    local = local.with_columns(setting=pl.lit("kidney-clinic"))
    made, _ = recalibrate(Model("original", "1", original, original.load()), read(local))
    assert_true(made.version, local, 0.025)
    assert list(made.version.parameters["settings"]) == ["kidney-clinic"]
    assert made.version.parameters["settings"]["kidney-clinic"]["supported"]["egfr"][1] <= 31
