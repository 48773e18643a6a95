"""A man of 50 has a CKD-EPI 2021 eGFR of 73.67 at 1.2 mg/dL, and a woman 55.15."""

import json
from collections import Counter
from dataclasses import replace

import pytest
from fhir.resources.R4B.bundle import Bundle as R4BBundle
from fhirclient.models.bundle import Bundle as R4Bundle

from nephron.lab.fhir.reading import read_resources
from nephron.lab.findings import findings
from nephron.lab.revisions import collect
from nephron.lab.selection import select
from nephron.lab.site_map import SiteMap
from tests.lab.messages import described, obr, obx, oru, outcomes, pid
from tests.support import ROOT

EXAMPLES = ROOT / "examples"
MAN = {"resourceType": "Patient", "id": "p", "gender": "male", "birthDate": "1974-02-01"}
WOMAN = MAN | {"gender": "female"}
MODIFIED = {"modifierExtension": [{"url": "https://example.org/doubt", "valueBoolean": True}]}


def coded(code, system="http://loinc.org"):
    return {"coding": [{"system": system, "code": code}]}


def quantity(value=1.2, code="mg/dL", **more):
    return {"valueQuantity": {"value": value, "code": code, **more}}


def observation(**changes):
    resource = {
        "resourceType": "Observation",
        "id": "o",
        "status": "final",
        "code": coded("2160-0"),
        "subject": {"reference": "Patient/p"},
        "effectiveDateTime": "2024-03-01T08:30:00Z",
    }
    return {k: v for k, v in (resource | quantity() | changes).items() if v is not None}


def bundle(*resources, **at):
    entries = [{"resource": resource} for resource in resources]
    entries += [{"fullUrl": url, "resource": resource} for url, resource in at.items()]
    return {"resourceType": "Bundle", "type": "collection", "entry": entries}


def read(resource):
    return collect(read_resources([resource], Counter()))


def specimen_of(code):
    sample = {"resourceType": "Specimen", "id": "s", "type": coded(code, "http://snomed.info/sct")}
    return {"contained": [sample], "specimen": {"reference": "#s"}}


def written(done):
    """The resources, once two libraries have found their bundle valid."""
    document = json.loads(done.stdout)
    R4Bundle(document, strict=True)
    R4BBundle.model_validate(document)
    return [entry["resource"] for entry in document["entry"]]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 73.67),
        ({"status": "amended"}, 73.67),
        ({"status": "preliminary"}, "not_final"),
        ({"status": None}, "not_final"),
        ({"status": "entered-in-error"}, "withdrawn"),
        ({"code": coded("2160-0", "https://example.org/local")}, "unmapped_code"),
        ({"code": coded("2160-0", "urn:oid:2.16.840.1.113883.6.1")}, 73.67),
        ({"code": coded("2160-0", "")}, 73.67),
        (quantity(comparator="<"), "censored"),
        ({"interpretation": [coded(">", "")]}, "censored"),
        (quantity(106.08, "umol/L", unit="µmol/l"), 73.67),
        (quantity(code="17", system="https://example.org/units", unit="mg/dl"), 73.67),
        (quantity(20, unit="umol/L"), "conflicting_units"),
        ({"dataAbsentReason": coded("error")}, "missing"),
        ({"valueQuantity": None, "valueString": "1,2 mg/dL"}, 73.67),
        ({"valueQuantity": None, "valueRange": {"low": {"value": 1}}}, "not_a_number"),
        ({"effectiveDateTime": None, "effectivePeriod": {"start": "2024-03-01"}}, 73.67),
        ({"effectiveDateTime": None, "effectiveInstant": "2024-02-01T00:10:00+10:00"}, 73.67),
        ({"effectiveDateTime": None, "issued": "2024-03-01T08:30:00Z"}, "missing"),
        ({"effectiveDateTime": "2024"}, "not_a_date"),
        (MODIFIED, "unusable_result"),
        ({"focus": [{"reference": "Patient/donor"}]}, "unusable_result"),
        (specimen_of("119364003"), 73.67),
        (specimen_of("122575003"), "wrong_specimen"),
        (specimen_of("258450006"), "unknown_specimen"),
        ({"specimen": {"reference": "Specimen/1", "display": "Urine"}}, "wrong_specimen"),
        ({"contained": [WOMAN], "subject": {"reference": "#p"}}, 55.15),
        ({"subject": {"reference": "Patient/p/_history/2"}}, 73.67),
        ({"subject": {"reference": "https://elsewhere.example/Patient/p"}}, "missing"),
        ({"subject": {"reference": "Group/p"}}, "missing"),
        ({"subject": None}, "missing"),
    ],
)
def test_an_observation_is_read_as_stated_or_refused(changes, expected):
    assert outcomes(read(bundle(MAN, observation(**changes)))) == [expected]


def test_references_find_their_own_patient():
    a, b = "https://a.example/fhir", "https://b.example/fhir"
    known = {"system": "urn:oid:2.999", "value": "7"}
    entries = {
        f"{a}/Patient/p": MAN,
        f"{b}/Patient/p": WOMAN,
        "urn:uuid:1": WOMAN | {"id": "q", "identifier": [known]},
        f"{a}/Observation/o": observation(),
        f"{b}/Observation/o": observation(),
        "urn:uuid:2": observation(subject={"reference": "urn:uuid:1"}),
        "urn:uuid:3": observation(subject={"identifier": known}, effectiveDateTime="2024-04-01"),
    }
    assert outcomes(read(bundle(**entries))) == [73.67, 55.15, 55.15, 55.15]
    assert outcomes(read(bundle(MAN, WOMAN, observation()))) == ["conflicting_values"]
    inside = [
        observation(id=name, contained=[patient], subject={"reference": "#p"})
        for name, patient in (("1", MAN), ("2", WOMAN))
    ]
    assert outcomes(read(bundle(*inside))) == [73.67, 55.15]


