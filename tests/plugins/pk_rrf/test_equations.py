import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.integrate import solve_ivp

from nephron import Field, InvalidRequestError, conformance
from nephron.engine.version import Model
from nephron.residual import MEASURED_CLEARANCE
from nephron.simulation import simulate
from nephron.validation.cohort import Cohort
from nephron.validation.comparators import Comparator
from nephron.validation.evaluation import evaluate
from nephron.validation.training import train
from nephron_pk_rrf.quantities import DIALYTIC_CLEARANCE
from nephron_pk_rrf.recipe import MODELS, simulated
from nephron_pk_rrf.trainer import inputs
from tests.support import bundled, score
from tests.support.cohorts import UREA_CLEARANCE, dialysis_frame

SESSION = {
    "b2m_pre": "20 mg/L",
    "b2m_post": "7 mg/L",
    "weight": "70 kg",
    "duration": "4 h",
    "ultrafiltration": "2 L",
    "sessions_per_week": 3,
}
# Far healthier than the paper's patients: 27% are under 2 mL/min.
HEALTHY = {"rrf": {"distribution": "uniform", "unit": "mL/min", "min": 0, "max": 10}}


@pytest.fixture(scope="module")
def fresh():
    return simulated(8000, seed=7)


def model(version):
    return Model("m", "1", version, version.load())


def trained(frame, **settings):
    records = Cohort(frame).read(MEASURED_CLEARANCE, inputs(settings))
    return train("pk-rrf", records, settings, holdout=0).version


@pytest.mark.parametrize("check", conformance.checks("pk-rrf"), ids=str)
def test_conforms(check):
    check()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["bundled", "trained now"])
def test_accuracy_on_fresh_simulated_patients(fresh, source):
    cohort = simulate("b2m", 10_000, seed=8)
    basic, extended = (
        model(bundled(name) if source == "bundled" else trained(cohort, equation=equation))
        for name, equation in MODELS.items()
    )
    found = evaluate(extended, fresh, [Comparator(basic)])
    (other,) = found.comparisons
    for figures in (other.ours, other.theirs):
        assert 0.9 < figures["calibration_slope"].value < 1.1
        assert 0.9 < figures["line_slope"].value < 1.1
    assert other.difference["auc"].low > 0
    assert 90 < found.figures["coverage"].value < 96  # over 90, as the anuric sit at its lower end

    outputs, truth = fresh.score(extended.scorer).spread(), fresh.values(Field(DIALYTIC_CLEARANCE))
    by_process, by_formula = (
        stats.iqr(outputs[name].values - truth, nan_policy="omit")
        for name in ("dialytic_clearance", "leypoldt_clearance")
    )
    assert by_process < 0.85 * by_formula


@pytest.mark.parametrize("removed", [0, 2.5])
def test_leypoldt_recovers_the_clearance_of_one_shrinking_pool(removed):
    def rate(t, mass):
        return -0.060 * mass / (14 + removed * (1 - t / 240))

    post = solve_ivp(rate, (0, 240), [20 * (14 + removed)], rtol=1e-10).y[0, -1] / 14
    session = SESSION | {"b2m_post": f"{post} mg/L", "ultrafiltration": f"{removed} L"}
    assert score("pk-rrf-clearance", **session)["leypoldt_clearance"] == pytest.approx(60, rel=1e-5)


def test_more_b2m_always_means_less_function():
    scorer = bundled("pk-rrf").load()
    levels = np.geomspace(*scorer.spec.inputs[0].ends, 300)
    rows = [
        {"b2m_pre": (pre, "mg/L"), "b2m_post": (pre / 2, "mg/L"), "sessions_per_week": ("3", "")}
        for pre in levels.tolist()
    ]
    found = pl.DataFrame(
        [{n: v for n, (v, _) in row.items()} for row in scorer.score_rows(rows, {})]
    )
    for name in ("urea_clearance", "urea_clearance_high", "p_preserved"):
        assert (found[name].diff().drop_nulls() < 0).all()
    assert (found["urea_clearance"] / found["rrf"]).to_numpy() == pytest.approx(0.751)
    assert (found["urea_clearance_low"] <= found["urea_clearance"]).all()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("change", "reason", "field"),
    [
        ({"sessions_per_week": 2}, "unsupported", "sessions_per_week"),
        ({"age": 12}, "unsupported", "age"),
        ({"sessions_per_week": None}, "missing", "sessions_per_week"),
        ({"b2m_pre": "7 mg/L", "b2m_post": "20 mg/L"}, "conflicting_values", "b2m_post"),
        ({"b2m_pre": "2 mg/L", "b2m_post": "1 mg/L"}, "unsupported", "b2m_pre"),
    ],
)
def test_refusals(name, change, reason, field):
    refusal = score(name, **SESSION | change)
    assert (refusal.reason, refusal.field) == (reason, field)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"b2m_post": "19 mg/L"}, "below b2m_pre"),
        ({"duration": "8 h"}, "needs duration"),
        ({"weight": "40 kg", "ultrafiltration": "8 L"}, "unlike any"),
    ],
)
def test_a_session_unlike_those_simulated_is_refused(change, words):
    assert words in score("pk-rrf-clearance", **SESSION | change).message


