import pytest

from tests.support import bundled, score


# From the tests of Renalware (airslie/renalware-core, calculate_kfre_spec.rb), in percent.
@pytest.mark.parametrize(
    ("sex", "age", "acr", "egfr", "risks"),
    [
        ("F", 85, 40.1, 10.2, (17.5, 49.9)),
        ("M", 80, 40.1, 21.2, (7.8, 25.2)),
        ("M", 50, 30, 40, (1.7, 5.9)),
    ],
)
def test_the_uk_baseline_gives_renalwares_risks(sex, age, acr, egfr, risks):
    labs = {"acr": f"{acr} mg/mmol", "egfr": f"{egfr} mL/min/1.73m2"}
    found = score("kfre-4", sex=sex, age=age, region="UK", **labs)
    assert (100 * found["risk_2y"], 100 * found["risk_5y"]) == pytest.approx(risks, abs=0.06)


@pytest.mark.parametrize("model", ["kfre-6", "kfre-8"])
def test_an_equation_with_no_uk_baseline_refuses_the_region(model):
    patient = bundled(model).load().spec.example | {"region": "uk"}
    assert score(model, **patient).message == "region must be north-america or other"
