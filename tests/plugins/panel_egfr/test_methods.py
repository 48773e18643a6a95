"""Each method against scikit-learn or scipy, one patient at a time."""

from itertools import combinations
from math import comb

import numpy as np
import pytest
from scipy import stats
from sklearn.covariance import EmpiricalCovariance
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

from benchmarks.panel_peer import PerPatient
from nephron_panel_egfr.panel import LogMarkers
from nephron_panel_egfr.research import experiments


@pytest.fixture(scope="module")
def patients(fresh):
    draws = np.random.default_rng(0)
    return fresh.markers[:30] + draws.normal(0, 1, (30, 8)) * (draws.random((30, 8)) < 0.2)


def estimate(panels, method, markers):
    return panels[method].estimate(LogMarkers.of(markers))


def regression(development, kept):
    return LinearRegression().fit(development.markers[:, kept], development.gfr)


@pytest.mark.slow
def test_the_mixture_equals_a_sum_over_every_hypothesis(panels, development, patients):
    peer = PerPatient(development.markers, development.gfr)
    expected = [peer.estimate(patient) for patient in patients[:8]]
    np.testing.assert_allclose(estimate(panels, "mixture", patients[:8]).gfr, expected, rtol=1e-9)


@pytest.mark.parametrize("method", ["mixture", "least-squares", "consistent+knn"])
def test_a_missing_marker_is_as_if_never_measured(panels, development, patients, method):
    kept, gapped = [0, 1, 3, 4, 6], patients.copy()
    gapped[:, [2, 5, 7]] = np.nan
    narrow = experiments.fit(development, method, kept)
    expected = narrow.estimate(LogMarkers.of(patients[:, kept]))
    found = estimate(panels, method, gapped)
    np.testing.assert_allclose([found.gfr, found.sd], [expected.gfr, expected.sd], rtol=1e-9)
    assert (found.discounted[:, kept] == expected.discounted).all()


@pytest.mark.parametrize("method", ["least-squares", "univariate+screened", "consistent+screened"])
def test_screened_regression_is_least_squares_on_the_rest(panels, development, patients, method):
    found = estimate(panels, method, patients)
    for patient, gfr, dropped in zip(patients, found.gfr, found.discounted, strict=True):
        assert gfr == pytest.approx(regression(development, ~dropped).predict([patient[~dropped]]))


def test_the_univariate_detector_cuts_at_the_outer_percentiles(panels, development):
    low, middle, high = np.percentile(development.markers, [1, 50, 99], axis=0)
    for values, flagged in ((low - 0.01, 1), (low + 0.01, 0), (high - 0.01, 0), (high + 0.01, 1)):
        found = estimate(panels, "univariate+screened", np.where(np.eye(8), values, middle))
        assert (found.discounted == flagged * np.eye(8)).all()


def test_the_multivariate_detector_winsorises(panels, development, patients):
    cloud, size = EmpiricalCovariance().fit(development.markers), len(development.gfr)
    excess = cloud.mahalanobis(patients) * (size - 1) / size / stats.chi2.ppf(0.95, 8)
    pulled = cloud.location_ + (patients - cloud.location_) / np.sqrt(excess.clip(1))[:, None]
    found = estimate(panels, "multivariate+screened", patients)
    np.testing.assert_allclose(found.gfr, regression(development, slice(None)).predict(pulled))
    assert (found.discounted.all(axis=1) == (excess > 1)).all()
    assert 0 < (excess > 1).sum() < len(patients)


def test_the_consistent_detector_keeps_the_six_that_agree_best(panels, development, patients):
    lines = [stats.linregress(development.gfr, marker) for marker in development.markers.T]
    weights = np.array([1 / (line.stderr / line.slope) ** 2 for line in lines])
    found = estimate(panels, "consistent+screened", patients)
    sixes = list(map(list, combinations(range(8), 6)))
    assert len(sixes) == comb(8, 6) == 28
    for patient, dropped in zip(patients, found.discounted, strict=True):
        own = (patient - [line.intercept for line in lines]) / [line.slope for line in lines]
        spread = [
            weights[s] @ (own[s] - np.average(own[s], weights=weights[s])) ** 2 for s in sixes
        ]
        assert np.flatnonzero(~dropped).tolist() == sixes[np.argmin(spread)]


def test_the_trimmed_mean_weights_one_marker_regressions(panels, development, patients):
    lines = [stats.linregress(marker, development.gfr) for marker in development.markers.T]
    own = patients * [line.slope for line in lines] + [line.intercept for line in lines]
    found = estimate(panels, "consistent+trimmed", patients)
    weights = ~found.discounted / np.array([1 - line.rvalue**2 for line in lines])
    np.testing.assert_allclose(found.gfr, np.average(own, axis=1, weights=weights))


def test_knn_averages_the_full_model_over_the_neighbours(panels, development, patients):
    found, sd = estimate(panels, "consistent+knn", patients), development.markers.std(axis=0)
    full = regression(development, slice(None))
    for patient, gfr, dropped in zip(patients.copy(), found.gfr, found.discounted, strict=True):
        nearest = KNeighborsRegressor(10).fit(
            (development.markers / sd)[:, ~dropped], development.markers[:, dropped]
        )
        patient[dropped] = nearest.predict([(patient / sd)[~dropped]])[0]
        assert gfr == pytest.approx(full.predict([patient])[0], abs=1e-4)
