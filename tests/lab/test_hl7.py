"""A man of 50 has a CKD-EPI 2021 eGFR of 73.67 at 1.2 mg/dL, and 37.64 at 2.1."""

import pytest
from hl7apy.parser import parse_message

from nephron.errors import InvalidRequestError
from nephron.lab.hl7.reading import read_orders
from nephron.lab.selection import select
from tests.lab.messages import CYSTATIN, described, obr, obx, oru, pid, scored, segment, specimens

LOCAL = {"codes": {"CREA": "creatinine"}}
EGFR = obx("25", "mL/min/1.73m2", "98979-8^eGFR^LN")
ACR = obx("300", "mg/g", "9318-7^ACR^LN")
KFRE = {"model": "kfre-4", "region": "north-america"}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (obx(), 73.67),
        (obx(code="CREA^Creatinine^L^2160-0^^LOINC"), 73.67),
        (obx(code="2160-0^Creatinine^BRLI"), "unmapped_code"),
        (obx(code="2160-0^Cholesterol"), "unmapped_code"),
        (obx(code="2160-0^Serum creatinine"), 73.67),
        (obx(code="2160-0"), 73.67),
        (obx(code="77140-2^^LN"), 73.67),
        (obx(f8="QCF"), "unusable_result"),
        (obx("20", f8="H~>"), "censored"),
        (obx(code="2161-8^Creatinine^LN"), "no_test"),
        (obx("001.20"), 73.67),
        (obx("1,2"), 73.67),
        (obx("1,200"), "ambiguous_number"),
        (obx("1.2 mg/dL", "", kind="ST"), 73.67),
        (obx("^1.2", kind="SN"), 73.67),
        (obx("=^1.2", kind="SN"), 73.67),
        (obx("<^0.2", kind="SN"), "censored"),
        (obx("<0.2"), "censored"),
        (obx("0.2", f8="<"), "censored"),
        (obx("<>^1.2", kind="SN"), "not_a_number"),
        (obx("^1^-^2", kind="SN"), "not_a_number"),
        (obx("^1^:^2", kind="SN"), "not_a_number"),
        (obx("^2^+", kind="SN"), "not_a_number"),
        (obx("1^2"), "not_a_number"),
        (obx("1&2"), "not_a_number"),
        (obx("1.2~2.1"), "not_a_number"),
        (obx("1\\Z\\2"), "not_a_number"),
        (obx("1\\2"), "not_a_number"),
        (obx("1\n.2"), "not_a_number"),
        (obx("\\H\\1\\X2E\\2\\N\\"), 73.67),
        (obx("3", kind="CE"), "not_a_number"),
        (obx("see comments", kind="TX"), "not_a_number"),
        (obx(""), "missing"),
        (obx('""'), "missing"),
        (obx("106.08", "UMOLL"), 73.67),
        (obx("106.08", "umol/L^micromole per litre^UCUM"), 73.67),
        (obx("106.08", "^µmol/l"), 73.67),
        (obx("1.2", "258797006^mg/dL^SCT"), 73.67),
        (obx("12", "mg/dL^mg/L"), "conflicting_units"),
        (obx("12", "mg/24h^mg/dL"), "unknown_unit"),
        (obx("1.2", "MG%"), "unknown_unit"),
        (obx("1.2", ""), "missing_unit"),
        (obx("5.2", "mmol/L"), "implausible"),
        (obx(status=""), 73.67),
        (obx(status="P"), "not_final"),
        (obx(status="X"), "not_final"),
        (obx(status="?"), "not_final"),
    ],
)
def test_a_result_is_read_as_stated_or_refused(result, expected):
    assert scored(oru(result)) == [expected]


