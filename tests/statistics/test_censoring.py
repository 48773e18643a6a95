"""Risks where patients are lost or die: against R's riskRegression, statsmodels and the truth."""

import numpy as np
import polars as pl
import pytest
from statsmodels.duration.survfunc import CumIncidenceRight

from nephron import FollowUp, InvalidRequestError, Labels, Target
from nephron.engine.version import Model
from nephron.statistics import risk
from nephron.validation.cohort import Cohort
from nephron.validation.evaluation import evaluate
from nephron.validation.recalibrating import recalibrate
from tests.support import MAN_WITH_CKD, bundled, score, shared_data
from tests.support.cohorts import FOLLOWUP, followed_frame, leicester, salford

KFRE = Model("kfre-4", "1", bundled("kfre-4"), bundled("kfre-4").load())


def read(frame, years=5, **values):
    return Cohort(frame, values=values).read(Target("krt", years), KFRE.scorer.spec.inputs)


def follow(frame, years=5):
    codes = (frame["krt"].cast(int) + 2 * frame["death"].cast(int)).to_numpy()
    ending = Labels(["", "krt", "death"], codes)
    return FollowUp(frame[FOLLOWUP].to_numpy(), ending, "krt", years, 0 * codes)


@pytest.mark.parametrize("row", range(8))
def test_kfre_on_real_cohorts_against_riskregression(row):
    expected = pl.read_csv(shared_data("expected/kfre_validation.csv")).row(row, named=True)
    frame = {"leicester": leicester, "salford": salford}[expected["cohort"]]()
    records = read(frame, expected["years"], region=expected["region"])
    found = evaluate(KFRE, records)
    figures = found.figures | {"aalen_johansen": found.figures["observed"]}
    figures["death_first"] = found.cohort_tables[0].figures["Death first"]["share"]
    deathless = Cohort(frame.select("krt", "followup_years")).read(records.outcome.target, [])
    figures["one_minus_km"] = risk.observed(deathless.observed)

    assert found.patients == expected["n"]
    for name in list(expected)[4:]:
        if name.endswith("_se"):
            assert figures[name[:-3]].error == pytest.approx(expected[name], rel=0.01), name
        else:
            assert figures[name].value == pytest.approx(expected[name], abs=1e-5), name


def test_the_observed_risk_against_statsmodels_with_tied_times():
    frame = followed_frame(900).with_columns(pl.col(FOLLOWUP).round(1))
    followup = follow(frame)
    theirs = CumIncidenceRight(followup.time, followup.ending.codes)
    last = np.flatnonzero(theirs.times <= 5)[-1]
    for code, cause in enumerate(("krt", "death")):
        found = risk.observed(followup.at(5, cause))
        assert found.value == pytest.approx(theirs.cinc[code][last])
        assert found.error == pytest.approx(theirs.cinc_se[code][last], rel=0.02)


def figures_of(predicted, followup):
    found = {"auc": risk.auc(predicted, followup)} | risk.calibration(predicted, followup)
    found |= risk.at_threshold(predicted, followup, 0.2)
    curve, low, high = risk.calibration_curve(predicted, followup, np.array([0.3]))[:, 0]
    return found | {"curve": risk.Figure(curve, low, high)}


@pytest.mark.slow
def test_the_true_model_is_calibrated_and_intervals_cover_the_truth():
    """Two fifths are lost, and a sixth die first. The truth is from patients who are never lost."""
    everyone = followed_frame(500_000, 10**6, last_contact=(6, 7))
    predicted, event = everyone["true_5y"].to_numpy(), follow(everyone).event
    truth = {n: f.value for n, f in figures_of(predicted, FollowUp.complete(event)).items()}
    truth |= {"observed_over_expected": 1, "calibration_slope": 1, "calibration_intercept": 0}
    truth |= {"curve": 0.3, "observed": predicted.mean()}

    frames = (followed_frame(2000, seed) for seed in range(1000))
    runs = [figures_of(frame["true_5y"].to_numpy(), follow(frame)) for frame in frames]
    assert np.mean([run["observed_over_expected"].value for run in runs]) == pytest.approx(1, 0.01)
    assert 0.03 < np.mean([run["spiegelhalter_p"].value < 0.05 for run in runs]) < 0.07
    for name in (name for name, figure in runs[0].items() if figure.low is not None):
        covered = np.mean([run[name].low <= truth[name] <= run[name].high for run in runs])
        assert 0.93 <= covered <= 0.97, name


