import json

import polars as pl
import pytest

from nephron import InvalidRequestError, conformance
from nephron.residual import MEASURED_CLEARANCE
from nephron.validation.cohort import Cohort
from nephron.validation.evaluation import evaluate
from nephron.validation.recalibrating import inputs_to_recalibrate, recalibrate
from tests.plugins.pk_rrf.test_equations import SESSION, model
from tests.support import bundled, score
from tests.support.cohorts import UREA_CLEARANCE, dialysis_frame

# An assay that reads 25% low makes every patient look healthier.
LOW_ASSAY = {"pre_error": "-25 %", "post_error": "-25 %"}


def recalibrated(version, frame, **settings):
    parent = model(version)
    records = Cohort(frame).read(
        MEASURED_CLEARANCE, inputs_to_recalibrate(parent, MEASURED_CLEARANCE, settings)
    )
    fit, figures = recalibrate(parent, records, settings, holdout=0)
    return fit.version, *figures.values()


def on_fresh_patients(version):
    new = model(version)
    records = Cohort(dialysis_frame(4000, 9, **LOW_ASSAY)).read(
        MEASURED_CLEARANCE, new.scorer.spec.inputs
    )
    return {name: figure.value for name, figure in evaluate(new, records).figures.items()}


@pytest.fixture(scope="module")
def site():
    return dialysis_frame(600, 3, **LOW_ASSAY)


@pytest.fixture(scope="module")
def with_markers(site):
    return recalibrated(bundled("pk-rrf-clearance"), site, markers="urea, creatinine, cystatin_c")


def test_a_line_corrects_a_biased_assay(site):
    version, before, after = recalibrated(bundled("pk-rrf"), site)
    assert before["mean_error"] > 0.6
    assert before["observed_over_expected"] < 0.7
    assert after["mean_error"] == pytest.approx(0, abs=0.02)
    found = on_fresh_patients(version)
    assert found["mean_error"] == pytest.approx(0, abs=0.15)
    assert found["observed_over_expected"] == pytest.approx(1, abs=0.15)
    assert found["coverage"] > 88
    assert version.parameters["prevalence_low"] == pytest.approx(0.7, abs=0.05)
    with pytest.raises(InvalidRequestError, match="recalibrated already"):
        recalibrated(version, site)


def test_the_gaussian_process_learns_from_a_marker_that_knows_more(with_markers):
    version, before, after = with_markers
    assert after["auc"] > before["auc"] + 0.05
    found = on_fresh_patients(version)
    assert found["auc"] == pytest.approx(after["auc"], abs=0.02)
    assert found["coverage"] > 87
    assert conformance.failures("site", version) == []


@pytest.mark.slow
def test_a_marker_of_noise_gains_nothing_when_patients_are_left_out():
    _, before, after = recalibrated(bundled("pk-rrf"), dialysis_frame(80, 4), markers="cystatin_c")
    assert before["auc"] - 0.05 < after["auc"] <= before["auc"]


def test_a_marker_is_then_required_and_urea_may_come_as_nitrogen(with_markers):
    version, patient = with_markers[0], SESSION | {"creatinine": "8 mg/dL", "cystatin_c": "5 mg/L"}
    assert score(version, **patient).field == "urea"
    as_urea, as_nitrogen = {"urea": "20 mmol/L"}, {"bun": "56 mg/dL"}
    assert score(version, **patient | as_nitrogen) == pytest.approx(
        score(version, **patient | as_urea)
    )
    assert score(version, **patient | as_urea | {"creatinine": "1 mg/dL"}).reason == "unsupported"


def test_a_version_holds_nothing_that_grows_with_its_patients(with_markers, site):
    stored = json.dumps(with_markers[0].parameters)
    assert len(json.dumps(with_markers[0].parameters["local"])) < 3000
    assert not any(f"{value:.8f}" in stored for value in site["creatinine [mg/dL]"])


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (pl.col(UREA_CLEARANCE).reverse(), {}, "does not rise"),
        (pl.col(UREA_CLEARANCE).replace(0, None), {}, "give 0 for anuric patients"),
        (pl.col(UREA_CLEARANCE) / 10, {}, "0 patients with 2 mL/min or more to fit on"),
        (pl.col("b2m_pre [mg/L]") / 10, {}, "this model needs b2m_pre"),
        (pl.col(UREA_CLEARANCE), {"markers": "albumin"}, "markers must be among"),
    ],
)
def test_a_file_that_cannot_recalibrate(site, change, settings, message):
    with pytest.raises(InvalidRequestError, match=message):
        recalibrated(bundled("pk-rrf"), site.with_columns(change), **settings)
