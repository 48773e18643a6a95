import math
import re

import pytest

from nephron import Refusal, Version
from nephron_equations import plugin
from nephron_equations.recipe import PROVENANCE, published
from tests.support import MAN_WITH_CKD, bundled, score

EVERYTHING = {
    "sex": "F",
    "creatinine": "0.8 mg/dL",
    "cystatin_c": "1 mg/L",
    "height": "140 cm",
    "weight": "60 kg",
}
AGES = {
    "ckd-epi-2021-cr": (18, 120),
    "ckd-epi-2021-cr-cys": (18, 120),
    "ckd-epi-2012-cys": (18, 120),
    "ckd-epi-2009-cr": (18, 120),
    "ekfc-cr": (2, 100.99),
    "ekfc-cys": (18, 100.99),
    "mdrd": (18, 120),
    "cockcroft-gault": (18, 120),
    "ckid-u25-cr": (1, 25.99),
    "ckid-u25-cys": (1, 25.99),
    "japanese-2009": (18, 120),
}


def at_age(model, age):
    names = bundled(model).load().spec.example
    return score(model, age=age, **{n: v for n, v in EVERYTHING.items() if n in names})


@pytest.mark.parametrize("model", AGES)
def test_a_patient_outside_the_population_is_sent_to_a_model_that_covers_them(model):
    youngest, oldest = AGES[model]
    assert not isinstance(at_age(model, youngest), Refusal)
    assert not isinstance(at_age(model, oldest), Refusal)
    for age in (youngest - 0.01, oldest + 0.01):
        refusal = at_age(model, age)
        assert refusal.field == "age"
        if 1 <= age <= 120:
            named = set(re.findall(r"[a-z0-9-]+", refusal.message)) & AGES.keys()
            assert any(not isinstance(at_age(other, age), Refusal) for other in named)


@pytest.mark.parametrize("change", [{"age": 17}, {"egfr": "60 mL/min/1.73m2"}])
def test_kfre_is_for_adults_under_60(change):
    refusal = score("kfre-4", **MAN_WITH_CKD | change)
    assert (refusal.reason, refusal.field) == ("unsupported", *change)


# The ACRs are those that Sumida et al. quote, to one more digit.
@pytest.mark.parametrize(
    ("pcr", "acr"), [("150 mg/g", 32.8), ("0.5 g/g", 219.6), ("56.56 mg/mmol", 219.6)]
)
def test_pcr_stands_in_for_acr_and_the_answer_says_so(pcr, acr):
    converted = score("kfre-4", **MAN_WITH_CKD | {"acr": None, "pcr": pcr})
    measured = score("kfre-4", **MAN_WITH_CKD | {"acr": f"{acr} mg/g"})
    assert (converted["acr_source"], measured["acr_source"]) == ("pcr", "measured")
    assert converted["risk_5y"] == pytest.approx(measured["risk_5y"], rel=1e-3)


def test_a_measured_acr_wins_and_an_invalid_one_is_not_replaced():
    assert score("kfre-4", **MAN_WITH_CKD, pcr="<4 mg/mmol") == score("kfre-4", **MAN_WITH_CKD)
    assert score("kfre-4", **MAN_WITH_CKD | {"acr": "<3 mg/g"}, pcr="150 mg/g").reason == "censored"
    assert score("kfre-4", **MAN_WITH_CKD | {"acr": None}, pcr="<4 mg/mmol").field == "pcr"
    assert score("kfre-4", **MAN_WITH_CKD | {"acr": None}).message == "acr is required, or pcr"


# No other calculator's results are at hand for these, so the formulas are written out.
@pytest.mark.parametrize(
    ("model", "inputs", "expected"),
    [
        ("ekfc-cys", {"age": 30, "cystatin_c": "0.83 mg/L"}, 107.3),
        ("ekfc-cys", {"age": 30, "cystatin_c": "0.415 mg/L"}, 107.3 * 0.5**-0.322),
        (
            "ekfc-cys",
            {"age": 70, "cystatin_c": "1.86 mg/L", "sex": "F"},
            107.3 * 2**-1.132 * 0.99**30,
        ),
        (
            "japanese-2009",
            {"age": 50, "sex": "M", "creatinine": "2 mg/dL"},
            194 / 2**1.094 / 50**0.287,
        ),
        (
            "japanese-2009",
            {"age": 70, "sex": "F", "creatinine": "1 mg/dL"},
            194 * 0.739 / 70**0.287,
        ),
        (
            "ekfc-cr",
            {"age": 10, "sex": "M", "creatinine": "90 umol/L"},
            107.3 * (90 / math.exp(3.2 + 2.59 - 0.543 * math.log(10) - 0.763 + 0.079)) ** -1.132,
        ),
        ("ckid-u25-cys", {"age": 17, "sex": "M", "cystatin_c": "2 mg/L"}, 87.2 * 0.96**2 / 2),
    ],
)
def test_against_the_formula(model, inputs, expected):
    assert score(model, **inputs)["egfr"] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("egfr", "reported", "category"),
    [
        (89.51, 90, "G1"),
        (89.49, 89, "G2"),
        (44.51, 45, "G3a"),
        (44.49, 44, "G3b"),
        (29.51, 30, "G3b"),
        (29.49, 29, "G4"),
        (14.51, 15, "G4"),
        (14.49, 14, "G5"),
        (200, 200, "G1"),
    ],
)
def test_the_category_is_that_of_the_reported_number(egfr, reported, category):
    outputs = score("ckid-u25-cys", age=20, sex="M", cystatin_c=f"{77.1 / egfr} mg/L")
    assert (outputs["egfr_reported"], outputs["gfr_category"]) == (reported, category)


def test_a_half_rounds_up():
    outputs = score("ckid-u25-cr", age=12, sex="M", height="150 cm", creatinine="1 mg/dL")
    assert (outputs["egfr"], outputs["egfr_reported"]) == (58.5, 59)


def test_an_impossible_estimate_is_refused():
    assert score("mdrd", age=18, sex="M", creatinine="0.21 mg/dL").reason == "implausible_result"


def test_the_bundled_files_are_what_the_recipe_writes():
    assert {path.stem for path in plugin.bundled.iterdir()} == published().keys()
    for model, parameters in published().items():
        fresh, stored = (
            Version.create("equations", parameters, "published", PROVENANCE),
            bundled(model),
        )
        assert (stored.parameters, stored.provenance) == (fresh.parameters, fresh.provenance)
        assert [case["inputs"] for case in stored.golden] == [c["inputs"] for c in fresh.golden]


@pytest.mark.parametrize("model", ["kfre-6", "kfre-8"])
def test_single_sources_are_declared(model):
    assert any("single source" in note for note in bundled(model).load().spec.notes)
