import numpy as np
import polars as pl
import pytest
from scipy.integrate import simpson

from nephron import InvalidRequestError, Refusal
from nephron.engine.scorer import Scorer
from nephron.rows import plain, row_of
from nephron.simulation import simulate
from nephron.tables.headers import name_of
from nephron_pk_rrf.kinetics import STEPS
from nephron_pk_rrf.simulator import B2M_SIMULATOR, SPEC
from tests.plugins.pk_rrf.lsoda import dialyse

WEEKDAYS = np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
UNITS = {f.name: getattr(f.kind, "unit", "") for f in SPEC.inputs}
TYPICAL = {
    "duration": 240,
    "dialytic_clearance": 49,
    "weight": 70,
    "rrf": 0,
    "generation": 3.1,
    "nonrenal_clearance": 3.4,
    "pool_clearance": 65,
    "volume": 0.17,
    "perfused_share": 0.25,
    "fluid_gain": 3 * 2500 / 70 / 7,
}


def run(options=None, sessions_per_week=3, days=None, **numbers):
    given = {name: {"number": n, "unit": UNITS[name]} for name, n in (TYPICAL | numbers).items()}
    row = row_of(given | {"sessions_per_week": sessions_per_week, "days": days})
    (outcome,) = Scorer(B2M_SIMULATOR.estimator).score_rows([row], row_of(options or {}))
    return outcome if isinstance(outcome, Refusal) else plain(outcome)


def curve(options=None, **patient):
    samples = run({"trajectory": True, **(options or {})}, **patient)["curve"]
    return pl.DataFrame(samples).select("time", "b2m_plasma", "b2m_tissue").to_numpy().T


# From a separate Crank-Nicolson solution of the same equations.
@pytest.mark.parametrize(
    ("clearance", "rrf", "pre", "post"),
    [
        (49, 0, 30.53, 16.38),
        (49, 2.66, 20.56, 11.35),
        (49, 6, 14.37, 8.21),
        (87, 0, 28.98, 9.45),
        (87, 2.66, 20.11, 6.86),
        (87, 6, 14.25, 5.14),
    ],
)
def test_known_levels(clearance, rrf, pre, post):
    found = run(dialytic_clearance=clearance, rrf=rrf)
    assert [found["b2m_pre"], found["b2m_post"]] == pytest.approx([pre, post], abs=0.005)
    assert found["ultrafiltration"] == pytest.approx(3.269, abs=0.0005)
    assert found["urea_clearance"] == pytest.approx(0.751 * rrf)


@pytest.mark.slow
def test_random_patients_and_schedules_agree_with_13_weeks_of_lsoda():
    draws, gaps = np.random.default_rng(0), []
    for row in simulate("b2m", 200, seed=1).rename(name_of).select(*TYPICAL).to_dicts():
        days = np.sort(draws.choice(7, draws.integers(2, 8), replace=False))
        patient = row | {"duration": draws.uniform(180, 480), "fluid_gain": draws.uniform(0, 20)}
        found = run(sessions_per_week=len(days), days=" ".join(WEEKDAYS[days]), **patient)
        expected = dialyse(patient, days - days[0])
        gaps.append(np.divide([found["b2m_pre"], found["b2m_post"]], expected) - 1)
    assert np.abs(gaps).max() < 1e-6


