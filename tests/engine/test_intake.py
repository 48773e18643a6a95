import math
import random

import numpy as np
import pytest

from nephron import Field, InvalidRequestError, NephronError, Refusal
from nephron import quantities as q
from nephron.contract.columns import Column, Labels
from nephron.engine.intake import validate
from nephron.engine.scorer import Batch
from nephron.rows import plain, row_of, stack
from tests.support import SAMPLED, WOMAN, bundled, score, toy


def read(kind, *cells):
    """Each cell's clean value, or the reason that it is refused."""
    return read_column(kind, stack([row_of({kind.name: cell}) for cell in cells])[kind.name])


def read_column(kind, column):
    outcomes = Batch.without_refused(*validate([Field(kind)], {kind.name: column}, len(column)))
    return [
        o.reason if isinstance(o, Refusal) else plain(o)[kind.name] for o in outcomes.outcomes()
    ]


@pytest.mark.parametrize(
    ("quantity", "written", "value"),
    [
        (
            q.CREATININE,
            ["88.4 umol/L", "88.4 µmol/l", "88.4\N{GREEK SMALL LETTER MU}mol/L", "88.4 UMOL/L"],
            1,
        ),
        (
            q.CREATININE,
            ["0.0884 mmol/L", "10 mg/L", " 1 mg / dl ", "1,0 mg/dL", "01.00 mg/dL", "1e0 mg/dL"],
            1,
        ),
        (q.CYSTATIN_C, ["74.9 nmol/L", "0.1 mg/dL", "1 ug/mL"], 1),
        (q.ACR, ["10 mg/mmol", "10 mg/mmol{creat}", "10 g/mol", "0.01 g/mmol", "88.4 ug/mg"], 88.4),
        (q.PCR, ["0.5 g/g", "500 mg/g creat", "0,500 mg/mg"], 500),
        (q.HBA1C, ["7.00044 %", "53 mmol/mol"], 7.00044),
        (q.ALBUMIN, ["38 g/L"], 3.8),
        (q.PHOSPHATE, ["1 mmol/L"], 3.097),
        (q.CALCIUM, ["2.495 mmol/L"], 10),
        (q.BICARBONATE, ["22 mEq/L"], 22),
        (q.HEIGHT, ["1.778 m", "70 in", "70 [in_i]"], 177.8),
        (q.WEIGHT, ["100 lb", "100 [lb_av]"], 45.359237),
        (q.AGE, [2, "2", "2 years", "2y", "24 mo", "730.5 days"], 2),
        (
            q.EGFR,
            [
                "25 mL/min/{1.73_m2}",
                "25 ml/min/1.73qm",
                "25 mL/min per 1.73 m²",
                "25 ml/min/1,73m^2",
            ],
            25,
        ),
    ],
)
def test_units_are_converted_however_they_are_spelt(quantity, written, value):
    assert read(quantity, *written) == pytest.approx([value] * len(written))


@pytest.mark.parametrize(
    ("written", "reason"),
    [
        ("1,234 mg/g", "ambiguous_number"),
        ("1 234 mg/g", "not_a_number"),
        ("1,234.5 mg/g", "not_a_number"),
        ("10² mg/g", "unknown_unit"),
        ("1_000 mg/g", "not_a_number"),
        ("30+ mg/g", "not_a_number"),
        ("≤30 mg/g", "censored"),
        ("30 mg/L", "unknown_unit"),
        ("30 mg/g H", "unknown_unit"),
        ("inf", "not_a_number"),
        ({"number": math.inf, "unit": "mg/g"}, "implausible"),
        ({"number": 10**400, "unit": "mg/g"}, "implausible"),
        (True, "not_a_number"),
        ("N/A", "missing"),
        (math.nan, "missing"),
    ],
)
def test_what_is_not_plainly_a_number_is_refused(written, reason):
    assert read(q.ACR, "30 mg/g", written) == [30, reason]


def test_every_statement_of_a_unit_must_agree():
    texts = Labels.of(["", "", "2 mg/dl", "177 umol/L", "2 mg/dL", ""])
    units = Labels.of(["", "umol/L", "", "", "umol/L", "g"])
    numbers = np.array([2, 2, np.nan, np.nan, np.nan, 2])
    column = Column(numbers, texts, unit="mg/dL", units=units)
    conflict = "conflicting_units"
    assert read_column(q.CREATININE, column) == [2, conflict, 2, conflict, conflict, "unknown_unit"]


