import numpy as np
import polars as pl
import pytest

from nephron import InvalidRequestError, Target
from nephron.engine.version import Model
from nephron.gfr import MEASURED_GFR
from nephron.validation.cohort import Cohort
from nephron.validation.comparators import Comparator
from nephron.validation.estimates import targets_of
from nephron.validation.evaluation import evaluate
from nephron.validation.overlap import Marks
from nephron.validation.recalibrating import recalibrate
from nephron.validation.report import part_of, render_report
from tests.support import MAN_WITH_CKD, WOMAN, bundled, score
from tests.support.cohorts import MGFR, gfr_frame, risk_frame

TWO_YEARS = Target("krt", 2)


def model(name):
    return Model(name, "1", bundled(name), bundled(name).load())


def read(frame, target, *names):
    return Cohort(frame).read(target, [f for name in names for f in model(name).scorer.spec.inputs])


def test_rows_are_accounted_for_and_compared_only_where_both_scored():
    # CKiD U25 gives a man of 20 exactly 50, and refuses one of 30. The others are its measurements.
    frame = pl.DataFrame(
        {
            "age": [20] * 20 + [30] * 10 + [20, 20, 10],
            MGFR: [50.0] * 15 + [100.0] * 15 + [None, 900, 50],
            "sex": "M",
            "cystatin_c [mg/L]": 1.542,
        }
    )
    records = read(frame, MEASURED_GFR, "ckid-u25-cys")
    found = evaluate(model("ckd-epi-2012-cys"), records, [Comparator(model("ckid-u25-cys"))])
    (other,) = found.comparisons
    assert (found.rows, found.patients, other.patients) == (33, 30, 20)
    assert [list(c.values()) for c in (found.left_out, found.refused, other.refused)] == [
        [1, 1],
        [1],
        [10],
    ]
    assert (other.theirs["p30"].value, other.theirs["bias"].value) == (75, pytest.approx(0))
    assert (found.figures["p30"].value, other.ours["p30"].value) == (50, 75)
    assert {g.name: g.patients for g in found.subgroups} == {
        "Men": 30,
        "Age 18 to 39": 30,
        "eGFR 30 to 60": 30,
    }


def test_events_are_labelled_by_the_horizon():
    cases = [
        ("yes", "no", 1.9, "event"),
        ("yes", "yes", 2, "event"),  # nobody starts dialysis after dying
        ("yes", "", 2.1, "followed"),
        ("no", "yes", 2.1, "followed"),
        ("no", "yes", 1, "died"),
        ("no", "no", 1.9, "lost"),
        ("?", "no", 3, "unknown"),
        ("no", "", 1, "unknown"),
    ]
    frame = pl.DataFrame(cases, ["krt", "death", "followup_years", "_"], orient="row", strict=False)
    records = Cohort(frame).read(TWO_YEARS, [])
    seen = records.observed
    states = [~records.unlabelled.accepted, seen.event, seen.followed, seen.lost]
    found = np.select(states, ["unknown", "event", "followed", "lost"], "died")
    assert found.tolist() == frame["_"].to_list()


def test_the_bounds_of_a_risk_are_not_taken_for_a_prediction_interval():
    frame = risk_frame(1500).with_columns(setting=pl.lit("primary-care"))
    found = evaluate(model("progres-ckd-24"), read(frame, TWO_YEARS, "progres-ckd-24"))
    assert "auc" in found.figures
    assert "coverage" not in found.figures


def test_a_true_model_is_found_calibrated():
    found = evaluate(model("kfre-4"), read(risk_frame(20_000), TWO_YEARS, "kfre-4")).figures
    for name, truth in {
        "observed_over_expected": 1,
        "calibration_slope": 1,
        "calibration_intercept": 0,
    }.items():
        assert found[name].low < truth < found[name].high


def test_held_out_patients_include_those_who_left_early():
    records = read(risk_frame(20_000, lost=0.5), TWO_YEARS, "kfre-4")
    fit, _ = recalibrate(model("kfre-4"), records)
    found = evaluate(model("kfre-4"), records, excluded={"fitted": ~fit.sample.held_out})
    ratio = found.figures["observed_over_expected"]
    assert (found.patients, ratio.low < 1 < ratio.high) == (4000, True)


def test_strangers_with_equal_values_are_not_taken_for_fitted_patients():
    def marks(seed):
        coarse = gfr_frame(5000, seed).with_columns(
            pl.col("age", MGFR).round(), pl.col("creatinine [mg/dL]").round(1)
        )
        return Marks.of(read(coarse, MEASURED_GFR, "mdrd"), model("mdrd"), b"key")

    fitted = marks(0).tally(np.ones(5000, bool))
    assert sum(mark in fitted for mark in marks(1).exact) > 200
    assert not marks(1).recognise(fitted).any()
    assert marks(0).recognise(fitted, strict=False).all()


