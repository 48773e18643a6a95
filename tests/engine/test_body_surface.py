"""Height and weight in place of bsa. Expected values are from the R package clinPK."""

from dataclasses import replace

import polars as pl
import pytest

from nephron import Estimator, Field, Spec, Version
from nephron.engine.scorer import Scorer
from nephron.engine.version import Model, bundled_versions
from nephron.gfr import ABSOLUTE, BSA_FOR_ABSOLUTE
from nephron.lab.files import read_lab_files
from nephron.lab.selection import State, select
from nephron.protocol.description import describe
from nephron.quantities import MGFR, WEIGHT
from nephron.tables.frames import score_frame
from nephron.tables.layout import Layout
from nephron.tables.scoring import TableScorer
from nephron.validation.cohort import Cohort
from nephron.validation.overlap import Marks
from nephron_registry.promotion.differences import changed_fields
from tests.support import WOMAN, bundled, score

NAME, ASKED = "ckd-epi-2021-cr", {"absolute": True}
SIZE = {"height": "170 cm", "weight": "70 kg"}
DU_BOIS = pytest.approx(1.8097, abs=0.00005)
MESSAGE = (
    "MSH|^~\\&|LAB|H|N|H|20260105120000||ORU^R01|1|P|2.5.1\r"
    "PID|1||7^^^H^MR||Test^Ann||19650101|F\r"
    "OBR|1||A1|X^Panel|||20260105090000\r"
    "OBX|1|NM|2160-0^Creatinine^LN||1.2|mg/dL|||||F\r"
    "OBX|2|NM|8302-2^Height^LN||170|cm|||||F\r"
    "OBX|3|NM|29463-7^Weight^LN||70|{}|||||F\r"
)


@pytest.fixture(scope="module")
def model():
    return Model(NAME, "1", version := bundled(NAME), version.load())


def surface(outputs):
    return 1.73 * outputs["egfr_absolute"] / outputs["egfr"]


@pytest.mark.parametrize(
    ("kg", "cm", "expected"), [(70, 170, 1.8097), (130, 185, 2.5032), (42, 150, 1.3302)]
)
def test_du_bois(kg, cm, expected):
    outputs = score(NAME, ASKED, **WOMAN, height=f"{cm} cm", weight=f"{kg} kg")
    assert surface(outputs) == pytest.approx(expected, abs=0.00005)


def test_every_model_with_the_option_takes_them():
    names = []
    for name, version in bundled_versions():
        if any("absolute" in case["options"] for case in version.golden):
            names.append(name)
            assert surface(score(version, ASKED, **version.golden[0]["inputs"] | SIZE)) == DU_BOIS
    assert {"ckid-u25-cr", "ann-gfr", "panel-egfr", "ekfc-cr-cys"} <= set(names)


def test_a_recalibrated_version_takes_them(model):
    line = {"output": "egfr", "intercept": 0.1, "slope": 1, "covered": [5, 150], "example": WOMAN}
    version = Version.create("equations", model.version.parameters, "refit", "a test", line)
    assert surface(score(version, ASKED, **WOMAN, **SIZE)) == DU_BOIS


@pytest.mark.parametrize("size", [SIZE, {"height": "1.7 cm", "weight": "heavy"}])
def test_a_given_bsa_wins(size):
    assert surface(score(NAME, ASKED, **WOMAN, **size, bsa="2 m2")) == pytest.approx(2)


@pytest.mark.parametrize(
    ("size", "reason", "words"),
    [
        ({}, "missing", "bsa, or both height and weight"),
        ({"height": "170 cm"}, "missing", "bsa, or both height and weight"),
        ({"weight": "70 kg"}, "missing", "bsa, or both height and weight"),
        (SIZE | {"bsa": "18 m2"}, "implausible", "bsa must be"),
        (SIZE | {"weight": 70}, "missing_unit", "weight needs a unit"),
        (SIZE | {"height": "67 cm"}, "conflicting_values", "height and weight"),
    ],
)
def test_refusals(size, reason, words):
    refusal = score(NAME, ASKED, **WOMAN, **size)
    assert refusal.reason == reason
    assert words in refusal.message


def test_a_weight_with_another_meaning_is_not_used():
    inputs = [Field(replace(WEIGHT, description="Weight at birth")), BSA_FOR_ABSOLUTE]
    spec = Spec("t", "p", "c", inputs, [], {}, [ABSOLUTE])
    assert Scorer(Estimator(spec, dict)).spec == spec


@pytest.mark.parametrize("name", [NAME, "ckid-u25-cr"])
def test_golden_cases_are_drawn_as_for_bsa_alone(name):
    stored = bundled(name)
    again = Version.create(stored.plugin, stored.parameters, stored.evidence, stored.provenance)
    assert [case["inputs"] for case in again.golden] == [case["inputs"] for case in stored.golden]


def test_a_table_has_them_read_only_with_the_option(model):
    frame = pl.DataFrame([WOMAN | {"height [m]": 1.7, "weight [kg]": 70}])
    scored = score_frame(TableScorer.local(model, ASKED), frame, Layout())
    assert scored["egfr_absolute [mL/min]"].item() == pytest.approx(51.87 * 1.8097 / 1.73, abs=0.01)
    twice = frame.with_columns(pl.lit(11).alias("weight [stone]"))
    for options in ({}, {"absolute": "false"}):
        scored = score_frame(TableScorer.local(model, options), twice, Layout())
        assert scored["status"].item() == "ok"


def test_a_lab_message_has_them_read_only_with_the_option(model, tmp_path):
    def selected(unit, options, **values):
        (path := tmp_path / "in.hl7").write_text(MESSAGE.format(unit))
        (specimen,) = read_lab_files([path], "", "").specimens
        return select(describe(model).under(options), specimen, values=values)

    assert surface(score(NAME, ASKED, **selected("kg", ASKED).inputs)) == DU_BOIS
    assert selected("stone", ASKED).state is State.REFUSED
    for unread in (selected("stone", {}), selected("stone", ASKED, bsa="2 m2")):
        assert (unread.state, len(unread.basis)) == (State.READY, 1)


def test_a_cohort_and_its_hashes_do_without_them(model):
    def hashes(**columns):
        frame = pl.DataFrame([WOMAN | {"mgfr": f"50 {MGFR.unit}"} | columns])
        records = Cohort(frame).read(model.scorer.spec.targets[0], model.scorer.spec.inputs)
        assert records.score(model.scorer).size == 1
        return Marks.of(records, model, b"key").exact

    assert hashes(**SIZE, **{"weight [stone]": 11}) == hashes()


def test_the_gate_still_objects_to_a_height_that_is_newly_needed(model):
    (objection,) = changed_fields(bundled("ckid-u25-cr").load().spec, model.scorer.spec).values()
    assert objection == "callers must change, as it newly needs height"
