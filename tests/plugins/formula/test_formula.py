"""Expected values are worked out here with `math`, one patient at a time."""

import math
import tomllib

import pytest

from nephron import InvalidRequestError
from nephron.conformance import failures
from nephron.engine.scorer import Scorer
from nephron.rows import plain, row_of
from nephron_formula import build
from nephron_registry.importing import read_model
from tests.support import score

SITE_GFR = """
name = "site-gfr"
title = "An invented equation"
population = "Adults aged 70 and over"
citation = "None"

[inputs]
age = { at_least = 70 }
sex = {}
creatinine = { unit = "umol/L" }

[outputs]
egfr = "9000 * creatinine**-0.9 * age**-0.2 * (0.8 if sex == 'F' else 1)"

[[checks]]
inputs = { age = 80, sex = "F", creatinine = "100 umol/L" }
outputs = { egfr = 47.5 }
"""
EQUATION = tomllib.loads(SITE_GFR)["outputs"]["egfr"]
INPUTS = {
    "creatinine": {"unit": "umol/L"},
    "hba1c": {"unit": "mmol/mol", "required": False},
    "diabetes": {"required": False},
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (path := tmp_path / "formula.toml").write_text(text)
        return read_model(path)[1]

    return read


def result(expression, inputs=INPUTS, **patient):
    """What an expression gives, or None if it gives nothing."""
    output = {"description": "x", "unit": "1", "at_least": -1e9, "at_most": 1e9, "required": False}
    formula = {"title": "t", "population": "p", "citation": "c", "inputs": inputs}
    formula["outputs"] = {"x": output | {"formula": expression}}
    given = row_of({"creatinine": "100 umol/L"} | patient)
    return plain(Scorer(build(formula)).score_rows([given], {})[0]).get("x")


def test_a_file_is_a_whole_model(read):
    version = read(SITE_GFR)
    answer = score(version, age=75, sex="male", creatinine="1.5 mg/dL")
    expected = 9000 * (1.5 * 88.4) ** -0.9 * 75**-0.2
    assert answer["egfr"] == pytest.approx(expected, rel=1e-12)
    assert (answer["egfr_reported"], answer["gfr_category"]) == (round(expected), "G3a")
    assert score(version, age=69, sex="M", creatinine="1.5 mg/dL").reason == "unsupported"
    assert score(version, age=75, sex="M", creatinine=1.5).reason == "missing_unit"
    assert failures("site-gfr", version) == []


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("-creatinine**2 / 4 + 1", -2499),
        ("2**-1 * ln(creatinine) + log10(creatinine)", math.log(100) / 2 + 2),
        ("min(creatinine / 80, 1, 3) + max(sqrt(creatinine), abs(-11))", 12),
        ("exp(1)", math.e),
        ("3 * creatinine**0.5 * 0.99**creatinine * (-creatinine)**3", -3e7 * 0.99**100),
        ("2 * (creatinine - 100)**1.5 * creatinine**-0.5", 0),
        ("1 if 50 < creatinine <= 100 else 2", 1),
        ("1 if creatinine < 100 or creatinine > 100 else 2", 2),
        ("3 * (creatinine == 100) + 5 * (creatinine != 100)", 3),
        ("1 if not creatinine >= 101 and creatinine > 99 else 2", 1),
        ("(1 +\n  creatinine)", 101),
    ],
)
def test_arithmetic(expression, expected):
    assert result(expression) == pytest.approx(expected, rel=1e-12)


def test_a_value_on_a_threshold_stays_on_it_through_a_change_of_unit():
    for value in range(40, 400):
        on = f"(creatinine <= {value}) + (creatinine >= {value})"
        assert result(on, creatinine=f"{value} umol/L") == 2


def test_a_unit_with_an_offset_is_converted_both_ways():
    assert result("hba1c", hba1c="53 mmol/mol") == pytest.approx(53)
    assert result("hba1c", hba1c="7 %") == pytest.approx(53, abs=0.01)


@pytest.mark.parametrize(
    "expression",
    [
        "1 if hba1c > 48 else 2",
        "1 if diabetes == 'yes' else 2",
        "1 if diabetes != 'yes' else 2",
        "1 if not hba1c > 48 else 2",
        "min(hba1c, 5)",
        "1 ** hba1c",
        "hba1c ** 0",
        "1 if ln(-creatinine) > 0 else 2",
    ],
)
def test_what_depends_on_a_missing_value_is_missing(expression):
    assert result(expression) is None


def test_the_known_side_settles_an_and_or_an_or():
    assert result("hba1c > 48 or creatinine > 99") == 1
    assert result("hba1c > 48 and creatinine > 101") == 0
    assert result("hba1c > 48 or creatinine > 101") is None