def test_rows_are_hashed_in_the_form_that_registries_hold():
    frame = pl.DataFrame({"age": [61.26, None], "sex": "f", "creatinine [mg/dL]": 1.234, MGFR: 50})
    assert read(frame, MEASURED_GFR, "mdrd").identities(model("mdrd").scorer.spec.inputs) == [
        b"{'age': 61.3, 'creatinine': 1.23, 'mgfr': 50.0, 'sex': 'F'}",
        b"{'creatinine': 1.23, 'mgfr': 50.0, 'sex': 'F'}",
    ]


def test_what_a_model_cannot_be_evaluated_against():
    with pytest.raises(InvalidRequestError, match="nothing that can be measured"):
        targets_of(model("cockcroft-gault"))
    with pytest.raises(InvalidRequestError, match="within 2 years and kidney replacement within 5"):
        targets_of(model("kfre-4"), 3)


@pytest.mark.parametrize(
    ("name", "frame", "target"),
    [("mdrd", gfr_frame(60), MEASURED_GFR), ("kfre-4", risk_frame(300), TWO_YEARS)],
)
def test_the_report_stands_alone_and_text_stays_text(name, frame, target):
    found = evaluate(model(name), read(frame, target, name), [Comparator(model(name))])
    page = render_report("", {}, [part_of(found.relabelled("<script>x"))])
    assert page.count('src="data:image/png;base64,iVBOR') == page.count("src=") >= 2
    assert not any(text in page for text in ("<script", "href=", "http:", "https:"))


def test_recalibration_recovers_a_known_line():
    frame = gfr_frame(4000)
    original = read(frame, MEASURED_GFR, "mdrd").score(model("mdrd").scorer).spread()["egfr"].values
    noise = np.random.default_rng(0).lognormal(0, 0.05, 4000)
    frame = frame.with_columns(pl.Series(MGFR, 2 * original**0.8 * noise, nan_to_null=True))
    fit, figures = recalibrate(model("mdrd"), read(frame, MEASURED_GFR, "mdrd"))
    assert figures["mdrd@1"]["rmse_log"] > 0.1
    assert figures["recalibrated, cross-validated"]["rmse_log"] == pytest.approx(0.05, rel=0.05)
    before, after = score("mdrd", **WOMAN), score(fit.version, **WOMAN)
    assert after["egfr"] == pytest.approx(2 * before["egfr"] ** 0.8, rel=0.005)
    assert (before["gfr_category"], after["gfr_category"], after["egfr_reported"]) == (
        "G3a",
        "G3b",
        43,
    )
    assert fit.version.evidence == "refit"


def test_a_line_from_healthy_patients_is_not_used_in_kidney_failure():
    healthy = gfr_frame(3000, noise=0.3).filter(pl.col("creatinine [mg/dL]") < 1.3)
    fit, _ = recalibrate(model("ckd-epi-2021-cr"), read(healthy, MEASURED_GFR, "ckd-epi-2021-cr"))
    assert score(fit.version, **WOMAN | {"creatinine": "8 mg/dL"}).reason == "unsupported"


def test_a_recalibrated_interval_covers_the_new_patients():
    fit, _ = recalibrate(
        model("ann-gfr"), read(gfr_frame(3000, scale=100), MEASURED_GFR, "ann-gfr")
    )
    fresh = read(gfr_frame(3000, 1, scale=100), MEASURED_GFR, "ann-gfr")
    found = evaluate(Model("m", "1", fit.version, fit.version.load()), fresh)
    assert 87 < found.figures["coverage"].value < 93


def test_a_recalibrated_risk_drops_the_horizon_that_it_would_contradict():
    fit, figures = recalibrate(
        model("kfre-4"), read(risk_frame(30_000, odds_ratio=3), TWO_YEARS, "kfre-4")
    )
    patient = MAN_WITH_CKD | {"region": "other"}
    before, after = score("kfre-4", **patient)["risk_2y"], score(fit.version, **patient)
    assert after["risk_2y"] / (1 - after["risk_2y"]) == pytest.approx(
        3 * before / (1 - before), rel=0.08
    )
    assert after.keys() == {"risk_2y", "acr_source"}
    assert figures["recalibrated, cross-validated"]["observed_over_expected"] == pytest.approx(
        1, abs=0.01
    )


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (risk_frame(5000, lost=1), "0 patients followed for 2 years to fit on"),
        (risk_frame(120), r"\d+ events to fit on; it takes 30"),
    ],
)
def test_a_cohort_that_cannot_recalibrate_a_risk(frame, message):
    with pytest.raises(InvalidRequestError, match=message):
        recalibrate(model("kfre-4"), read(frame, TWO_YEARS, "kfre-4"))