def test_a_level_as_low_as_after_dialysis_is_taken_only_with_b2m_post():
    version = bundled("pk-rrf")
    patient = {"b2m_pre": "7 mg/L", "sessions_per_week": 3}
    refusal = score(version, **patient)
    assert (refusal.reason, refusal.field) == ("missing", "b2m_post")
    assert score(version, **patient, b2m_post="3 mg/L")["p_preserved"] > 0.9
    assert score(version, **patient | {"b2m_pre": "10 mg/L"})["p_preserved"] > 0.9


@pytest.mark.parametrize("name", [*MODELS, "vilar-2015"])
def test_plain_b2m_is_never_taken(name):
    with pytest.raises(InvalidRequestError, match="unknown field 'b2m'"):
        score(name, b2m="9 mg/L")


def test_a_sites_prevalence_moves_the_odds_by_bayes_rule():
    def odds(**options):
        chance = score("pk-rrf", options, **SESSION)["p_preserved"]
        return chance / (1 - chance)

    assert odds(prevalence_low=0.7) == pytest.approx(odds())
    assert odds(prevalence_low="90 %") / odds() == pytest.approx((0.1 / 0.9) / (0.3 / 0.7))
    with pytest.raises(InvalidRequestError, match="prevalence_low must be"):
        odds(prevalence_low=70)


def test_a_healthy_simulation_is_weighted_to_the_papers_mix_and_real_patients_are_not():
    frame = dialysis_frame(3000, **HEALTHY)
    real, marked = trained(frame), trained(frame.with_columns(simulated=pl.lit("yes")))
    assert (real.evidence, marked.evidence) == ("refit", "simulated")
    assert real.parameters["prevalence_low"] == pytest.approx(2 / 7.51, abs=0.02)
    assert marked.parameters["prevalence_low"] == 0.7
    weighted = score(marked, **SESSION)
    assert weighted["urea_clearance"] < 0.8 * score(real, **SESSION)["urea_clearance"]
    shifted = score(real, {"prevalence_low": 0.7}, **SESSION)
    assert weighted["p_preserved"] == pytest.approx(shifted["p_preserved"], abs=0.03)


def test_a_version_is_for_the_one_schedule_that_it_was_trained_on():
    frame = dialysis_frame(1500, sessions_per_week={"shares": {"2": 0.5, "3": 0.5}})
    with pytest.raises(InvalidRequestError, match="--set sessions_per_week=N"):
        trained(frame)
    twice = trained(frame, sessions_per_week=2)
    assert score(twice, **SESSION).field == "sessions_per_week"
    assert "rrf" in score(twice, **SESSION | {"sessions_per_week": 2})


def test_a_site_with_one_duration_and_its_own_urea_ratio_can_train():
    frame = dialysis_frame(600, duration="4 h").with_columns(urea_ratio=0.8)
    version = trained(frame, equation="clearance")
    found = score(version, **SESSION)
    assert found["urea_clearance"] / found["rrf"] == pytest.approx(0.8)
    assert "dialytic_clearance" not in found
    assert score(version, **SESSION | {"duration": "3 h"}).field == "duration"
    assert conformance.failures("site", version) == []
    assert trained(frame.sort(UREA_CLEARANCE), equation="clearance").digest == version.digest


def test_scoring_loads_neither_numba_nor_a_training_library():
    program = (
        "import sys; from nephron.engine.version import bundled_versions\n"
        "assert [v.load() for _, v in bundled_versions() if v.plugin == 'pk-rrf']\n"
        "print(*{'numba', 'sklearn', 'cmdstanpy'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
