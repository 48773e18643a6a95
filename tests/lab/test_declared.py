"""A model is read from lab messages, and written to them, by what its spec declares."""

from dataclasses import replace
from datetime import date

import hl7apy.parser
import pytest
from toy_plugin.outlook import OUTLOOK, URINE_SODIUM

from nephron import Field, InvalidRequestError, Lab, Quantity, Range, Target, UnusableVersionError
from nephron import quantities as q
from nephron.contract.horizons import Horizon
from nephron.gfr import MEASURED_GFR, gfr_outputs
from nephron.lab.fhir.writing import Answer, bundle
from nephron.lab.findings import findings
from nephron.lab.selection import State, select
from nephron.lab.site_map import SiteMap
from nephron.protocol.description import Description, read_description, write_description
from nephron.residual import MEASURED_CLEARANCE, UREA_CLEARANCE
from nephron_equations.kfre import PUBLISHED, build
from nephron_labfeed.record import Reported
from tests.lab.messages import described, obr, obx, oru, scored, specimens
from tests.lab.test_fhir import written
from tests.services.labfeed.support import Destination, listening, segments
from tests.support import set_champion, toy, wait_for_champion

SODIUM = obx("40", "mmol/L", "2955-3^Sodium^LN")
EGFR = obx("25", "mL/min/{1.73_m2}", "98979-8^eGFR^LN")
RISK = Field(q.probability("p", "Risk"), target=Target("aki", 1))
NAMED = [  # at a creatinine of 1.2 mg/dL
    ("outlook.soon", "Risk [soon: aki within 30 days] (Outlook)", "1.20"),
    ("outlook.later", "Risk [later: aki within 90 days] (Outlook)", "2.40"),
    (
        "outlook.risk_2y",
        "Risk by 2 years, for patients seen within 3 months [risk_2y: krt within 2 years] "
        "(Outlook)",
        "12.00",
    ),
    ("outlook.death_2y", "Risk by 2 years [death_2y: death within 2 years] (Outlook)", "24.00"),
]


def model(**changes):
    return Description(**vars(OUTLOOK.spec) | changes, name="own", evidence="published")


@pytest.fixture(scope="module")
def outlook(registry):
    set_champion(registry, "outlook", toy(1, outlook=True))


def test_a_strangers_targets_are_written_as_fhir(outlook, score):
    risks, volume = written(score(oru(obx(), SODIUM), "--format", "fhir", model="outlook"))
    assert [
        (p["outcome"]["coding"][0]["code"], p["outcome"]["text"], f"{p['probabilityDecimal']:.2f}")
        for p in risks["prediction"]
    ] == NAMED
    ends = [p["whenPeriod"]["end"] for p in risks["prediction"]]  # from 1 March 2024
    assert ends == ["2024-03-31", "2024-05-30", "2026-03-01", "2026-03-01"]
    assert (volume["valueQuantity"]["value"], volume["valueQuantity"]["code"]) == (1.333, "L/d")


def test_a_strangers_targets_cross_the_wire_and_are_written_as_hl7(outlook, local, tmp_path):
    wait_for_champion(local, "outlook")
    sender = {"facility": "WARD", "models": [{"model": "outlook"}]}
    with Destination() as to, listening(tmp_path, local.address, to.port, sender=sender) as feed:
        feed.send(oru(obx(), SODIUM))
        (result,) = to.wait_for(1)
    assert hl7apy.parser.parse_message(result.block.decode()).validate()
    lines = segments(result.block, "OBX")
    assert [(*line[3].split("^")[:2], line[5]) for line in lines] == [
        *NAMED,
        ("outlook.urine_output", "Tomorrow's urine (Outlook)", "1.333"),
    ]
    assert [line[6] for line in lines] == [*["%^^UCUM"] * 4, "L/d^^UCUM"]


@pytest.mark.parametrize(
    ("years", "words", "end"),
    [
        (2 / 365, "2 days", date(2024, 2, 2)),
        (28 / 365.25, "28 days", date(2024, 2, 28)),
        (30 / 365, "30 days", date(2024, 3, 1)),
        (1 / 12, "1 month", date(2024, 2, 29)),
        (90 / 365.25, "90 days", date(2024, 4, 30)),
        (180 / 365, "180 days", date(2024, 7, 29)),
        (1, "1 year", date(2025, 1, 31)),
        (1.5, "18 months", date(2025, 7, 31)),
    ],
)
def test_a_horizon_ends_on_its_day(years, words, end):
    assert Horizon.of(years).after(date(2024, 1, 31)) == end
    (field,) = model(outputs=[replace(RISK, target=Target("aki", years))]).outputs
    assert field.target.describe() == f"aki within {words}"


