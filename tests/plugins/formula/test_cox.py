"""Each imported Cox model is set beside lifelines' own predictions, on other patients."""

import pytest
from lifelines import CoxPHFitter

from nephron import InvalidRequestError
from tests.plugins.fitted.patients import (
    NUMBERS,
    TEST,
    TRAIN,
    answers,
    assert_same,
    imported,
    inputs_of,
)

pytestmark = pytest.mark.slow


def cox(columns, per_year=1, **options):
    frame = TRAIN[[*columns, "krt"]].assign(time=TRAIN["followup_years"] * per_year).dropna()
    return CoxPHFitter().fit(frame, "time", "krt", **options)


@pytest.mark.parametrize(
    ("columns", "per_year", "options"),
    [
        ([*NUMBERS, "smoker"], 1, {}),
        ([*NUMBERS, "sex"], 365.25, {"formula": "age * sex + I(egfr**2) + np.log(acr)"}),
        (["egfr", "clinic", "cause"], 12, {"formula": "C(clinic) + cause + np.minimum(egfr, 20)"}),
        (["egfr", "sex", "smoker"], 1, {"strata": ["sex", "smoker"]}),
    ],
)
def test_it_gives_the_models_own_risks_whatever_its_unit_of_time(columns, per_year, options):
    model = cox(columns, per_year, **options)
    scored = answers(imported(model, inputs_of(columns), ["krt:2", "krt:5"]))
    complete = TEST[columns].dropna()
    assert (scored["status"].drop(complete.index) == "refused").all()
    for years in (2, 5):
        survival = model.predict_survival_function(complete, times=[years * per_year]).iloc[0]
        assert_same(scored, 1 - survival.reindex(TEST.index), f"risk_{years}y", least=0.75)


@pytest.mark.parametrize(
    ("per_year", "formula", "target", "message"),
    [
        (1, "bs(egfr, df=3)", "krt:2", r"term 'bs\(egfr"),
        (1, "center(egfr)", "krt:2", r"term 'center\(egfr"),
        (1, "egfr", "krt:10", "followed for 10 years"),
        (4, "egfr", "krt:2", "durations are not the follow-up"),
    ],
)
def test_what_cannot_be_converted_is_named(per_year, formula, target, message):
    with pytest.raises(InvalidRequestError, match=message):
        imported(cox(["egfr"], per_year, formula=formula), inputs_of(["egfr"]), target)


def test_a_model_of_another_event_is_refused():
    frame = TRAIN[["egfr", "followup_years"]].assign(either=TRAIN["krt"] | TRAIN["death"])
    with pytest.raises(InvalidRequestError, match="check the target"):
        imported(CoxPHFitter().fit(frame, "followup_years", "either"), inputs_of(["egfr"]))


def test_a_stratum_that_was_not_followed_to_the_horizon_is_refused():
    train = TRAIN[(TRAIN["sex"] == "Male") | (TRAIN["followup_years"] < 3)]
    columns = ["egfr", "sex", "followup_years", "krt"]
    model = CoxPHFitter().fit(train[columns], "followup_years", "krt", strata="sex")
    with pytest.raises(InvalidRequestError, match=r"sex == 'F'. was followed for 5 years"):
        imported(model, inputs_of(columns[:2]), train=train)
