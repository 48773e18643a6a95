"""Results whose codes are not known. A man of 50 has an eGFR of 73.67 at 1.2 mg/dL."""

import pytest

from nephron.lab.selection import State, select
from nephron.lab.site_map import SiteMap
from tests.lab.messages import described, obr, obx, oru, pid, scored, specimens

INDEXED = "mL/min/1.73m2"
EGFR, ACR = obx("25", INDEXED, "98979-8^eGFR^LN"), obx("300", "mg/g", "9318-7^ACR^LN")
MAN = pid(born="19590101")  # his KFRE-4 at five years is 35.63%
KFRE = {"model": "kfre-4", "region": "north-america"}


def hint(*results):
    return select(described("ckd-epi-2021-cr"), *specimens(oru(*results))).refusal.message


def forecast(*messages, **site):
    """The selection for a model that scores with missing values."""
    found, values = specimens(*messages), {"setting": "kidney-clinic"}
    return select(described("progres-ckd-24"), found[0], SiteMap(**site), values, found)


@pytest.mark.parametrize("code", ["30000-4", "14585-4", "13705-9"])
def test_each_code_of_an_acr_gives_the_same_risk(code):
    assert scored(oru(MAN, EGFR, ACR.replace("9318-7", code)), **KFRE) == [35.63]


@pytest.mark.parametrize("code", ["69405-9", "48642-3", "88294-4"])
def test_each_code_of_an_egfr_gives_the_same_risk(code):
    assert scored(oru(MAN, EGFR.replace("98979-8", code), ACR), **KFRE) == [35.63]


@pytest.mark.parametrize("code", ["48643-1^^LN", "88293-6", "33914-3^eGFR If Africn Am^LN"])
def test_an_egfr_with_a_race_factor_is_never_used(code):
    raced, plain = obx("30", INDEXED, code), obx("25", INDEXED, "33914-3^eGFR NonAfricn Am^LN")
    refusal = forecast(oru(raced)).refusal
    assert f'"{code[:7]}", which has a race factor' in refusal.message
    assert scored(oru(MAN, raced, plain, ACR), **KFRE) == [35.63]


@pytest.mark.parametrize(
    "other",
    [
        obx("90", "U/L", "1^Creatine kinase"),
        obx("90", "", "1^Kreatinkinase"),
        obx("90", "mL/min", "1^Creatinine clearance"),
        obx("15", "", "1^BUN/Creatinine"),
        obx("90", "mg/dL", "1^Urine creatinine"),
        obx("1.1", "g/24h", "1^Creatinine"),
    ],
)
def test_a_hint_proposes_only_the_test_itself(other):
    assert '"1" = ' not in hint(other)
    message = hint(other, obx("99", "umol/L", "2^Créatinine"))
    assert 'creatinine in blood, write "2" = "creatinine"' in message
    assert '"1"' not in message


def test_a_hint_does_not_choose_between_two():
    message = hint(obx(code="1^Creatinine"), obx("90", code="2^Creatinine II"))
    assert ('"1"' in message, '"2"' in message, '= "creatinine"' in message) == (True, True, False)


def test_a_creatinine_beside_a_ratio_to_it_may_be_urine():
    results = obx("9", code="1^Creatinine"), obx("2", "nmol/mmol", "2^Cadmium / creat.")
    assert "Warning: it looks like urine" in hint(*results)
    assert '= "creatinine"' not in hint(*results)
    site = SiteMap(codes={"1": "creatinine"})
    for order, count in ((obr(), 1), (obr(f15="SER"), 0)):
        chosen = select(described("ckd-epi-2021-cr"), *specimens(oru(order, *results)), site)
        assert sum("may be from urine" in note for note in chosen.notes) == count


def test_a_hint_holds_no_control_character():
    assert hint(obx(code='\\X1B\\[2J"^Creatinine \\X0A\\forged')).isprintable()


@pytest.mark.parametrize(
    ("result", "name"),
    [
        (obx("250", "mg/mmol", "77253-3^^LN"), "acr"),
        (obx("250", "MGMMOL", "U1^Microalbumin/Creat"), "acr"),
        (obx("250", "mg/g", "9318-7^x^L"), "acr"),
        (obx("9", "g/dL", "H1^Hämoglobin"), "hemoglobin"),
        (obx("250", "mg/mmol", "U2^Protein:creatinine ratio"), "pcr"),
        (obx("9", "g/dL", "HGB"), "hemoglobin"),
        (obx("31", "pmol/L", "14866-8^Parathyrin.intact^LN"), "pth"),
        (obx("2", "g/24h", "T^Protein, 24 h urine"), "urine_protein"),
    ],
)
def test_what_looks_like_an_optional_input_stops_the_score(result, name):
    message, code = oru(EGFR, result), result.split("|")[3].partition("^")[0]
    for codes in ({}, {code: "misspelt"}):
        refusal = forecast(message, codes=codes).refusal
        assert (refusal.reason, refusal.field) == ("unmapped_code", name)
    assert forecast(message, codes={code: ""}).state is State.READY


