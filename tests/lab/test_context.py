"""What stands around a result. At 50, with 1.2 mg/dL, a man has 73.67 and a woman 55.15."""

import pytest

from nephron.lab.selection import select
from tests.lab.messages import described, obr, obx, oru, outcomes, pid, scored, segment, specimens
from tests.lab.test_fhir import MAN, bundle, coded, observation, quantity, read

HL7 = "http://hl7.org/fhir/StructureDefinition/"
EPIC = "http://open.epic.com/FHIR/StructureDefinition/extension/"
BIRTH = "76689-9^^LN"


def links(*targets):
    return [{"reference": target} for target in targets]


def report(name="Chemistry", result="Observation/o", **more):
    resource = {"resourceType": "DiagnosticReport", "id": "r", "code": {"text": name}}
    return resource | {"result": links(result)} | more


def sample(kind, **more):
    return {"resourceType": "Specimen", "id": kind, "type": {"text": kind}} | more


def panel(name, *members, **more):
    members = links(*members or ["Observation/o"])
    return observation(id="g", code={"text": name}, valueQuantity=None, hasMember=members, **more)


def answer(code, text, **more):
    value = {"valueQuantity": None, "valueCodeableConcept": {"text": text}}
    return observation(id="a", code=coded(code), **value | more)


def first(*resources, patient=MAN):
    return outcomes(read(bundle(patient, *resources)))[0]


def selection(found):
    return select(described("ckd-epi-2021-cr"), found[0])


@pytest.mark.parametrize(
    "around",
    [
        [report("Dialysate studies")],
        [report(specimen=links("Specimen/Urine")), sample("Urine")],
        [report(specimen=links("#CSF"), contained=[sample("CSF")])],
        [report(specimen=[{"display": "Drain fluid"}])],
        [report(basedOn=[{"display": "Timed urine"}])],
        [panel("Ascites panel")],
        [panel("Panel", specimen={"reference": "Specimen/Urine"}), sample("Urine")],
        [
            report("Pleural studies", "Observation/g"),
            panel("Panel", "Observation/o", "Observation/g"),
        ],
        [panel("Panel", "Observation/o", "Observation/a"), answer("66746-9", "Urine")],
    ],
)
def test_a_report_or_panel_may_name_the_fluid(around):
    assert first(observation(), *around) == "wrong_specimen"


def test_an_observation_may_name_the_fluid_in_its_order_or_site():
    order = {"resourceType": "ServiceRequest", "id": "q", "code": {"text": "Spot urine"}}
    assert first(observation(basedOn=links("ServiceRequest/q")), order) == "wrong_specimen"
    assert first(observation(basedOn=[{"display": "PD effluent"}])) == "wrong_specimen"
    assert first(observation(bodySite={"text": "Peritoneal cavity"})) == "wrong_specimen"
    assert first(observation(bodySite={"text": "Left arm"}), report()) == 73.67


def test_a_specimens_own_name_is_not_overruled_by_the_tests():
    changes = {"code": coded("2160-0") | {"text": "Serum creatinine"}}
    assert first(observation(specimen={"display": "Urine"}, **changes)) == "wrong_specimen"


@pytest.mark.parametrize("test", ["Serum creatinine", "Creatinine in Serum or Plasma"])
@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("Drain fluid", "wrong_specimen"),
        ("Pleural fluid chemistry", "wrong_specimen"),
        ("Peritoneal creatinine", "wrong_specimen"),
        ("Pericardial chemistry", "wrong_specimen"),
        ("Dialysate and urine clearance", "wrong_specimen"),
        ("Spot urine", "wrong_specimen"),
        ("24 h urine creatinine clearance", 73.67),
        ("Renal profile with urine ACR", 73.67),
        ("Peritoneal dialysis bloods", 73.67),
    ],
)
def test_an_orders_fluid_is_not_overruled_by_the_tests_name(test, order, expected):
    result = obx(code=f"2160-0^{test}^LN")
    message = oru(obr(panel="P^" + order), result)
    assert scored(message) == [expected]
    assert first(observation(code=coded("2160-0") | {"text": test}), report(order)) == expected
    assert scored(message, site={"specimens": {order: "blood"}}) == [73.67]
    assert scored(message, site={"specimens": {order: "other"}}) == ["wrong_specimen"]
    assert scored(oru(obr(panel="P^" + order, f15="SER"), result)) == [73.67]


def test_contained_results_have_their_reports_and_panels_names():
    assert first(report("Urine tests", "#o", contained=[observation()])) == "wrong_specimen"
    inside = [observation(), panel("Urine tests", "#o")]
    assert first(report(result="#g", contained=inside)) == "wrong_specimen"


def test_of_a_reports_specimens_a_test_takes_its_own_fluid():
    both = report(specimen=links("Specimen/Urine", "Specimen/Serum"))
    spoilt = {"status": "unsatisfactory"}
    assert first(observation(), both, sample("Urine", **spoilt), sample("Serum")) == 73.67
    assert (
        first(observation(), both, sample("Urine"), sample("Serum", **spoilt)) == "unusable_result"
    )


def test_a_result_is_not_read_without_its_unreadable_report():
    assert read(bundle(MAN, observation(), report(code="Urine tests"))) == []


def test_a_conclusion_is_noted():
    found = read(bundle(MAN, observation(), report(conclusion="Drip arm")))
    assert selection(found).notes == ("lab note on creatinine: Drip arm",)