@pytest.mark.parametrize(
    "patient",
    [
        {"fluid_gain": 0},
        {"dialytic_clearance": 0},
        # The first session clears B2M exactly as fast as fluid, so its matrix has no inverse.
        {"dialytic_clearance": 7500 / 9360 * 4080 / 240 - 3.4},
    ],
)
def test_special_cases_agree_with_lsoda(patient):
    found = run(**patient)
    expected = dialyse(TYPICAL | patient, [0, 2, 4])
    assert [found["b2m_pre"], found["b2m_post"]] == pytest.approx(expected, rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("sessions", [2, 3, 7])
def test_a_steady_week_clears_what_it_generates(sessions):
    time, plasma, tissue = curve(sessions_per_week=sessions, rrf=2)
    cleared = 0
    for phase in range(2 * sessions):
        own = slice(phase * STEPS, (phase + 1) * STEPS + 1)
        clearance = 3.4 + 2 + (0 if phase % 2 else 49)
        cleared += clearance / 1000 * simpson(plasma[own], x=time[own] * 1440)
    assert cleared == pytest.approx(3.1 * 70 * 7, rel=1e-3)
    assert [time[-1], plasma[-1], tissue[-1]] == pytest.approx([7, plasma[0], tissue[0]])


def test_a_trajectory_follows_lsoda_from_its_start():
    time, plasma, _ = curve({"weeks": 2}, b2m_start=5)
    second_week = [np.interp(7 + minutes / 1440, time, plasma) for minutes in (0, 240)]
    assert plasma[0] == 5
    assert second_week == pytest.approx(dialyse(TYPICAL, [0, 2, 4], weeks=2, start=5), rel=1e-6)


def test_levels_are_for_the_first_day_named():
    assert run(days="tuesday, Thurs / SAT") == run()
    midweek = run(days="Wed Fri Mon")
    assert midweek["b2m_pre"] == pytest.approx(dialyse(TYPICAL, [0, 2, 5])[0])
    assert midweek["ultrafiltration"] == pytest.approx(7.5 * 2640 / 9360)


def test_assay_errors_multiply_the_levels():
    true, measured = run(), run(pre_error=10, post_error=-5)
    ratios = [measured[name] / true[name] for name in ("b2m_pre", "b2m_post")]
    assert ratios == pytest.approx([1.1, 0.95])


@pytest.mark.parametrize(
    ("patient", "field"),
    [
        ({"sessions_per_week": 1}, "sessions_per_week"),
        ({"sessions_per_week": 2.5}, "sessions_per_week"),
        ({"days": "Mon Wed"}, "days"),
        ({"days": "Mon Mon Fri"}, "days"),
        ({"days": "MWF"}, "days"),
        ({"duration": 1500}, "duration"),
        ({"volume": 11.9}, "volume"),
        ({"perfused_share": 1}, "perfused_share"),
        ({"fluid_gain": 40, "duration": 90}, "fluid_gain"),
        ({"fluid_gain": 30, "sessions_per_week": 2, "days": "Mon Tue"}, "fluid_gain"),
    ],
)
def test_an_impossible_patient_is_refused(patient, field):
    assert run(**patient).field == field


@pytest.mark.parametrize(
    "population", [{"sessions_per_week": 8}, {"volume": "-0.1 L/kg"}, {"duration": "25 h"}]
)
def test_an_impossible_population_is_refused_whole(population):
    with pytest.raises(InvalidRequestError, match=next(iter(population))):
        simulate("b2m", 10, seed=0, population=population)


def test_the_default_population_keeps_to_its_tuning():
    cohort = simulate("b2m", 20_000, seed=2).rename(name_of)
    assert (cohort["status"] == "ok").mean() > 0.999
    assert (cohort["urea_clearance"] < 2).mean() == pytest.approx(0.7, abs=0.01)
    for modality, published in (("HD", 0.61), ("HDF", 0.76)):
        own = cohort.filter(modality=modality)
        assert 25 < own.filter(rrf=0)["b2m_pre"].median() < 40
        assert (1 - own["b2m_post"] / own["b2m_pre"]).mean() == pytest.approx(published, abs=0.08)


def test_the_default_population_redraws_only_an_impossible_patient():
    """With this seed, patient 150,622 would have to lose over 15 litres in a session."""
    default, own = (simulate("b2m", 151_000, 9, changes) for changes in ({}, {"urea_ratio": 0.751}))
    assert own.filter(own["status"] != "ok")["patient"].to_list() == [150_622]
    assert default["status"].unique().to_list() == ["ok"]
    assert default.filter(own["status"] == "ok").equals(own.filter(own["status"] == "ok"))