@pytest.mark.parametrize(
    ("born", "sex", "expected"),
    [
        ("19740301", "M", 73.67),
        ("19730302235900+1000", "m", 73.67),
        ("197311", "M", 73.67),
        ("19740201", "F", 55.15),
        ("197403", "M", "incomplete_date"),
        ("1974", "M", "incomplete_date"),
        ("01021974", "M", "not_a_date"),
        ("", "M", "missing"),
        ("20100101", "M", "unsupported"),
        ("20250101", "M", "implausible"),
        ("19111111", "M", "implausible"),
        ("190501010000", "M", "implausible"),
        ("19740201", "U", "unknown_category"),
        ("19740201", "1", "unknown_category"),
        ("19740201", "", "missing"),
    ],
)
def test_birth_date_and_sex(born, sex, expected):
    assert scored(oru(pid(born=born, sex=sex), obx())) == [expected]


@pytest.mark.parametrize(
    "segments",
    [
        [obr(taken="20120301"), obx("1.3", f14="20240301")],
        [obr(taken=""), obx("1.3", f14="20120301")],
        [obr(taken="20240301"), obx("1.3", f14="20120301")],
        [obr(taken="20240301"), obx("1.3"), segment("SPM", f4="SER", f17="20120301^20120302")],
    ],
)
def test_age_is_taken_at_collection(segments):
    assert scored(oru(pid(born="19400101"), *segments)) == [58.37]


@pytest.mark.parametrize(
    "segments",
    [
        [obr(f15="UR"), obx("12")],
        [obr(f15="U&Urine&L"), obx("12", code="CREA")],
        [obx("12"), segment("SPM", f4="122575003^^SCT")],
        [obx("12"), segment("SPM", f4="PF^Peritoneal fluid")],
        [obx("12", code="CREA^Creatinine^L^2161-8^^LN")],
        [obx("12", code="2160-0^^LN^12190-5^^LN")],
        [obx("12", code="CREA^Creatinine, urine")],
        [obx("12", code="CREA^Creatinine (U)")],
        [obx("12", code="CREA^U-Kreatinin")],
        [obr(panel="ACR^Urine albumin ratio"), obx("12", code="CREA")],
    ],
)
def test_only_blood_gives_creatinine(segments):
    assert scored(oru(*segments), site=LOCAL) == ["wrong_specimen"]


def test_a_word_that_only_holds_the_letters_of_urine_is_no_urine():
    assert scored(oru(obr(panel="P^U&E during admission"), obx())) == [73.67]


def test_urine_beside_serum_neither_conflicts_nor_corrects_it():
    both = oru(obr(f15="SER"), obx(), obr(f15="UR"), obx("12"))
    assert scored(both, oru(obr(f15="UR"), obx("14", status="C"))) == [73.67]


def test_a_site_map_settles_codes_units_sex_and_specimens():
    message = oru(pid(sex="1"), obr(f15="SST"), obx("1.2", "MG%", "CREA"))
    site = LOCAL | {"units": {"MG%": "mg/dL"}, "sex": {"1": "M"}}
    assert scored(message, site=site) == ["unknown_specimen"]
    assert scored(message, site=site | {"specimens": {"SST": "blood"}}) == [73.67]


def test_a_unit_that_does_not_fit_its_code_is_noted():
    for unit, count in (("umol/L", 1), ("mg/dL", 0)):
        (specimen,) = specimens(oru(obx("20", unit)))
        assert len(select(described("ckd-epi-2021-cr"), specimen).notes) == count


def test_other_delimiters_and_character_sets():
    text = oru(pid(name="TÉST"), obx("106.08", "µmol/L"), charset="8859/1")
    other = text.translate(str.maketrans("|^~\\&", "#$*!@"))
    assert scored(text.encode("latin-1"), other.encode("latin-1")) == [73.67]
    for named in ("", "8859", "ASCII", "ISO-8859-15"):
        assert scored(text.replace("8859/1", named).encode("latin-1")) == [73.67]
    assert scored(text.replace("8859/1", "").encode()) == [73.67]
    with pytest.raises(InvalidRequestError, match="MSH-18"):
        read_orders(text.replace("8859/1", "UNICODE UTF-8").encode("latin-1"))
    russian = oru(pid("Ж7"), obx(), charset="windows-1251").encode("cp1251")
    assert specimens(russian)[0].patient.identifiers[0].value == "Ж7"