@pytest.mark.parametrize(
    ("code", "value", "status", "expected"),
    [
        ("31208-2^^LN", "Drain", "F", "wrong_specimen"),
        ("S^^L^66746-9^^LN", "122575003^^SCT", "F", "wrong_specimen"),
        ("S^Fluid type^L", "Pleural", "F", "wrong_specimen"),
        ("31208-2^^LN", "Bile", "F", "unknown_specimen"),
        ("31208-2^^LN", "Venous blood", "F", 73.67),
        ("31208-2^^LN", "Urine", "D", 73.67),
    ],
)
def test_an_obx_may_give_the_specimen_type(code, value, status, expected):
    assert scored(oru(obx(), obx(value, "", code, status, "CWE"))) == [expected]


@pytest.mark.parametrize("name", ["Ur/Elec/Creat", "Ur & Lytes", "Fluids and Electrolytes"])
def test_urea_and_fluid_balance_are_blood_orders(name):
    assert scored(oru(obr(panel="P^" + name.replace("&", "\\T\\")), obx())) == [73.67]


@pytest.mark.parametrize("name", ["Ur Electrolytes", "Drain fluid and electrolytes", "U+E, urine"])
def test_an_order_that_names_a_fluid_is_refused_with_the_remedy(name):
    message = oru(obr(panel="P^" + name), obx())
    assert "name of its order" in selection(specimens(message)).refusal.message
    site = {"specimens": {name: "blood"}}
    assert scored(message, site=site) == [73.67]
    assert scored(oru(obr(panel="P^" + name, f15="UR"), obx()), site=site) == ["wrong_specimen"]


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        (answer("99501-9", "female-typical", effectiveDateTime="2020-01-01"), 55.15),
        (answer("76689-9", "Female", effectiveDateTime=None), 55.15),
        (answer("76689-9", "Female", status="entered-in-error"), 73.67),
        (answer("76689-9", "Female", subject={"reference": "Patient/other"}), 73.67),
        (answer("99501-9", "Female", effectivePeriod={"end": "2020"}), 73.67),
        (answer("46098-0", "Female"), "conflicting_values"),
        (answer("46098-0", "Male"), 73.67),
    ],
)
def test_an_observation_may_give_the_sex(stated, expected):
    assert first(observation(), stated) == expected


def recorded(sex, kind):
    parts = [{"url": "value", "valueCodeableConcept": coded(sex)}]
    parts += [{"url": "type", "valueCodeableConcept": coded(kind)}]
    return {"url": HL7 + "individual-recordedSexOrGender", "extension": parts}


@pytest.mark.parametrize(
    ("extensions", "expected"),
    [
        ([recorded("248152002", "1515311000168102")], 55.15),
        ([recorded("female", "passport")], "conflicting_values"),
        ([recorded("female", "passport"), recorded("male", "76689-9")], 73.67),
        ([{"url": EPIC + "sex-for-clinical-use", "valueCodeableConcept": coded("female")}], 55.15),
        ([{"url": EPIC + "legal-sex", "valueCodeableConcept": coded("male")}], 73.67),
        ([{"url": "urn:ours/natalSex", "valueString": "F"}], "conflicting_values"),
        ([{"url": "urn:ours/sexual-orientation", "valueString": "other"}], 73.67),
    ],
)
def test_an_extension_may_give_the_sex(extensions, expected):
    assert first(observation(), patient=MAN | {"extension": extensions}) == expected


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        (segment("GSR", f4="F", f5=BIRTH), 55.15),
        (segment("GSR", f2="D", f4="F", f5=BIRTH), 73.67),
        (segment("GSR", f4="F", f9="1990^2000"), 73.67),
        (segment("GSR", f4="F"), "conflicting_values"),
        (segment("GSR", f4="M"), 73.67),
        (segment("GSP", f4=BIRTH, f5="F"), 55.15),
        (segment("GSP", f4="76691-5^Gender identity^LN", f5="F"), 73.67),
        (obx("F", "", "S^^L^" + BIRTH), 55.15),
        (obx("F", "", "S^Sex at birth^L"), "conflicting_values"),
    ],
)
def test_a_segment_may_give_the_sex(stated, expected):
    assert scored(oru(pid(), stated, obr(), obx())) == [expected]


@pytest.mark.parametrize("flag", ["<L", ">H", "HH>", ">>", "L^<"])
def test_a_flag_joined_to_a_limit_is_a_limit(flag):
    assert scored(oru(obx(f8=flag))) == ["censored"]


@pytest.mark.parametrize(("text", "expected"), [("> 1.2", "censored"), ("1.2 (<1.3)", 73.67)])
def test_the_labs_wording_may_make_a_value_a_limit(text, expected):
    wording = {"extension": [{"url": HL7 + "originalText", "valueString": text}]}
    for changes in (quantity(**wording), quantity(_value=wording), wording):
        assert first(observation(**changes)) == expected


def test_notes_on_the_patient_and_the_request_stay_with_that_patient():
    own = pid(), "NTE|1||Amputee", obr(f13="On trimethoprim"), obx()
    found = specimens(oru(*own, pid("8"), obr("B"), obx()))
    notes = [note.partition(": ")[2] for note in selection(found).notes]
    assert (notes, selection(found[1:]).notes) == (["On trimethoprim", "Amputee"], ())


@pytest.mark.parametrize(("security", "notes"), [("V", ("security labels: V",)), ("s3cret", ())])
def test_msh_8_gives_a_label_and_never_a_password(security, notes):
    message = oru(obx()).replace("||ORU", f"|{security}|ORU")
    assert selection(specimens(message)).notes == notes


def test_a_wrong_msh_18_is_overruled_as_its_hint_says(score):
    data = oru(obx("106.08", "µmol/L"), charset="UNICODE UTF-8").encode("cp1252")
    assert "correct MSH-18, which only --encoding overrules" in score(data).stderr
    assert score(data, "--encoding", "cp1252").egfrs == [73.67]