def test_decision_curves_do_not_depend_on_who_was_lost():
    lost, kept = (followed_frame(200_000, last_contact=ends) for ends in ((0, 6.5), (6, 7)))
    thresholds, predicted = np.array([0.05, 0.2, 0.4]), kept["true_5y"].to_numpy()
    event = (kept["krt"] & (kept[FOLLOWUP] <= 5)).to_numpy()
    expected = [
        ((predicted >= t) * np.where(event, 1, -t / (1 - t))).sum() / event.sum()
        for t in thresholds
    ]
    assert risk.net_benefit(predicted, follow(lost), thresholds)[0] == pytest.approx(
        expected, 0.015
    )


@pytest.mark.parametrize("last_day", [730, 730.5, 731])
@pytest.mark.parametrize("later_events", [False, True])
def test_follow_up_that_was_cut_off_at_the_horizon_reached_it(last_day, later_events):
    whole = followed_frame(3000, last_contact=(6, 7))
    days = pl.col(FOLLOWUP) * 365.25
    kept = (days <= last_day) | (pl.col("krt") & later_events)
    cut = whole.with_columns(
        pl.col("krt", "death") & kept, followup_d=pl.when(kept).then(days).otherwise(last_day)
    )
    found, expected = (evaluate(KFRE, read(f, 2)).figures for f in (cut.drop(FOLLOWUP), whole))
    for name in ("observed", "auc", "brier"):
        assert found[name].value == pytest.approx(expected[name].value, abs=0.001)


def test_each_stratum_is_weighed_by_its_own_losses():
    """Those who are lost early are the sicker group, which one Kaplan-Meier curve would miss."""
    sick = followed_frame(30_000).filter(pl.col("true_5y") > 0.3)
    well = followed_frame(30_000, 1, np.log(0.924) / np.log(0.9365), (6, 7)).filter(
        pl.col("age") > 70
    )
    mixed = pl.concat([sick, well.with_columns(region=pl.lit("north-america"))])
    found = evaluate(KFRE, read(mixed))
    assert found.figures["observed_over_expected"].value == pytest.approx(1, abs=0.02)
    assert found.strata.keys() == {"region=other", "region=north-america"}


def test_without_deaths_it_says_what_world_the_figures_are_for():
    frame = followed_frame(3000)
    real, deathless = (evaluate(KFRE, read(each)) for each in (frame, frame.drop("death")))
    assert (real.cautions, "world in which nobody dies" in deathless.cautions[0]) == ([], True)
    assert deathless.figures["observed"].value > 1.05 * real.figures["observed"].value
    fit, _ = recalibrate(KFRE, read(frame.drop("death")))
    assert "world in which nobody dies" in fit.version.provenance


@pytest.mark.parametrize(
    ("column", "blank"),
    [
        ("death", ~pl.col("death")),
        ("krt", ~pl.col("krt")),
        ("krt", pl.col("krt") & (pl.col("age") < 36)),  # under 5% of all rows
        (FOLLOWUP, ~pl.col("krt")),
        (FOLLOWUP, pl.col("death") & (pl.col("age") < 65)),
    ],
)
def test_outcomes_that_are_blank_for_one_kind_of_patient_stop_it(column, blank):
    frame = followed_frame(2000).with_columns(pl.when(~blank).then(pl.col(column)).alias(column))
    with pytest.raises(InvalidRequestError, match="would bias the risk"):
        read(frame)


@pytest.mark.parametrize("years", [2, 5])
def test_a_recalibration_finds_the_true_risk_despite_losses(years):
    fit, _ = recalibrate(KFRE, read(followed_frame(20_000, hazard=0.4), years))
    new = Model("new", "1", fit.version, fit.version.load())
    fresh = followed_frame(5000, 1, hazard=0.4)
    found = read(fresh).score(new.scorer).spread()[f"risk_{years}y"].values
    gaps = found - fresh[f"true_{years}y"].to_numpy()
    assert (abs(np.nanmean(gaps)) < 0.005, np.nanmean(abs(gaps)) < 0.02) == (True, True)
    assert "by_age" not in fit.version.calibration
    assert "needs region other" in score(fit.version, **MAN_WITH_CKD).message


