"""Faults seen in other kidney calculators and lab feeds, each tested for its whole kind.

The numbers were worked out apart from this code, from the coefficients in nephro, kidney.epi,
clinPK and kfre.
"""

import polars as pl
import pytest

from nephron import InvalidRequestError, Quantity
from nephron_equations.recipe import published
from tests.support import MAN_WITH_CKD, WOMAN, bundled, score

MODELS = list(published())
SPECS = {model: bundled(model).load().spec for model in MODELS}
NUMBERS = [
    pytest.param(model, field, id=f"{model}-{field.name}")
    for model, spec in SPECS.items()
    for field in spec.inputs
    if isinstance(field.kind, Quantity) and field.name in spec.example
]
WITH_SEX = [model for model in MODELS if "sex" in SPECS[model].example]


def changed(model, **changes):
    return score(model, **{**SPECS[model].example, **changes})


def example_number(model, field):
    """In the quantity's own unit."""
    number, _, unit = str(SPECS[model].example[field.name]).partition(" ")
    return float(number) * (field.kind.factor(unit) or 1)


@pytest.mark.parametrize(
    ("model", "age", "sex", "creatinine", "egfr", "reported", "category"),
    [
        ("ckd-epi-2021-cr", 60, "F", "106 umol/L", 51.87, 52, "G3a"),
        ("ckd-epi-2009-cr", 50, "M", "1.4 mg/dL", 58.17, 58, "G3a"),  # divided by the sex's knot
        ("ckd-epi-2021-cr", 60, "F", "1.07 mg/dL", 59.47, 59, "G3a"),  # not rounded up
        ("ckd-epi-2021-cr", 60, "M", "1.36 mg/dL", 59.58, 60, "G2"),  # staged after rounding
        ("ckd-epi-2021-cr", 72, "M", "1.3 mg/dL", 58.37, 58, "G3a"),
        ("ckd-epi-2021-cr", 60, "M", "1.3 mg/dL", 62.89, 63, "G2"),
        ("ckd-epi-2021-cr", 50, "M", "2.1 mg/dL", 37.64, 38, "G3b"),
    ],
)
def test_egfr(model, age, sex, creatinine, egfr, reported, category):
    assert score(model, age=age, sex=sex, creatinine=creatinine) == {
        "egfr": pytest.approx(egfr, abs=0.005),
        "egfr_reported": reported,
        "gfr_category": category,
    }


@pytest.mark.parametrize(("model", "field"), NUMBERS)
def test_a_unit_is_never_guessed(model, field):
    number = example_number(model, field)
    outcome = changed(model, **{field.name: number})
    if field.name == "age":
        assert outcome == changed(model)
    else:
        assert (outcome.reason, outcome.field) == ("missing_unit", field.name)


@pytest.mark.parametrize(("model", "field"), NUMBERS)
@pytest.mark.parametrize(
    ("written", "reason"),
    [
        ("see comments", "not_a_number"),
        ("<{number} {unit}", "censored"),
        (">={number} {unit}", "censored"),
        ("{number}-{number} {unit}", "not_a_number"),
        ("-{number} {unit}", "implausible"),
        ("{number}e4 {unit}", "implausible"),
        ("1e999 {unit}", "implausible"),
        ("{number} furlongs", "unknown_unit"),
        ("", "missing"),
    ],
)
def test_a_bad_value_is_refused(model, field, written, reason):
    text = written.format(number=example_number(model, field), unit=field.kind.unit)
    refusal = changed(model, **{field.name: text})
    assert (refusal.reason, refusal.field) == (reason, field.name)
    assert field.name in refusal.message


@pytest.mark.parametrize(("model", "field"), NUMBERS)
def test_zero_is_refused(model, field):
    assert changed(model, **{field.name: f"0 {field.kind.unit}"}).field == field.name


@pytest.mark.parametrize(
    "creatinine", ["5.2 mmol/L", "106 mg/dL", "1.2 umol/L", "12 umol/L", "38 mg/dL"]
)
@pytest.mark.parametrize("model", [m for m in MODELS if "creatinine" in SPECS[m].example])
def test_another_analyte_or_a_wrong_unit_is_refused(model, creatinine):
    assert changed(model, age=20, creatinine=creatinine).field == "creatinine"


