"""At 50, with 1.2 mg/dL, a man has a CKD-EPI 2021 eGFR of 73.67 and a woman 55.15."""

import pytest

from nephron.lab.selection import select
from tests.lab.messages import described, obr, obx, oru, outcomes, pid, scored, segment, specimens
from tests.lab.test_fhir import MAN, bundle, coded, observation, quantity, read

US_CORE = "http://hl7.org/fhir/us/core/StructureDefinition/us-core-"


def gsc(sex, action="S", period=""):
    return segment("GSC", f2=action, f4=sex, f5=period)


def for_clinical_use(sex, **period):
    parts = [{"url": "value", "valueCodeableConcept": coded(sex, "")}]
    parts += [{"url": "period", "valuePeriod": period}] if period else []
    url = "http://hl7.org/fhir/StructureDefinition/patient-sexParameterForClinicalUse"
    return {"url": url, "extension": parts}


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ([gsc("female-typical")], 55.15),
        ([gsc("248152002^Female^SCT")], 55.15),
        ([gsc("female-typical", period="1974^2020"), gsc("male-typical", period="2021")], 73.67),
        ([gsc("female-typical", "D"), gsc("unknown")], 73.67),
        ([gsc("female-typical"), gsc("male-typical")], "unknown_category"),
        ([gsc("specified")], "unknown_category"),
        ([obx("female-typical", "", "99501-9^^LN", kind="CWE")], 55.15),
        ([obx("F", "", "76689-9^^LN", kind="CWE"), gsc("male-typical")], 73.67),
    ],
)
def test_a_sex_for_clinical_use_wins_in_hl7(statements, expected):
    message = oru(pid(), *statements, obr(), obx(), pid("8"), obr("B"), obx())
    assert scored(message) == [expected, 73.67]
    notes = select(described("ckd-epi-2021-cr"), specimens(message)[0]).notes
    assert any("sex for clinical use" in note for note in notes) == (expected == 55.15)


def test_a_sex_for_clinical_use_may_be_for_one_order():
    statement = segment("GSC", f4="female-typical", f6="OBR^2")
    message = oru(pid(), statement, obr(), obx(), obr("B", "20240302"), obx())
    assert scored(message) == [73.67, 55.15]


@pytest.mark.parametrize(
    ("extensions", "expected"),
    [
        ([for_clinical_use("female-typical")], 55.15),
        ([for_clinical_use("female-typical", end="2020-01-01")], 73.67),
        ([for_clinical_use("specified")], "unknown_category"),
        ([{"url": US_CORE + "sex", "valueCode": "248152002"}], 55.15),
        ([{"url": US_CORE + "individual-sex", "valueCoding": {"code": "248152002"}}], 55.15),
        ([{"url": US_CORE + "birthsex", "valueCode": "UNK"}], 73.67),
        ([{"url": US_CORE + "birthsex", "valueCode": "F"}, for_clinical_use("male")], 73.67),
    ],
)
def test_a_sex_for_clinical_use_wins_in_fhir(extensions, expected):
    for resources in (
        [MAN | {"extension": extensions}, observation()],
        [MAN, observation(extension=extensions)],
    ):
        assert outcomes(read(bundle(*resources))) == [expected]


@pytest.mark.parametrize("man", "HV")
def test_m_beside_a_spanish_code_for_men_must_be_mapped(score, man):
    messages = oru(pid(sex=man), obx()), oru(pid("8", sex="m"), obr("B"), obx())
    done = score("".join(messages))
    assert (done.exit_code, done.rows) == (2, [])
    assert f"both {man} and M" in done.stderr
    assert scored(*messages, site={"sex": {man: "M"}}) == [73.67, "ambiguous_coding"]
    assert scored(*messages, site={"sex": {man: "M", "M": "F"}}) == [73.67, 55.15]


def test_a_placeholder_birth_date_or_a_future_collection_is_refused():
    assert scored(oru(pid(born="19040101"), obx())) == ["implausible"]
    assert scored(oru(pid(born="19040101"), obx()), age=50) == [73.67]
    assert scored(oru(obr(taken="20740301"), obx())) == ["implausible"]
    for resources in (
        [MAN | {"birthDate": "1909-09-09"}, observation()],
        [MAN, observation(effectiveDateTime="2074-03-01")],
    ):
        assert outcomes(read(bundle(*resources))) == ["implausible"]


def test_the_patient_may_be_in_pid_4(score):
    (row,) = score(oru(segment("PID", f4="88^^^ON", f7="19740201", f8="M"), obx())).rows
    assert (row["patient_id"], row["egfr_reported [mL/min/{1.73_m2}]"]) == ("88", "74")


def test_with_no_identifier_an_order_stands_alone():
    first, other = oru(pid(""), obx("2.1")), oru(pid("", sex="F"), obr("B"), obx(), control="2")
    correction = oru(pid(""), obx(status="C"), sent="20240302", control="3")
    assert scored(first, other, correction) == [73.67, 55.15]


def test_a_withdrawal_may_list_the_identifiers_in_another_order():
    final = oru(pid("1^^^A~2^^^B"), obx())
    withdrawal = oru(pid("2^^^B~1^^^A"), obx("", status="W"), sent="20240302", control="2")
    assert scored(final, withdrawal) == ["withdrawn", "withdrawn"]


def test_a_corrected_sex_casts_doubt_on_the_patients_earlier_specimens(score):
    earlier = oru(obr("B", "20240215"), obx(), sent="20240215", control="0")
    amended = oru(pid(sex="F"), obx(status="A"))
    assert score(earlier + amended).egfrs == ["conflicting_values", 55.15]


def test_a_patient_who_is_not_in_the_input_is_not_taken_for_one_of_unknown_age():
    found = read(observation(code=coded("98979-8"), **quantity(25, "mL/min/{1.73_m2}")))
    assert outcomes(found, "progres-ckd-24", setting="kidney-clinic") == ["missing"]
    assert outcomes(read(observation()), age=50, sex="F") == [55.15]
