"""Each statistic against an implementation by others, or a case worked by hand."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from dcurves import dca
from MLstatkit import Delong_test
from scipy import stats
from sklearn.metrics import brier_score_loss, roc_auc_score
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import proportion_confint
from statsmodels.tools import eval_measures

from nephron import FollowUp
from nephron.statistics import gfr, risk

DRAWS = np.random.default_rng(0)
TRUTH = DRAWS.beta(1, 4, 800)
EVENT = DRAWS.random(800) < TRUTH
KNOWN = FollowUp.complete(EVENT)
RISK = (TRUTH**1.3).round(2).clip(0.01, 0.99)  # with many ties
OTHER = (RISK * DRAWS.lognormal(0, 0.6, 800)).clip(0.01, 0.99)
MEASURED = DRAWS.uniform(10, 120, 600)
FIRST, SECOND = (MEASURED * DRAWS.lognormal(shift, 0.25, 600) for shift in (0, 0.06))


def ends(figure):
    return [figure.low, figure.high]


def test_gfr_measures_by_hand():
    estimated, measured = np.array([13, 55, 59.5, 120, 20.0]), np.array([10, 50, 61, 80, 29.0])
    assert gfr.measures(estimated, measured) == pytest.approx(
        {
            "bias": 3,  # of -9, -1.5, 3, 5, 40
            "iqr": 6.5,
            "p10": 40,
            "p30": 60,  # exactly 30% is inside
            "rmse_log": eval_measures.rmse(np.log(estimated), np.log(measured)),
            "same_category": 80,
        }
    )


def test_gfr_measures_against_statsmodels():
    found = gfr.measures(FIRST, MEASURED)
    assert found["bias"] == pytest.approx(eval_measures.medianbias(FIRST, MEASURED))
    quartiles = sm.stats.DescrStatsW(FIRST - MEASURED).quantile([0.25, 0.75], return_pandas=False)
    assert found["iqr"] == pytest.approx(quartiles[1] - quartiles[0], rel=0.01)


def test_bootstrap_intervals_match_the_analytic_ones():
    first, second = (abs(e / MEASURED - 1) <= 0.3 for e in (FIRST, SECOND))
    analytic = 100 * np.array(proportion_confint(first.sum(), 600))
    assert ends(gfr.accuracy(MEASURED, FIRST)["p30"]) == pytest.approx(analytic, abs=0.35)
    paired = 100 * np.array(sm.stats.DescrStatsW(first * 1.0 - second).zconfint_mean())
    assert ends(gfr.accuracy(MEASURED, FIRST, SECOND)["p30"]) == pytest.approx(paired, abs=0.45)
    wilson = 100 * np.array(proportion_confint(first.sum(), 600, method="wilson"))
    assert ends(gfr.percentage(first)) == pytest.approx(wilson)


def test_a_large_cohort_gets_the_same_intervals_from_smaller_resamples(monkeypatch):
    monkeypatch.setattr(gfr, "MOST_DRAWN", 60)
    hits = gfr.within(FIRST, MEASURED, 0.3).sum()
    analytic = 100 * np.array(proportion_confint(hits, 600))
    assert ends(gfr.accuracy(MEASURED, FIRST)["p30"]) == pytest.approx(analytic, abs=0.2)


def test_a_perfect_p30_is_not_certain():
    measured = np.linspace(20, 120, 77)
    figures = gfr.accuracy(measured, measured * 1.2)
    low, _ = proportion_confint(77, 77, method="wilson")
    assert (figures["p30"].low, figures["p30"].high) == pytest.approx((100 * low, 100))
    assert figures["p10"].high == pytest.approx(100 * (1 - low))


def test_paired_tests():
    first, second = (gfr.within(e, MEASURED, 0.3) for e in (FIRST, SECOND))
    assert gfr.mcnemar(first, second) == pytest.approx(mcnemar(pd.crosstab(first, second)).pvalue)
    # Of the 64 ways to sign six ranks, 2 give a negative sum of at most 1; and both tails count.
    assert gfr.wilcoxon(np.array([-1.0, 2, 3, 4, 5, 6]), np.zeros(6)) == pytest.approx(4 / 64)
    assert (gfr.mcnemar(first, first), gfr.wilcoxon(FIRST, FIRST)) == (1, 1)


def test_delong():
    z, two_sided, interval, *_ = Delong_test(EVENT.astype(int), RISK, OTHER)
    assert risk.auc(RISK, KNOWN).value == pytest.approx(roc_auc_score(EVENT, RISK))
    assert ends(risk.auc(RISK, KNOWN)) == pytest.approx(interval)
    gap, tests = risk.auc_difference(RISK, OTHER, KNOWN, 0.02)
    non_inferiority, superiority = tests.values()
    assert gap.value == pytest.approx(roc_auc_score(EVENT, RISK) - roc_auc_score(EVENT, OTHER))
    assert (gap.value > 0, superiority) == (True, pytest.approx(two_sided / 2))
    assert non_inferiority == pytest.approx(stats.norm.sf(-z * (gap.value + 0.02) / gap.value))
    assert list(risk.auc_difference(RISK, RISK, KNOWN, 0.02)[1].values()) == [0, 1]


def test_calibration_against_statsmodels():
    logits, outcome, family = np.log(RISK / (1 - RISK)), EVENT * 1.0, sm.families.Binomial()
    line = sm.GLM(outcome, sm.add_constant(logits), family).fit(cov_type="HC0")
    intercept, slope = risk.calibration_line(RISK, KNOWN)
    assert [intercept, slope.value] == pytest.approx(line.params, rel=1e-5)
    assert ends(slope) == pytest.approx(line.conf_int()[1], rel=1e-4)
    shift = sm.GLM(outcome, np.ones(800), family, offset=logits).fit(cov_type="HC0")
    found = risk.calibration_intercept(RISK, KNOWN)
    assert [found.value, *ends(found)] == pytest.approx(
        [*shift.params, *shift.conf_int()[0]], rel=1e-4
    )
    assert risk.brier(RISK, KNOWN).value == pytest.approx(brier_score_loss(EVENT, RISK))


def test_spiegelhalter_is_the_brier_score_standardised():
    """Under perfect calibration the Brier score has a known mean and spread, here by simulation."""
    replays = (np.random.default_rng(1).random((20_000, 800)) < RISK) - RISK
    scores = (replays**2).mean(axis=1)
    z = (brier_score_loss(EVENT, RISK) - scores.mean()) / scores.std()
    assert stats.norm.isf(risk.spiegelhalter(RISK, KNOWN) / 2) == pytest.approx(abs(z), rel=0.02)


def test_youden_by_brute_force():
    cut_off = max(set(RISK), key=lambda c: (RISK[EVENT] >= c).mean() + (RISK[~EVENT] < c).mean())
    expected = (cut_off, (RISK[EVENT] >= cut_off).mean(), (RISK[~EVENT] < cut_off).mean())
    assert risk.youden(RISK, KNOWN) == pytest.approx(expected)


@pytest.mark.parametrize("prevalence", [None, 0.05, 0.6])
def test_decision_curves_against_dcurves(prevalence):
    thresholds = np.array([0.02, 0.1, 0.25, 0.5, 0.8])
    data = pd.DataFrame({"event": EVENT.astype(int), "risk": RISK})
    theirs = dca(data, "event", ["risk"], list(thresholds), prevalence=prevalence).query(
        "model == 'risk'"
    )
    share = prevalence or EVENT.mean()
    opt_in, opt_out = risk.net_benefit(RISK, KNOWN, thresholds, prevalence)
    assert opt_in == pytest.approx(theirs["net_benefit"].to_numpy() / share)
    assert opt_out == pytest.approx(theirs["net_intervention_avoided"].to_numpy() / (1 - share))