@pytest.mark.parametrize(
    ("outputs", "values", "expected"),
    [
        (
            gfr_outputs(interval=True),
            {"egfr": 59.4, "egfr_reported": 59.0, "egfr_low": 40.0, "egfr_absolute": 70.5},
            [("egfr_reported", "59", "L"), ("egfr_absolute", "71", "")],
        ),
        ([Field(q.EGFR, target=MEASURED_GFR)], {"egfr": 59.444}, [("egfr", "59.44", "")]),
        ([Field(q.CLEARANCE)], {"clearance": 80.5}, [("clearance", "81", "")]),
        (
            [
                Field(UREA_CLEARANCE, target=MEASURED_CLEARANCE),
                Field(replace(UREA_CLEARANCE, name="least")),
            ],
            {"urea_clearance": 2.25, "least": 1.0},
            [("urea_clearance", "2.3", "")],
        ),
        ([RISK], {"p": 0.12345}, [("p", "12.35", "")]),
        (
            [replace(RISK, kind=Quantity("p", "Risk", "%", Range(0, 100)))],
            {"p": 0.5},
            [("p", "0.50", "")],
        ),
        *(
            (
                [Field(URINE_SODIUM, target=Target("una"))],
                {"una": number},
                [("una", text, "")],
            )
            for number, text in [(0.0, "0"), (1.23456e-7, "0.0000001235"), (123456.7, "123457")]
        ),
    ],
)
def test_what_is_written_of_a_models_outputs(outputs, values, expected):
    found = findings(model(outputs=outputs), values)
    assert [(own.output, own.value, own.flag) for own in found] == expected


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (Field(q.probability("risk_2y", "Risk within 2 years")), "no number with a target"),
        (replace(RISK, kind=Quantity("p", "Score", "1", Range(0, 100))), "neither a fraction"),
        (replace(RISK, target=Target("aki", 0.5 / 365.25)), "within 12 hours"),
    ],
)
def test_a_risk_that_would_be_misread_is_not_written(output, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        findings(model(outputs=[output]))


@pytest.mark.parametrize(("others", "which"), [([], "the risk"), (OUTLOOK.spec.outputs[:1], "p")])
def test_a_risks_bounds_are_noted(others, which):
    ends = [Field(q.probability(name, "An end")) for name in ("least", "most")]
    own = model(outputs=[replace(RISK, bounds=("least", "most")), *ends, *others])
    (specimen,) = specimens(oru(obx(), SODIUM))
    answer = Answer(specimen, select(own, specimen), {"p": 0.2, "least": 0.1, "most": 0.35})
    (entry,) = bundle(own, [answer], SiteMap())["entry"]
    note = {"text": f"Missing values could make {which} 10.00% to 35.00%."}
    assert note in entry["resource"]["note"]


def test_only_the_published_kfre_has_its_loinc_codes():
    def codes(parameters, evidence):
        own = Description(**vars(build(parameters).spec), name="kfre-4", evidence=evidence)
        return [finding.code.code for finding in findings(own)]

    published = PUBLISHED["kfre-4"]
    mistyped = {"risk_5y": published["survival"]["risk_5y"] | {"other": 0.99365}}
    changed = published | {"survival": published["survival"] | mistyped}
    assert codes(published, "published") == ["85624-5", "85625-2"]
    assert codes(published, "refit") == ["kfre-4.risk_2y", "kfre-4.risk_5y"]
    assert codes(changed, "published") == ["85624-5", "kfre-4.risk_5y"]


def test_a_model_from_an_older_gateway_is_neither_read_nor_written():
    (message := write_description(model())).ClearField("states_lab_form")
    old = read_description(message)
    (specimen,) = specimens(oru(obx(), SODIUM))
    for use in (lambda: findings(old), lambda: select(old, specimen)):
        with pytest.raises(UnusableVersionError, match="upgrade the gateway"):
            use()


def test_a_listeners_record_with_months_still_opens():
    finding = {"output": "risk_2y", "codes": [], "value": "13.15", "unit": "%", "months": 24}
    reported = Reported.model_validate({"grounds": "", "request": {}, "findings": [finding]})
    assert reported.findings[0].value == "13.15"


def test_a_marker_never_comes_from_another_time(score, tmp_path):
    (tmp_path / "site.toml").write_text("look_back_days = {creatinine = 9}")
    done = score(oru(obx()), "--map", tmp_path / "site.toml")
    assert done.exit_code == 2
    assert "creatinine always comes from the specimen itself" in done.stderr
    own = model(inputs=[Field(replace(URINE_SODIUM, lab=Lab(marker=True)))])
    with pytest.raises(InvalidRequestError, match="una always comes"):
        select(own, *specimens(oru(SODIUM)), SiteMap(look_back_days={"una": 1}))


def test_a_renamed_egfr_is_not_filled_with_todays():
    kinds = replace(q.EGFR, description="Today's"), replace(q.EGFR, name="last_year")
    own = model(inputs=[Field(kind, required=False) for kind in kinds])
    assert list(select(own, *specimens(oru(EGFR))).inputs) == ["egfr"]


@pytest.mark.parametrize(
    "kind",
    [
        replace(URINE_SODIUM, loinc=(), specimen="urine"),
        URINE_SODIUM,
        replace(q.SODIUM, name="una", loinc=["2955-3"]),
    ],
    ids=["declared", "only its code", "a copy of serum sodium"],
)
@pytest.mark.parametrize(
    ("order", "code", "reason"),
    [
        ({}, "NA^Sodium^L", None),
        ({"f15": "UR"}, "NA^Sodium^L", None),
        ({"f15": "MSU"}, "NA^Sodium^L", None),
        ({"f15": "X7"}, "NA^Urine sodium^L", None),
        ({"panel": "P^Blood and urine"}, "NA^Sodium^L", None),
        ({"f15": "X7"}, "NA^Sodium^L", "unknown_specimen"),
        ({"f15": "SER"}, "NA^Sodium^L", "wrong_specimen"),
        ({"f15": "SER"}, "NA^Sodium^L^2955-3^^LN", "wrong_specimen"),
        ({"f15": "SST"}, "NA^Sodium^L", "wrong_specimen"),
        ({"f15": "DIAF"}, "NA^Sodium^L", "wrong_specimen"),
        ({"f15": "UR"}, "NA^Serum sodium^L", "wrong_specimen"),
        ({}, "NA^Sodium^L^2951-2^^LN", "wrong_specimen"),
        ({"panel": "P^Drain fluid"}, "NA^Urine sodium^L", "wrong_specimen"),
        ({"panel": "P^Plasma electrolytes"}, "NA^Sodium^L", "wrong_specimen"),
    ],
)
def test_a_urine_input_takes_urine_and_no_other_fluid(kind, order, code, reason):
    site = SiteMap(codes={"NA": "una"}, specimens={"MSU": "urine", "SST": "blood"})
    (specimen,) = specimens(oru(obr(**order), obx("40", "mmol/L", code)))
    chosen = select(model(inputs=[Field(kind)]), specimen, site)
    assert (chosen.refusal and chosen.refusal.reason) == reason
    assert (chosen.state is State.READY) == (reason is None)


def test_each_of_two_fluids_fills_its_own_input():
    both = oru(obr("A1", f15="SER"), obx(), obr("A2", f15="UR"), obx("90", code="2161-8^^LN"))
    urine = Quantity("ucr", "Urine creatinine", "mg/dL", Range(1, 900), loinc=["2161-8"])
    inputs = select(model(inputs=[Field(q.CREATININE), Field(urine)]), *specimens(both)).inputs
    assert (inputs["creatinine"]["number"], inputs["ucr"]["number"]) == ("1.2", "90")


@pytest.mark.parametrize(
    ("material", "code", "expected"),
    [
        ("SER", "14959-1^ACR^LN", 35.63),
        ("SER", "ACR^Urine ACR^L", 35.63),
        ("X7", "ACR^ACR^L", 35.63),
        ("SER", "ACR^ACR^L", "wrong_specimen"),
    ],
)
def test_an_acr_that_says_what_it_is_may_be_filed_under_any_order(material, code, expected):
    """KFRE-4 at five years, for a man of 65."""
    text = oru(obr(f15=material), EGFR, obx("300", "mg/g", code)).replace("19740201", "19590301")
    site = {"codes": {"ACR": "acr"}}
    assert scored(text, model="kfre-4", site=site, region="north-america") == [expected]


def test_an_optional_urine_input_is_not_dropped_in_silence():
    (specimen,) = specimens(oru(obr(f15="SER"), EGFR, obx("300", "mg/g", "ACR^ACR^L")))
    site, values = SiteMap(codes={"ACR": "acr"}), {"setting": "kidney-clinic"}
    chosen = select(described("progres-ckd-24"), specimen, site, values)
    assert (chosen.state, chosen.refusal.reason) == (State.REFUSED, "wrong_specimen")