def test_a_number_wrapped_twice_does_not_lose_its_inner_unit():
    with pytest.raises(InvalidRequestError, match="creatinine must be a number"):
        row_of({"creatinine": {"number": {"number": 12, "unit": "mg/L"}, "unit": "mg/dL"}})


def test_a_unit_is_not_borrowed_from_a_neighbour():
    assert read(q.CREATININE, "1 mg/dL", 1, {"number": 1, "unit": "mg/dL"}) == [
        1,
        "missing_unit",
        1,
    ]
    assert read(q.AGE, "24 mo", 24) == [2, 24]


def test_a_flag_is_yes_no_or_refused():
    assert read(q.DIABETES, True, 1, "1", "Yes", "TRUE") == ["yes"] * 5
    assert read(q.DIABETES, False, 0, "0.0", "n") == ["no"] * 4
    assert read(q.DIABETES, 2, 0.5, "maybe", None) == ["unknown_category"] * 3 + ["missing"]


def test_a_message_never_repeats_the_value():
    for cell in ("4242.42 mg/dL", "<4242.42", "4242.42 x4242", "x4242", 4242.42):
        assert "4242" not in str(score("ckd-epi-2021-cr", **WOMAN | {"creatinine": cell}))
    assert "4242" not in str(score("ckd-epi-2021-cr", **WOMAN | {"sex": "4242"}))


def test_a_patient_gets_the_same_answer_in_any_company():
    draws = random.Random(1)
    choices = {
        "age": [40, 71.5, "55", "600 mo", 17, None, "old"],
        "sex": ["F", "M", "male", "U", None, 1],
        "egfr": [
            "25 mL/min/1.73m2",
            {"number": 40, "unit": "ml/min/1.73m2"},
            25,
            "70 mL/min/1.73m2",
        ],
        "acr": ["30 mg/mmol", {"number": 300, "unit": "mg/g"}, None, None, "<3"],
        "pcr": ["70 mg/mmol", None, "x"],
        "region": ["other", "north-america"],
    }
    rows = [
        row_of({name: draws.choice(cells) for name, cells in choices.items()}) for _ in range(2000)
    ]
    scorer = bundled("kfre-4").load()
    alone = [scorer.score_rows([row], {})[0] for row in rows]
    assert scorer.score_rows(rows, {}) == alone
    assert 100 < sum(isinstance(outcome, dict) for outcome in alone) < 1900


def test_a_series_is_converted_and_refused_patient_by_patient():
    late = [{"time": "2 h", "phosphate": "1 mmol/L"}]
    patients = [
        SAMPLED,
        SAMPLED | {"samples": [*late, {"time": "3 h", "phosphate": 4}]},
        SAMPLED | {"samples": []},
        SAMPLED | {"samples": [*late, *SAMPLED["samples"]]},
        SAMPLED | {"samples": late, "code": " N18 "},
    ]
    first, *refused, last = (
        toy(2).load().score_rows(list(map(row_of, patients)), row_of({"explain": True}))
    )
    curve = [{"time": 0, "level": 12}, {"time": 1.5, "level": 8}]
    assert plain(first) == {"level": 10, "coded": "no", "curve": curve}
    assert [(r.reason, r.field) for r in refused] == [
        ("missing_unit", "phosphate"),
        ("missing", "samples"),
        ("misfit", "samples"),
    ]
    assert plain(last) == {"level": 6.194, "coded": "yes", "curve": [{"time": 2, "level": 6.194}]}


def test_options_are_checked_and_converted():
    assert score(toy(2), {"offset": "10 mg/L", "explain": "no"}, **SAMPLED) == {
        "level": 11,
        "coded": "no",
    }
    for options, field in (({"offset": 1}, "offset"), ({"explian": True}, "explian")):
        with pytest.raises(InvalidRequestError) as raised:
            score(toy(2), options, **SAMPLED)
        assert raised.value.field == field


def test_outputs_face_their_ranges_too():
    high = SAMPLED | {"samples": [{"time": "0 h", "phosphate": "20 mg/dL"}]}
    assert score(toy(30), **high).reason == "unsupported"
    assert score(toy(100), **high).reason == "implausible_result"


def test_a_plugin_that_fails_gives_no_number_and_quotes_no_value():
    with pytest.raises(NephronError, match=r"^the model failed; see the log$"):
        score(toy(2), **SAMPLED | {"weight": "66.625 kg"})


def test_a_misspelt_category_in_plugin_code_raises():
    clean, _ = validate([Field(q.SEX)], stack([row_of({"sex": "F"})]), 1)
    with pytest.raises(KeyError):
        clean["sex"].values == "female"  # noqa: B015
