import pytest

from nephron_ckd_outcomes.recipe import cross_validate, fit, read_cohorts, risks
from tests.support import bundled, shared_data

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def frame():
    return read_cohorts(*(shared_data(f"cohorts/{name}.csv") for name in ("leicester", "salford")))


@pytest.fixture(scope="module")
def validated(frame):
    """One of the five repeats that the docs report."""
    return cross_validate(frame, repeats=1)


def row(table, model="ckd-outcomes", output="risk_5y", **keys):
    return table.filter(model=model, output=output, **keys).row(0, named=True)


@pytest.mark.parametrize("group", ["all", "supported"])
@pytest.mark.parametrize("setting", ["primary-care", "kidney-clinic"])
def test_it_beats_kfre_and_is_calibrated_in_each_cohort(validated, setting, group):
    own = validated.filter(setting=setting, group=group)
    assert row(own)["auc"] >= row(own, "kfre-4 other")["auc"] + 0.015
    assert row(own)["ipa"] >= row(own, "kfre-4 uk")["ipa"] + 0.04
    assert own.filter(model="ckd-outcomes")["observed_over_expected"].is_between(0.9, 1.1).all()


def test_the_oldest_patients_are_far_likelier_to_die_first(validated):
    oldest = validated.filter(setting="primary-care", group="80 and over, G4-5")
    kidney, death = row(oldest), row(oldest, output="death_5y")
    assert (kidney["observed"], death["observed"]) == pytest.approx((0.025, 0.497), abs=0.001)
    assert kidney["mean_risk"] < 0.05
    assert death["mean_risk"] == pytest.approx(0.497, abs=0.03)


def test_the_recipe_gives_the_bundled_version(frame):
    refitted, shipped = (risks(v, frame).to_numpy() for v in (fit(frame), bundled("ckd-outcomes")))
    assert refitted == pytest.approx(shipped, abs=1e-4, nan_ok=True)
