"""Expected values are from other programs: the R packages kidney.epi and nephro for EKFC, and
the calculators antoniocasino/clearance and clay-good/sophiewell.com for dialysis."""

import math
import shlex
import tomllib
from itertools import product

import numpy as np
import polars as pl
import pytest

from nephron import Refusal
from nephron.engine.version import Model
from nephron.lab.fhir.writing import Answer, bundle
from nephron.lab.findings import findings
from nephron.lab.selection import Selection, State
from nephron.lab.site_map import SiteMap
from nephron.protocol.description import describe
from nephron.residual import MEASURED_CLEARANCE
from nephron.rows import plain, row_of
from nephron.tables.frames import score_frame
from nephron.tables.layout import Layout
from nephron.tables.scoring import TableScorer
from nephron.validation.cohort import Cohort
from nephron_formula import plugin
from tests.lab.messages import obx, oru, specimens
from tests.support import blocks, bundled, score

DOSE, CLEARANCE = "dialysis-dose", "measured-urea-clearance"


def blood(before, after, minutes, days):
    levels = {"bun": f"{before} mg/dL", "bun_post": f"{after} mg/dL"}
    return levels | {"duration": f"{minutes} min", "days_since_dialysis": days}


def session(before, after, minutes, litres, kg, sessions, days):
    own = {"ultrafiltration": f"{litres} L", "weight": f"{kg} kg", "sessions_per_week": sessions}
    return blood(before, after, minutes, days) | own


def urine(millilitres, nitrogen):
    collected = {"urine_volume": f"{millilitres} mL", "collection_time": "24 h"}
    return collected | {"urine_urea_nitrogen": f"{nitrogen} mg/dL"}


SESSION = session(60, 24, 180, 1, 85, 3, 3)
COLLECTION = blood(60, 24, 180, 3) | urine(800, 300)
AS_UREA = {"bun": None, "bun_post": None, "urea": "21.43 mmol/L", "urea_post": "51.48 mg/dL"}


def model(name):
    return Model(name, "1", version := bundled(name), version.load())


def test_the_bundled_versions_are_those_of_the_files():
    paths = sorted(plugin.bundled.with_name("published").glob("*.toml"))
    assert [path.stem for path in paths] == sorted(p.stem for p in plugin.bundled.glob("*.json"))
    for path in paths:
        (stored := bundled(path.stem)).check()
        about = {"name": path.stem, "provenance": stored.provenance}
        assert tomllib.loads(path.read_text()) == about | stored.parameters


@pytest.mark.parametrize(
    ("sex", "age", "creatinine", "cystatin_c", "alone", "combined"),
    [
        ("M", 60, 124, 1.5, 47.987, 50.71),
        ("F", 35, 55, 0.7, 113.350, 112.43),
        ("F", 80, 90, 1.9, 33.926, 40.50),
    ],
)
def test_ekfc_with_cystatin(sex, age, creatinine, cystatin_c, alone, combined):
    patient = {"age": age, "sex": sex, "cystatin_c": f"{cystatin_c} mg/L"}
    assert score("ekfc-cys", **patient)["egfr"] == pytest.approx(alone, abs=0.0005)
    both = score("ekfc-cr-cys", **patient, creatinine=f"{creatinine} umol/L")
    assert both["egfr"] == pytest.approx(combined, rel=0.005)  # kidney.epi has Q in mg/dL


def test_combined_ekfc_is_the_mean_of_its_parts_and_refuses_whom_either_does():
    ages = (17.9, 18, 21.5, 25, 25.01, 40, 50, 77, 100.9, 101)
    grid = product(ages, "FM", (0.19, 0.2, 0.8, 16, 30, 30.1), (0.2, 0.83, 3, 15))
    rows = [
        row_of({"age": age, "sex": sex, "creatinine": f"{cr} mg/dL", "cystatin_c": f"{cys} mg/L"})
        for age, sex, cr, cys in grid
    ]

    def estimates(name, without=""):
        own = [{key: cell for key, cell in row.items() if key != without} for row in rows]
        answers = bundled(name).load().score_rows(own, {})
        return np.array([np.nan if isinstance(a, Refusal) else plain(a)["egfr"] for a in answers])

    mean = (estimates("ekfc-cr", "cystatin_c") + estimates("ekfc-cys", "creatinine")) / 2
    assert np.isfinite(mean).sum() == 8 * 2 * 4 * 4
    np.testing.assert_allclose(estimates("ekfc-cr-cys"), mean, rtol=1e-12)