def test_an_observation_in_error_withdraws_only_itself():
    wrong = observation(id="wrong", status="entered-in-error", **quantity(2.1))
    assert outcomes(read(bundle(MAN, observation(), wrong))) == [73.67]


def test_a_component_is_an_input():
    pressure = {"code": coded("8480-6"), **quantity(140, "mm[Hg]")}
    panel = observation(id="bp", code=coded("85354-9"), valueQuantity=None, component=[pressure])
    egfr = observation(code=coded("98979-8"), **quantity(25, "mL/min/{1.73_m2}"))
    (specimen,) = read(bundle(MAN, panel, egfr))
    chosen = select(described("progres-ckd-24"), specimen, values={"setting": "kidney-clinic"})
    assert chosen.inputs["systolic_bp"] == {"number": "140", "unit": "mm[Hg]"}


def test_ndjson_and_what_cannot_be_read(score):
    lines = [MAN, observation(**quantity(comparator=None)), observation(id="2", valueQuantity=[1])]
    done = score("\r\n".join(map(json.dumps, lines)).encode("utf-8-sig"))
    assert (done.egfrs, done.exit_code) == ([73.67], 1)
    assert "no valid valueQuantity" in done.stderr
    assert "not valid JSON" in score(json.dumps(bundle(MAN))[:-9]).stderr


def test_an_egfr_is_written_as_an_observation(score):
    done = score(bundle(WOMAN, observation()), "--format", "fhir")
    (egfr,) = written(done)
    assert egfr["code"]["coding"] == coded("98979-8")["coding"]
    assert repr(egfr["valueQuantity"]["value"]) == "55"
    assert egfr["interpretation"][0]["coding"][0]["code"] == "L"
    assert egfr["derivedFrom"] == [{"reference": "Observation/o"}]
    assert egfr["subject"] == {"reference": "Patient/p"}
    assert egfr["method"]["text"] == "ckd-epi-2021-cr@1"
    assert "published" in egfr["note"][0]["text"]
    for status, own in (("corrected", "corrected"), ("entered-in-error", "entered-in-error")):
        (later,) = written(score(bundle(WOMAN, observation(status=status)), "--format", "fhir"))
        assert (later["id"], later["status"]) == (egfr["id"], own)


def test_hl7_is_written_as_fhir(score):
    done = score(EXAMPLES / "results.hl7", "--map", EXAMPLES / "site.toml", "--format", "fhir")
    first, corrected, censored = written(done)
    assert (first["valueQuantity"]["value"], first["effectiveDateTime"]) == (52, "2024-03-01")
    assert first["subject"]["identifier"]["value"] == "0001"
    assert first["contained"][0]["valueQuantity"] == {"value": 106, "unit": "umol/L"}
    assert (corrected["valueQuantity"]["value"], corrected["status"]) == (74, "corrected")
    assert "valueQuantity" not in censored
    assert censored["dataAbsentReason"]["text"].startswith("censored")


def test_a_risk_is_a_percentage_with_its_period_and_basis(score):
    how = EXAMPLES / "bundle.json", "region=north-america", "--format", "fhir"
    (risk,) = written(score(*how, "--map", EXAMPLES / "site.toml", model="kfre-4"))
    two, five = risk["prediction"]
    assert five["probabilityDecimal"] == 35.63
    assert five["whenPeriod"] == {"start": "2024-03-01", "end": "2029-03-01"}
    assert two["whenPeriod"]["end"] == "2026-03-01"
    assert [b["reference"].rpartition("/")[2] for b in risk["basis"]] == ["egfr-1", "acr-1"]
    (refused,) = written(score(*how, model="kfre-4"))
    assert "prediction" not in refused
    assert "acr is required" in refused["note"][0]["text"]


def test_a_period_in_months_ends_on_a_real_day(score):
    message = oru(pid(), obr(taken="20230831"), obx("25", "mL/min/1.73m2", "98979-8^^LN"))
    done = score(
        message, "setting=kidney-clinic", "--format", "fhir", model="progres-ckd-6@research"
    )
    assert written(done)[0]["prediction"][0]["whenPeriod"]["end"] == "2024-02-29"


def test_what_cannot_be_written_as_fhir_says_so(score):
    table = score(EXAMPLES / "patients.csv", "--format", "fhir")
    series = score(EXAMPLES / "results.hl7", "--format", "fhir", model="phosphate-kinetics")
    assert (table.exit_code, series.exit_code) == (2, 2)
    assert "HL7 v2 or FHIR" in table.stderr
    assert "no form as a lab result" in series.stderr


def test_only_a_published_equation_has_its_loinc_code():
    refitted = replace(published := described("ckd-epi-2021-cr"), evidence="refit")
    systems = [findings(m)[0].code.system for m in (published, refitted, described("ekfc-cr"))]
    assert systems == ["LN", "99NEPHRON", "99NEPHRON"]
    site = SiteMap(results={"ckd-epi-2021-cr": {"egfr_reported": {"code": "GFR"}}})
    (finding,) = findings(published, {"egfr_reported": 60.0}, site)
    assert [code.code for code in finding.codes] == ["GFR", "98979-8"]
    assert (finding.value, finding.flag) == ("60", "")
