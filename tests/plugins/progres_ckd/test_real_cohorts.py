import pytest
from statsmodels.stats.proportion import proportion_confint

from nephron_progres_ckd.recipe import cross_validate, read_cohorts
from tests.support import shared_data

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def validated():
    """One of the five repeats that the docs report."""
    frame = read_cohorts(*(shared_data(f"cohorts/{name}.csv") for name in ("leicester", "salford")))
    return cross_validate(frame, 24, repeats=1)


@pytest.mark.parametrize(
    ("setting", "margin"), [("primary-care", -0.005), ("kidney-clinic", 0.015)]
)
def test_discrimination_and_calibration_in_each_cohort(validated, setting, margin):
    complete, no_acr, alone = validated.filter(setting=setting).iter_rows(named=True)
    assert complete["auc"] >= complete["kfre_auc"] + margin
    assert complete["auc"] - no_acr["auc"] < 0.03
    assert 0.8 <= complete["calibration_slope"] <= 1.2
    assert all(0.8 <= way["observed_over_expected"] <= 1.25 for way in (complete, no_acr, alone))


def test_the_risk_of_the_clinics_oldest_patients_allows_for_death(validated):
    """None is lost in two years, and 16 of 138 have kidney failure."""
    found = validated.filter(setting="kidney-clinic", inputs="complete").row(0, named=True)
    assert found["observed_from_80"] == pytest.approx(16 / 138)
    low, high = proportion_confint(16, 138, method="wilson")
    assert low < found["predicted_from_80"] < high
