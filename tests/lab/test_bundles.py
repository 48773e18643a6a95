"""What stands around an Observation. A man of 50 has an eGFR of 73.67 at 1.2 mg/dL."""

import json

import pytest

from nephron.lab.security_labels import CONFIDENTIALITY
from tests.lab.messages import obr, obx, oru, outcomes, pid, scored, segment
from tests.lab.test_fhir import MAN, bundle, coded, observation, quantity, read, written

REASONS = "http://terminology.hl7.org/CodeSystem/v3-ActReason"


def page(*resources, total=None, **links):
    entries = [{"resource": own, "search": {"mode": "match"}} for own in resources]
    entries += [{"resource": MAN, "search": {"mode": "include"}}]
    links = [{"relation": name, "url": url} for name, url in links.items()]
    own = {"type": "searchset", "entry": entries, "link": links, "total": total}
    return {"resourceType": "Bundle"} | own


def deletion(url="Observation/o", **response):
    return {"request": {"method": "DELETE", "url": url}, "response": response}


def updated(day, **changes):
    return observation(meta={"lastUpdated": f"2024-03-0{day}T09:00:00Z"}, **changes)


def labelled(*codes):
    labels = [{"system": REASONS if c == "HTEST" else CONFIDENTIALITY, "code": c} for c in codes]
    return {"meta": {"security": labels}}


LATER = observation(id="later", effectiveDateTime="2024-04-01")
CUT_SHORT = {"resourceType": "OperationOutcome", "issue": [{"code": "too-costly"}]}


@pytest.mark.parametrize(
    ("pages", "is_whole"),
    [
        ([page(observation(), total=1)], True),
        ([page(observation(), next="2"), page(LATER, self="2")], True),
        ([page(observation(), total=2, next="2"), page(LATER, total=2)], True),
        ([page(observation(), next="2")], False),
        ([page(observation(), total=2)], False),
        ([page(observation(), total=2, next="2")] * 2, False),
        ([page(observation(), previous="1")], False),
        ([page(observation()), CUT_SHORT], False),
    ],
)
def test_a_search_that_lacks_a_page_says_so(score, pages, is_whole):
    done = score("\n".join(map(json.dumps, pages)))
    assert (done.egfrs[0], done.exit_code) == (73.67, 0 if is_whole else 1)
    assert ("the search is incomplete" in done.stderr) != is_whole


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (deletion(), "withdrawn"),
        (deletion("https://a.example/fhir/Observation/o/_history/2"), "withdrawn"),
        (deletion(lastModified="2024-03-03T09:00:00Z"), "withdrawn"),
        (deletion(lastModified="2024-03-01T09:00:00Z"), 73.67),
        (deletion("Observation/other"), 73.67),
        (deletion("Patient/p"), "unusable_result"),
    ],
)
def test_what_was_deleted_is_not_scored(entry, expected):
    history = bundle(MAN, updated(2))
    history["entry"].append(entry)
    assert outcomes(read(history)) == [expected]


def test_only_the_latest_version_of_an_observation_stands():
    old = updated(2, **quantity(2.1))
    assert outcomes(read(bundle(MAN, updated(3), old))) == [73.67]
    moved = updated(3, effectiveDateTime="2024-02-28")
    assert outcomes(read(bundle(MAN, old, moved))) == ["withdrawn", 73.67]


def test_a_report_speaks_for_its_observations():
    report = {"resourceType": "DiagnosticReport", "status": "entered-in-error"}
    linked = report | {"result": [{"reference": "Observation/o"}]}
    holding = report | {"contained": [observation()]}
    assert outcomes(read(bundle(MAN, observation(), linked))) == ["unusable_result"]
    assert outcomes(read(bundle(MAN, holding))) == ["unusable_result"]
    assert outcomes(read(bundle(MAN, holding | {"status": "final"}))) == [73.67]


def test_a_misspelt_resource_is_not_passed_over(score):
    done = score(bundle(MAN, observation(), observation(resourceType="observation")))
    assert (done.egfrs, done.exit_code) == ([73.67], 1)


def test_a_key_that_is_given_twice_stops_the_command(score):
    text = json.dumps(bundle(MAN, observation())).replace('"value": 1.2', '"value": 9, "value": 1')
    done = score(text)
    assert done.exit_code == 2
    assert 'gives "value" twice' in done.stderr


@pytest.mark.parametrize(
    "content",
    [
        bundle(MAN, observation(**labelled("HTEST", "R"))),
        bundle(MAN | labelled("R"), observation(**labelled("N"))) | labelled("HTEST"),
        oru(obx()).replace("|P|2.5.1", "|T|2.9" + "|" * 14 + "R"),
    ],
)
def test_security_labels_are_kept(score, content):
    (egfr,) = written(score(content, "--format", "fhir"))
    assert egfr["meta"] == labelled("HTEST", "R")["meta"]
    notes = score(content).rows[0]["notes"]
    assert (notes[:29], notes[-1]) == ("test message; security labels", "R")


def test_an_access_restriction_is_kept(score):
    message = oru(pid(), segment("ARV", f2="A", f3="ALL"), obr(), obx())
    assert score(message).rows[0]["notes"] == "security labels: ALL"


def test_a_note_is_carried_as_text(score):
    content = bundle(MAN, observation(note=[{"text": "Icteric <b>\x1b![x](y), was <0.2"}]))
    assert (
        score(content).rows[0]["notes"] == "lab note on creatinine: Icteric <b> ![x](y), was <0.2"
    )
    (egfr,) = written(score(content, "--format", "fhir"))
    assert {"text": r"lab note on creatinine: Icteric \<b> ![x]\(y), was <0.2"} in egfr["note"]


def test_what_the_lab_says_of_a_specimen_belongs_to_its_results(score):
    comment = obx("Drawn above a drip", "", "48767-8^^LN", kind="TX")
    message = oru(obx(), comment, segment("SPM", f4="SER", f24="HEM^Hemolyzed"))
    notes = score(message).rows[0]["notes"]
    assert "Drawn above a drip" in notes
    assert "specimen condition: Hemolyzed" in notes
    for sample in (segment("SPM", f21="RC^Clotting"), segment("SPM", f11="Q")):
        assert scored(oru(obx(), sample)) == ["unusable_result"]
    absent = observation(valueQuantity=None, dataAbsentReason=coded("masked"))
    assert "no value: masked" in score(bundle(MAN, absent)).rows[0]["notes"]