@pytest.mark.parametrize("model", WITH_SEX)
def test_sex_is_read_or_refused_and_never_assumed(model):
    male, female = changed(model, sex="M"), changed(model, sex="F")
    assert male != female
    assert [changed(model, sex=sex) for sex in ("m", "Male", " MALE ")] == [male] * 3
    assert [changed(model, sex=sex) for sex in ("f", "Female")] == [female] * 2
    for sex in ("U", "O", "X", "unknown", 0, 1, 2, True):
        assert changed(model, sex=sex).reason == "unknown_category"
    assert changed(model, sex=None).reason == "missing"


@pytest.mark.parametrize("model", ["ckid-u25-cr", "ekfc-cr"])
def test_a_childs_umol_per_litre_is_not_taken_for_mg_per_decilitre(model):
    assert changed(model, age=4, creatinine="25 mg/dL").field == "creatinine"


def test_a_missing_sex_leaves_its_neighbours_scored(gateway):
    batch = pl.DataFrame({"sex": ["F", None, "M"]})
    result = gateway.client.score_table("ckd-epi-2021-cr", batch, age=50, creatinine="1.2 mg/dL")
    assert result[:, 1].to_list() == [
        pytest.approx(55.15, abs=0.005),
        None,
        pytest.approx(73.67, abs=0.005),
    ]
    assert result["status"].to_list() == ["ok", "refused", "ok"]


@pytest.mark.parametrize(
    ("model", "risk"), [("kfre-4", 0.3563), ("kfre-6", 0.3426), ("kfre-8", 0.3904)]
)
def test_the_named_kfre_decides_whatever_fields_are_present(model, risk):
    everything = SPECS["kfre-6"].example | SPECS["kfre-8"].example
    assert score(model, **everything)["risk_5y"] == pytest.approx(risk, abs=5e-5)


@pytest.mark.parametrize("model", ["kfre-4", "kfre-6", "kfre-8"])
def test_kfre_needs_a_region(model):
    assert changed(model, region=None).reason == "missing"
    regions = "north-america or other or uk" if model == "kfre-4" else "north-america or other"
    assert changed(model, region="england").message == f"region must be {regions}"


def test_acr_in_mg_per_mmol():
    risk = score("kfre-4", **MAN_WITH_CKD | {"acr": "30 mg/mmol"})["risk_5y"]
    assert risk == pytest.approx(0.3408, abs=5e-5)


@pytest.mark.parametrize(("creatinine", "clearance"), [(2.0, 40), (0.5, 160), (4.0, 20)])
def test_cockcroft_gault_divides_by_creatinine(creatinine, clearance):
    outputs = score(
        "cockcroft-gault", age=60, sex="M", weight="72 kg", creatinine=f"{creatinine} mg/dL"
    )
    assert outputs == {"clearance": pytest.approx(clearance)}


def test_indexed_and_absolute_gfr_are_kept_apart():
    assert score("kfre-4", **MAN_WITH_CKD | {"egfr": "25 mL/min"}).reason == "unknown_unit"
    # CKiD U25 gives an adult man 77.1 / 1.542 = 50.
    man = {"age": 20, "sex": "M", "cystatin_c": "1.542 mg/L"}
    outputs = score("ckid-u25-cys", {"absolute": True}, **man, bsa="2.2 m2")
    assert (outputs["egfr"], outputs["egfr_absolute"]) == (
        pytest.approx(50),
        pytest.approx(63.58, abs=0.005),
    )
    assert score("ckid-u25-cys", {"absolute": True}, **man).field == "bsa"
    assert "egfr_absolute" not in score("ckid-u25-cys", **man, bsa="2.2 m2")


@pytest.mark.parametrize("model", MODELS)
def test_no_model_takes_race(model):
    with pytest.raises(InvalidRequestError, match="unknown field 'race'"):
        changed(model, race="black")


def test_an_age_in_months_is_not_taken_for_years():
    assert score("ckd-epi-2021-cr", **WOMAN | {"age": "60 months"}).reason == "unsupported"
    assert score("ckd-epi-2021-cr", **WOMAN | {"age": "216 mo"}) == changed(
        "ckd-epi-2021-cr", age=18
    )