def test_given_says_whether_a_value_is_there():
    expression = "1 if given(hba1c) and hba1c > 48 else 2 if given(diabetes) else 3"
    patients = ({"hba1c": "60 mmol/mol"}, {"diabetes": "no"}, {})
    assert [result(expression, **patient) for patient in patients] == [1, 2, 3]


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("age.__class__", "is not arithmetic"),
        ("().__class__.__bases__", "is not arithmetic"),
        ("__import__('os')", "'__import__' is not one of"),
        ("open('x')", "'open' is not one of"),
        ("math.log(age)", "'math.log' is not one of"),
        ("(lambda: 1)()", "is not one of"),
        ("[age for age in age]", "is not arithmetic"),
        ("age[0]", "is not arithmetic"),
        ("(age := 1)", "is not arithmetic"),
        ("'a' * 9", "is not arithmetic"),
        ("9**9**9**9", "a power must be from -100 to 100"),
        ("age**1e9", "a power must be from -100 to 100"),
        ("((10**100)**100)**100", "no finite result"),
        pytest.param("1" + "0" * 400, "no finite result", id="a huge number"),
        pytest.param("-" * 5000 + "age", "operations deep", id="deep"),
        pytest.param("age" + "+1" * 9000, "operations deep", id="long"),
        pytest.param("age" + " " * 30_000, "characters long", id="too long"),
        ("age^2", "write a power as **"),
        ("0,8 * age", "write decimals with a point"),
        ("age * (2", "was never closed"),
        ("creatinin", "creatinin is no input"),
        ("sex * 2", "compare it with a word"),
        ("1 if sex == 'X' else 2", "sex is F or M"),
        ("1 if sex == F else 2", "in quotes"),
        ("1 if age else 2", "a comparison is needed"),
        ("log(age, 10)", "log takes one value"),
        ("age # years", "comments outside"),
    ],
)
def test_a_hostile_or_mistaken_expression_is_refused_by_its_key(read, expression, cause):
    with pytest.raises(InvalidRequestError) as error:
        read(SITE_GFR.replace(EQUATION, expression))
    assert "outputs.egfr: " in str(error.value)
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{ unit = "umol/L" }', "{}", "inputs.creatinine: give the unit that the model sees"),
        ('unit = "umol/L"', 'unit = "kg"', "inputs.creatinine: its unit must be one of"),
        ('unit = "umol/L"', 'unit = "mg/dL"', "check 1 expects egfr 47.5, and gets"),
        ("at_least = 70", "atleast = 70", "inputs.age.atleast: Extra inputs"),
        ("at_least = 70", "at_least = 170", "inputs.age: no plausible value"),
        ("sex = {}", "sex = {}\nheigth = {}", "inputs.heigth: Nephron does not know it; did you"),
        ("sex = {}", "sex = {}\ndiabetes = {}", "inputs.diabetes: no formula uses it"),
        ("sex = {}", "sex = { description = 'x', values = ['F', 'M'] }", "inputs.sex: Nephron"),
        ("sex = {}", "sex = { instead_of = 'age' }", "inputs.sex: it stands in for another"),
        ("sex = {}", "sex = { instead_of = 'x', required = false }", "inputs.sex: instead_of"),
        ("[outputs]", "[steps]\nk = 0.7\n[outputs]", "steps.k: no formula uses it"),
        ("[outputs]", "[steps]\nage = 'age / 2'\n[outputs]", "steps.age: this name is taken"),
        ("9000 *", "9900 *", "check 1 expects egfr 47.5"),
        ("47.5 }", "45 }\ntolerance = 1", "checks.1.tolerance: it is a fraction"),
        ("age = 80,", "aeg = 80,", "check 1: unknown field 'aeg'"),
        ("[[checks]]", "[[check]]", "check: Extra inputs"),
        ('name = "site-gfr"', "", "name: Field required"),
        (SITE_GFR[SITE_GFR.index("[[checks]]") :], "", "checks: give at least one"),
    ],
)
def test_a_mistake_gets_its_key_and_cause(read, old, new, message):
    with pytest.raises(InvalidRequestError) as error:
        read(SITE_GFR.replace(old, new))
    assert message in str(error.value)


def test_a_risk_with_inputs_and_a_refusal_of_its_own(read):
    version = read("""
        name = "r"
        title = "An invented risk"
        population = "Nobody"
        citation = "None"
        [inputs]
        cause = { description = "Cause", values = ["cystic", "other"] }
        acr = { unit = "mg/mmol", at_most = 300 }
        [inputs.urate]
        description = "Serum urate"
        unit = "mg/dL"
        conversions = { "umol/L" = 0.0168 }
        at_least = 1
        at_most = 20
        [steps]
        cystic = "cause == 'cystic'"
        [outputs]
        risk_2y = { formula = "urate + (9 if cystic else acr / 10)", unit = "%", target = "krt:2" }
        [[refusals]]
        when = "cystic and acr > 100"
        field = "acr"
        message = "it is not for cystic disease with heavy albuminuria"
        [[checks]]
        inputs = { cause = "cystic", acr = "3 mg/mmol", urate = "5 mg/dL" }
        outputs = { risk_2y = 0.14 }
    """)
    patient = {"cause": "Other", "acr": "884 mg/g", "urate": "500 umol/L"}
    assert score(version, **patient)["risk_2y"] == pytest.approx((8.4 + 10) / 100)
    assert score(version, **patient | {"acr": "301 mg/mmol"}).reason == "unsupported"
    assert "cystic" in score(version, **patient | {"cause": "cystic", "acr": "101 mg/mmol"}).message
    assert str(version.load().spec.targets[0]) == "krt:2"