def test_kfre_recalibrated_on_salford_is_near_the_observed_risk_for_the_old_too():
    records = read(salford(), region="other")
    fit, _ = recalibrate(KFRE, records, holdout=0)
    found = evaluate(Model("new", "1", fit.version, fit.version.load()), records)
    (old,) = (group.figures for group in found.subgroups if group.name == "Age 80 and over")
    assert found.figures["mean_risk"].value == pytest.approx(0.553, abs=0.01)
    assert old["mean_risk"].value == pytest.approx(old["observed"].value, abs=0.04)


def ratio(frame, years=2):
    return evaluate(KFRE, read(frame, years)).figures["observed_over_expected"].value


def test_of_a_patients_visits_the_earliest_is_taken():
    first = followed_frame(6000).with_row_index("patient_id")
    later = (first.with_columns(pl.col(FOLLOWUP) - half / 2) for half in range(1, 12))
    visits = (
        pl.concat([first, *later])
        .filter(pl.col(FOLLOWUP) > 0)
        .sample(fraction=1, shuffle=True, seed=0)
    )
    assert ratio(visits) == pytest.approx(ratio(first))
    one, many = (recalibrate(KFRE, read(f, 2), holdout=0)[0].settings for f in (first, visits))
    assert many == pytest.approx(one)


@pytest.mark.parametrize(
    ("time", "years", "message"),
    [
        (pl.col(FOLLOWUP).floor(), 5, "whole years"),
        (pl.col(FOLLOWUP).round(), 2, "whole years"),
        (pl.col(FOLLOWUP).clip(0, 2), 2, "exactly 2 years"),
        (pl.col(FOLLOWUP) * ~(pl.col("krt") & (pl.col("age") < 40)), 2, "followup of 0"),
    ],
)
def test_times_that_cannot_place_the_events_stop_it(time, years, message):
    with pytest.raises(InvalidRequestError, match=message):
        read(followed_frame(3000).with_columns(time), years)


def test_a_file_that_says_only_whether_the_event_came_by_the_horizon():
    whole = followed_frame(3000, last_contact=(6, 7))
    flags = whole.with_columns(
        pl.col("krt", "death") & (pl.col(FOLLOWUP) <= 2), pl.lit(2).alias(FOLLOWUP)
    )
    assert ratio(flags) == pytest.approx(ratio(whole))


@pytest.mark.parametrize(
    "header", ["died", "Dead", "Deceased (y/n)", "death_flag", "date_of_death"]
)
def test_deaths_under_another_header_are_not_taken_for_losses(header):
    with pytest.raises(InvalidRequestError, match="give --column death="):
        read(followed_frame(300).rename({"death": header}))


def test_a_death_column_that_was_never_filled_in_is_as_none():
    assert "nobody dies" in read(followed_frame(300).with_columns(death=False)).outcome.caution


@pytest.mark.parametrize("well", [pl.col("egfr [mL/min/1.73m2]") >= 30, pl.col("acr [mg/g]") < 300])
def test_a_clinic_that_discharges_the_well_does_not_overstate_the_risk(well):
    kept, cut = (followed_frame(20_000, last_contact=ends) for ends in ((6, 7), (0, 5.5)))
    leaves = kept.select(well).to_series()
    frame = pl.concat([kept.filter(~leaves), cut.filter(leaves)])
    assert follow(frame).risk / frame["true_5y"].mean() > 1.04
    assert ratio(frame, 5) == pytest.approx(1, abs=0.02)


def test_a_tiny_stratum_does_not_stop_a_large_cohort_but_a_large_one_does():
    def with_uk(size):
        uk = followed_frame(size, 1, last_contact=(0, 1)).with_columns(region=pl.lit("uk"))
        return pl.concat([followed_frame(5000), uk])

    assert ratio(with_uk(3)) == pytest.approx(ratio(followed_frame(5000)), abs=0.005)
    with pytest.raises(InvalidRequestError, match="0 patients followed for 2 years in one stratum"):
        ratio(with_uk(2000))