@pytest.mark.parametrize(
    ("treatment", "single_pool", "equilibrated", "residual", "volume", "standard"),
    [
        ((70, 21, 240, 2.5, 70, 3, 2), 1.4326, 1.2702, 0, 39.43, 2.33),
        ((60, 24, 180, 1, 85, 3, 3), 0.9914, 0.8469, 2.8485, 44.26, 2.35),
        ((85, 20, 270, 3.2, 58, 2, 4), 1.7090, 1.5345, 3.4896, 36.36, 2.73),
    ],
)
def test_dose(treatment, single_pool, equilibrated, residual, volume, standard):
    more = {"urea_clearance": f"{residual} mL/min", "urea_volume": f"{volume} L"}
    dose = score(DOSE, **session(*treatment), **more)
    assert dose["urr"] == pytest.approx(100 - 100 * treatment[1] / treatment[0])
    assert dose["sp_ktv"] == pytest.approx(single_pool, abs=0.0001)
    # That calculator has 30.7 minutes for 35, and a regression for stdKt/V.
    assert dose["e_ktv"] == pytest.approx(equilibrated, rel=0.021)
    assert dose["std_ktv"] == pytest.approx(standard, rel=0.03)


@pytest.mark.parametrize(
    ("treatment", "expected"), [((70, 21, 240, 2.5, 70), 1.42), ((60, 24, 180, 1, 85), 1.01)]
)
def test_three_sessions_a_week_need_no_interval(treatment, expected):
    assert round(score(DOSE, **session(*treatment, 3, None))["sp_ktv"], 2) == expected


@pytest.mark.parametrize(
    ("single_pool", "minutes", "sessions", "expected"),
    [(1.4, 240, 3, 2.18), (1.4, 240, 2, 1.44), (0.8, 150, 6, 2.93)],
)
def test_standard_dose_without_fluid_removal(single_pool, minutes, sessions, expected):
    after = 100 * (math.exp(-single_pool) + 0.0087 * minutes / 60)
    dose = score(DOSE, **session(100, after, minutes, 0, 70, sessions, 2), urea_volume="35 L")
    assert round(dose["std_ktv_dialysis"], 2) == expected


def test_no_volume_or_residual_clearance_is_assumed():
    always = {"urr", "sp_ktv", "e_ktv"}
    assert score(DOSE, **SESSION, urea_clearance="2 mL/min").keys() == always
    assert score(DOSE, **SESSION, urea_volume="44 L").keys() == {*always, "std_ktv_dialysis"}


@pytest.mark.parametrize(
    ("patient", "expected"),
    [
        (COLLECTION, 2.8485),
        (blood(85, 20, 270, 4) | urine(1200, 350), 3.4896),
        (COLLECTION | {"urine_volume": "0.8 L", "collection_time": "1440 min"}, 2.8485),
        (COLLECTION | {"urine_urea_nitrogen": "107.143 mmol/L"}, 2.8485),
        (blood(70, 21, 240, 2) | {"urine_volume": "0 mL"}, 0),
        (blood(70, 21, 240, 2) | urine(0, 0) | {"collection_time": "0 h"}, 0),
    ],
)
def test_measured_clearance(patient, expected):
    assert score(CLEARANCE, **patient)["urea_clearance"] == pytest.approx(expected, abs=0.0001)


def test_urea_in_any_units_gives_what_its_nitrogen_does():
    in_urine = {"urine_urea_nitrogen": None, "urine_urea": "6.435 g/L"}
    measured = score(CLEARANCE, **COLLECTION | AS_UREA | in_urine)
    assert measured["urea_clearance"] == pytest.approx(2.8485, abs=0.001)
    assert score(DOSE, **SESSION | AS_UREA)["sp_ktv"] == pytest.approx(0.9914, abs=0.001)


_OF_BOTH = [
    ({"bun": "24 mg/dL", "bun_post": "60 mg/dL"}, "conflicting_values", "urea_post"),
    ({"bun_post": "60 mg/dL"}, "conflicting_values", "urea_post"),
    ({"bun_post": None, "urea_post": "24 mg/dL"}, "conflicting_values", "urea_post"),
    ({"bun_post": None}, "missing", "urea_post"),
    ({"bun": 60}, "missing_unit", "bun"),
    ({"age": 12}, "unsupported", "age"),
    ({"duration": "4 min"}, "implausible", "duration"),
    ({"days_since_dialysis": 68}, "implausible", "days_since_dialysis"),
]