def test_fields_are_those_that_another_library_reads():
    text = oru(pid("0\\T\\7^^^TEST^MR"), obr("B2"), obx("2.1"))
    other = {s.name: s for s in parse_message(text, find_groups=False).children}
    (specimen,) = specimens(text)
    (result,) = specimen.results
    assert result.order == other["OBR"].filler_order_number.to_er7()
    assert result.value == other["OBX"].observation_value.to_er7()
    assert specimen.patient.sex == other["PID"].administrative_sex.to_er7()
    assert specimen.patient.identifiers[0].value == "0&7"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "MSH",
        "MSH|^~\\&|",
        "PID|1",
        oru(obx()) * 2,
        oru(obx(), "pid|2", obx()),
        oru(obx()).replace("|P|", "|P\nT|"),
    ],
)
def test_what_is_no_message_is_an_error(text):
    with pytest.raises(InvalidRequestError):
        read_orders(text)


def test_patients_are_never_mixed():
    two = oru(pid("1"), obr(), obx(), pid("2", sex="F"), obr(), obx())
    assert scored(two) == [73.67, 55.15]
    one_number = [oru(pid("1"), obx(), facility="A"), oru(pid("1"), obx("2.1"), facility="B")]
    assert scored(*one_number) == [73.67, 37.64]
    assert scored(oru(pid(""), obr(""), obx())) == ["missing"]
    assert scored(oru(obx()), oru(pid(sex="F"), obx(), control="2")) == ["conflicting_values"]


def test_tests_join_only_when_patient_and_time_agree():
    cystatin, how = obx("1.2", "mg/L", CYSTATIN), {"model": "ckd-epi-2021-cr-cys"}
    # 135 x (1.2/0.9)^-0.544 x (1.2/0.8)^-0.778 x 0.9961^50
    assert scored(oru(obx()), oru(obr("B"), cystatin), **how) == [69.27]
    assert scored(oru(obx(), obr("B", "202403010831"), cystatin, obr()), **how) == ["missing"] * 2
    assert scored(oru(obx()), oru(pid("8"), cystatin), **how) == ["missing"] * 2


def test_kfre_takes_a_reported_egfr_by_its_code():
    man = pid(born="19590101")
    assert scored(oru(man, EGFR, ACR), **KFRE) == [35.63]
    assert scored(oru(man, EGFR, obx("30", "mg/mmol", "32294-1^^LN")), **KFRE) == [34.08]
    assert scored(oru(man, obx("25", "mL/min/1.73m2", "G^eGFR"), ACR), **KFRE) == ["unmapped_code"]
    assert scored(oru(man, obx("25", "MLMIN", "98979-8^^LN"), ACR), **KFRE) == ["unknown_unit"]
    assert scored(oru(man, EGFR, ACR), model="kfre-4") == ["missing"]
    assert scored(oru(man, EGFR, ACR), **KFRE, sex="F") == ["conflicting_values"]


@pytest.mark.parametrize(
    ("taken", "days", "expected"),
    [
        ("202403011500", None, "missing"),
        ("202403011500", 0, 35.63),
        ("20240201", 29, 35.63),
        ("20240201", 28, "missing"),
        ("20240302", 90, "missing"),
    ],
)
def test_another_time_counts_only_as_far_as_the_site_allows(taken, days, expected):
    site = {} if days is None else {"look_back_days": {"acr": days}}
    man, other = pid(born="19590101"), pid("8", "19590101")
    urine = oru(man, obr("U", taken), ACR), oru(other, obr("V"), ACR.replace("300", "30"))
    assert scored(oru(man, EGFR), *urine, site=site, **KFRE)[0] == expected
