"""A quantity that is declared whole never holds a fraction."""

from dataclasses import replace

import numpy as np
import pytest

from nephron import Estimator, Field, InvalidRequestError, Quantity, Range, Refusal, Series, Spec
from nephron.contract.columns import Column
from nephron.engine.golden import record_cases, replay_cases
from nephron.engine.intake import validate
from nephron.engine.scorer import Scorer
from nephron.errors import UnusableVersionError
from nephron.rows import plain, row_of

DAYS = Quantity("days", "In hospital", "d", Range(0, 90), {"wk": 7, "min": 1 / 1440}, whole=True)
FRACTION = Refusal("not_whole", "days", "days must be a whole number in d")


def scorer(days=DAYS, factor=2):
    spec = Spec(
        title="Stay",
        population="Nobody",
        citation="None",
        inputs=[Field(days), Field(Series("stays", "Earlier ones", [Field(days)]), False)],
        outputs=[Field(replace(days, name="total", plausible=Range(0, 200)))],
        options=[Field(days, False)],
        example={"days": "2 d"},
    )
    return Scorer(Estimator(spec, lambda patients: {"total": patients["days"] * factor}))


def score(own=None, options=None, **inputs):
    (outcome,) = (own or scorer()).score_rows([row_of(inputs)], row_of(options or {}))
    return outcome if isinstance(outcome, Refusal) else plain(outcome)["total"]


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        ("3 d", 6),
        ("3.0 d", 6),
        ("2 wk", 28),
        ("2.5 d", FRACTION),
        ("2,5 d", FRACTION),
        ("3.000001 d", FRACTION),
        ("0.5 wk", FRACTION),
        ("60 min", FRACTION),
        ({"number": 2.5, "unit": "d"}, FRACTION),
    ],
)
def test_an_input_is_whole_in_its_own_unit(days, expected):
    assert score(days=days) == expected


def test_a_column_of_numbers_loses_only_its_fractions():
    _, refusals = validate([Field(DAYS)], {"days": Column(np.array([1, 2.5, 3]), unit="d")}, 3)
    assert refusals.tolist() == [None, FRACTION, None]


def test_converting_a_unit_makes_no_fraction():
    tenths = replace(DAYS, conversions={"dd": 0.1 + 2**-56})
    days = np.arange(91.0)
    clean, refusals = validate([Field(tenths)], {"days": Column(days * 10, unit="dd")}, len(days))
    assert not refusals
    assert clean["days"].values.tolist() == days.tolist()


def test_a_series_an_option_and_an_output_are_held_to_it_too():
    assert score(days="3 d", stays=[{"days": "1 d"}, {"days": "1.5 d"}]) == FRACTION
    with pytest.raises(InvalidRequestError, match="option days must be a whole number"):
        score(options={"days": "1.5 d"}, days="3 d")
    assert score(scorer(factor=0.5), days="3 d").reason == "implausible_result"


def test_new_golden_cases_are_whole():
    cases = record_cases(scorer())
    assert len(cases) == 40
    assert all(case["inputs"]["days"].removesuffix(" d").isdigit() for case in cases)


def test_stored_golden_cases_with_fractions_are_still_replayed():
    cases = record_cases(scorer(replace(DAYS, whole=False)))[1:]
    assert any("." in case["inputs"]["days"] for case in cases)
    replay_cases(own := scorer(), cases)
    assert score(own, days="2.5 d") == FRACTION
    with pytest.raises(UnusableVersionError, match="golden case"):
        replay_cases(scorer(factor=1), cases)