@pytest.mark.parametrize(
    ("change", "reason", "field"),
    [
        *_OF_BOTH,
        ({"sessions_per_week": 1}, "unknown_category", "sessions_per_week"),
        ({"sessions_per_week": 2, "days_since_dialysis": None}, "missing", "days_since_dialysis"),
        ({"sessions_per_week": 6}, "conflicting_values", "days_since_dialysis"),
        ({"weight": "20 kg"}, "unsupported", "weight"),
        ({"ultrafiltration": "14 L"}, "conflicting_values", "ultrafiltration"),
        ({"urea_volume": "85 L"}, "conflicting_values", "urea_volume"),
        ({"bun_post": "2 mg/dL"}, "unsupported", "sp_ktv"),
        ({"bun_post": "1 mg/dL"}, "implausible_result", "sp_ktv"),
        ({"bun_post": "58 mg/dL"}, "unsupported", "sp_ktv"),
    ],
)
def test_dose_refuses(change, reason, field):
    refusal = score(DOSE, **SESSION | change)
    assert (refusal.reason, refusal.field) == (reason, field)


@pytest.mark.parametrize(
    ("change", "reason", "field"),
    [
        *_OF_BOTH,
        (AS_UREA, "conflicting_values", "urine_urea"),
        ({"bun_post": "2 mg/dL"}, "conflicting_values", "urea_post"),
        ({"urine_urea_nitrogen": None}, "missing", "urine_urea"),
        ({"urine_urea_nitrogen": "3 mg/dL"}, "conflicting_values", "urine_urea"),
        ({"urine_urea_nitrogen": "1900 mg/dL"}, "unsupported", "urea_clearance"),
        ({"urine_volume": None}, "missing", "urine_volume"),
        ({"urine_volume": "0.8 mL"}, "unsupported", "urine_volume"),
        ({"urine_volume": "0 mL"}, "conflicting_values", "urine_volume"),
        ({"collection_time": None}, "missing", "collection_time"),
        ({"collection_time": "24 min"}, "unsupported", "collection_time"),
        ({"collection_time": "70 h"}, "conflicting_values", "collection_time"),
    ],
)
def test_clearance_refuses(change, reason, field):
    refusal = score(CLEARANCE, **COLLECTION | change)
    assert (refusal.reason, refusal.field) == (reason, field)


def test_measured_clearances_are_an_outcome_for_pk_rrf():
    rows = [COLLECTION, blood(70, 21, 240, 2) | {"urine_volume": "0 mL"}]
    frame = pl.DataFrame(rows).with_columns(b2m_pre=pl.lit("18 mg/L"), sessions_per_week=3)
    measured = score_frame(TableScorer.local(model(CLEARANCE), {}), frame, Layout())
    estimator = bundled("pk-rrf").load()
    records = Cohort(measured).read(MEASURED_CLEARANCE, estimator.spec.inputs)
    assert records.observed == pytest.approx([2.8485, 0], abs=0.0001)
    assert records.score(estimator).size == 2


def test_measured_clearances_go_on_to_the_dose():
    in_urine = {"urine_urea_nitrogen": None, "urine_urea": "6.435 g/L", "urea_volume": "44 L"}
    frame = pl.DataFrame([SESSION | COLLECTION | AS_UREA | in_urine])
    frame = frame.with_columns(pl.lit(21.43).alias("urea"), pl.lit(107.14).alias("urine_urea"))
    frame = frame.rename({name: f"{name} [mmol/L]" for name in ("urea", "urine_urea")})
    for name in (CLEARANCE, DOSE):
        frame = score_frame(TableScorer.local(model(name), {}), frame, Layout())
    assert frame["std_ktv"].item() == pytest.approx(2.35, rel=0.03)


def test_lab_results_have_the_usual_decimals():
    written = findings(describe(model(DOSE)), score(DOSE, **SESSION))
    values = {each.output: each.value for each in written if each.value}
    assert values == {"urr": "60.0", "sp_ktv": "0.99", "e_ktv": "0.83"}


def test_fhir_says_that_a_standard_dose_was_not_worked_out():
    (specimen,) = specimens(oru(obx()))
    answer = Answer(specimen, Selection(State.READY), score(DOSE, **SESSION))
    written = [
        each["resource"] for each in bundle(describe(model(DOSE)), [answer], SiteMap())["entry"]
    ]
    forms = [("valueQuantity" in own, "dataAbsentReason" in own) for own in written]
    assert forms == [(True, False)] * 3 + [(False, True)] * 2


def test_the_manuals_example():
    commands = blocks("docs/dialysis-dose.md", "sh")[0].replace("\\\n", "").splitlines()
    found = {}
    for _, _, name, *pairs in map(shlex.split, commands):
        found |= score(name, **dict(pair.split("=") for pair in pairs))
    shown = [round(found[name], 2) for name in ("urea_clearance", "sp_ktv", "std_ktv")]
    assert shown == [2.85, 0.99, 2.40]