def test_the_rest_of_a_panel_does_not():
    rest = ["Hemoglobin A1c", "Mean corpuscular hemoglobin", "Alkaline phosphatase", "CA 19-9"]
    rest += ["Calcium, ionized", "Albumin/Globulin", "Urine sodium", "Total protein", "Potassium"]
    results = [obx("5", "", f"{number}^{name}") for number, name in enumerate(rest)]
    chosen = forecast(oru(EGFR, *results))
    assert (chosen.state, chosen.notes) == (State.READY, ())


@pytest.mark.parametrize(
    ("code", "unit", "state"),
    [
        ("HB^HB surface antigen", "IU/mL", State.READY),
        ("HB^Anti-HB", "mIU/mL", State.READY),
        ("HB^Hepatitis B (HB) DNA", "", State.READY),
        ("HB^Beta-hydroxybutyrate", "mmol/L", State.READY),
        ("HB^Hb", "g/dL", State.REFUSED),
        ("HB^FBC 1", "mmol/L", State.REFUSED),
        ("HB", "", State.REFUSED),
    ],
)
def test_the_code_hb_stops_the_score_unless_its_name_is_another_tests(code, unit, state):
    assert forecast(oru(EGFR, obx("9", unit, code))).state is state


def test_an_older_result_does_not_hide_a_newer_one_with_an_unknown_code():
    old, new = oru(obr("U", "20240101"), ACR), oru(obr("V", "20240201"), obx("9", "mg/g", "A^ACR"))
    assert forecast(oru(EGFR), old, new, look_back_days={"acr": 90}).refusal.field == "acr"


def test_a_correction_under_a_new_code_leaves_no_stale_number():
    correction = oru(obx("2.1", code="NEW^Creatinine", status="C"), sent="20240302", control="2")
    assert scored(oru(obx()), correction) == ["unmapped_code"]


@pytest.mark.parametrize(
    ("result", "note"),
    [
        (obx("300", "mg/g", "9318-7^^LN", "P"), "not used: acr is not final: it is preliminary"),
        (obx("", "mg/g", "9318-7^^LN", "D"), "not used: the lab withdrew acr"),
        (obx("", "mg/g", "9318-7^^LN"), "not used: acr has no value"),
    ],
)
def test_an_optional_input_that_is_left_out_is_noted(result, note):
    assert forecast(oru(EGFR, result)).notes == (note,)


def test_an_optional_input_from_another_time_is_noted(score):
    text = oru(EGFR) + oru(obr("U", "202403010700"), ACR)
    row = score(text, "setting=kidney-clinic", model="progres-ckd-24").rows[0]
    assert row["notes"].startswith("acr from another time was not used")


@pytest.mark.parametrize(
    ("code", "name"),
    [
        *((f"1^{text}", "phosphate") for text in ("P", "S-P", "P, inorganic", "Pi", "Fosfaatti")),
        *((f"1^{text}", "calcium") for text in ("Calc", "Total Calc.", "Kalsium")),
        ("1^Calcium, unadjusted", "calcium"),
        ("IP", "phosphate"),
        ("24519-1^^LN", "phosphate"),
        ("2862-1^^LN", "albumin"),
    ],
)
def test_an_abbreviation_or_a_related_code_stops_the_score(code, name):
    refusal = forecast(oru(EGFR, obx("2", "mmol/L", code))).refusal
    assert (refusal.reason, refusal.field) == ("unmapped_code", name)


@pytest.mark.parametrize("text", ["LDL calc", "P-Glucose", "Anion gap, calc", "Phosphatase"])
def test_an_abbreviation_counts_only_alone(text):
    chosen = forecast(oru(EGFR, obx("2", "mmol/L", f"1^{text}")))
    assert (chosen.state, chosen.notes) == (State.READY, ())


def test_a_result_with_no_name_and_the_unit_of_a_missing_input_is_noted():
    message = oru(EGFR, obx("2", "mmol/L", "X17"), obx("80", "U/L", "X18"))
    (note,) = forecast(message).notes
    assert note.endswith('in the unit of a missing input: "X17"')
    assert forecast(message, codes={"X17": ""}).notes == ()


def test_a_lookalike_from_another_time_is_noted(score):
    text = oru(EGFR) + oru(obr("U", "202403011400"), obx("90", "mg/mmol", "M7^Microalb/Cr"))
    row = score(text, "setting=kidney-clinic", model="progres-ckd-24").rows[0]
    assert row["notes"].startswith('the unknown code "M7" from another time may be acr')


@pytest.mark.parametrize(
    "result",
    [
        obx("100", "", "20454-5^Urine protein^LN"),
        obx("3+", "", "2887-8^Protein [Presence] in Urine^LN", kind="ST"),
        obx("0.3", "g/L", "35663-4^Protein in Urine, unspecified duration^LN"),
    ],
)
def test_a_loinc_result_that_cannot_be_the_input_is_no_lookalike(result):
    assert forecast(oru(obr(), EGFR, obr("U", f15="UR"), result)).state is State.READY


def test_a_unit_that_is_not_known_rules_nothing_out():
    result = obx("900", "mg/g Cr", "77253-3^Microalbumin/Creatinine^LN")
    assert forecast(oru(EGFR, result)).refusal.field == "acr"


def test_a_hint_does_not_map_a_grade():
    assert '"1" = ' not in forecast(oru(EGFR, obx("2+", "", "1^Urine protein"))).refusal.message
