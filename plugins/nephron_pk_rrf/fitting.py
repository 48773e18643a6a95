"""Penalised regressions on a smooth's basis, by scikit-learn. Imported only to fit."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from scipy import spatial, special, stats
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from nephron.arrays import Floats
from nephron_pk_rrf.parameters import ErrorInterval
from nephron_pk_rrf.smooth import Smooth, Terms, on_scale

_SPLINE_KNOTS = np.linspace(-4, 4, 17)[:, None]
_LEAST_VARIANCE = 1e-4  # for an input that a site never varies, such as the duration
_LINEAR_SD = 5.0  # a prior wide enough to matter only if the classes separate
_AMPLITUDES = {"thin-plate": (0.001, 0.01, 0.1, 1), "matern": (1, 4, 16, 64)}
_PATIENTS_IN_A_BAND, _MOST_BANDS = 100, 20


def lay_out(values: Mapping[str, Floats], knots: int) -> Smooth:
    """A spline for one input; for more, a Gaussian process with this many knots."""
    scaled = on_scale(values, names := list(values))
    covariance = np.cov(scaled, rowvar=False) + _LEAST_VARIANCE * np.eye(len(names))
    if len(names) > 1:
        # Evenly spread like the patients, and a little wider.
        spread = stats.qmc.Halton(len(names), scramble=False).random(knots + 1)[1:]
        points = (1.3 * stats.norm.ppf(spread)).round(3)
    else:
        points = _SPLINE_KNOTS
    return Smooth(
        kernel="matern" if len(names) > 1 else "thin-plate",
        inputs=names,
        centre=scaled.mean(axis=0).tolist(),
        whitening=np.linalg.inv(np.linalg.cholesky(covariance)).tolist(),
        knots=points.tolist(),
        reach=spatial.distance.pdist(points).max(),  # Kammann and Wand's rule
    )


def regress(
    link: Literal["log", "logit"],
    outcome: Floats,
    columns: Floats,
    weights: Floats,
    smooth: Smooth | None,
    values: Mapping[str, Floats],
) -> tuple[Terms, Floats]:
    """Linear in `columns`, plus a smooth of `values` as rough as the marginal likelihood favours.

    The log link is quasi-Poisson: it takes outcomes of 0, and gives no estimate below 0.
    Also gives each patient's predictor as it would be, to first order, had they been left out.
    """
    free, width = _LINEAR_SD * columns, columns.shape[1]
    best = _Ridge(link, free, outcome, weights)
    radial = np.zeros(len(smooth.knots) if smooth else 0)
    if smooth:
        if link == "log":
            weights = weights / np.average((outcome - best.mean) ** 2 / best.mean, weights=weights)
            best = _Ridge(link, free, outcome, weights)
        # Times the inverse root of the knots' own matrix, a ridge is the smooth's penalty.
        roots, vectors = np.linalg.eigh(smooth.basis(np.array(smooth.knots)))
        root = vectors / np.sqrt(np.abs(roots))
        basis = smooth.basis(smooth.place(values)) @ root
        for amplitude in _AMPLITUDES[smooth.kernel]:
            tried = _Ridge(link, np.column_stack([free, amplitude * basis]), outcome, weights)
            if tried.evidence < best.evidence:
                break
            best, radial = tried, amplitude * root @ tried.coefficients[width:]
    slopes = _LINEAR_SD * best.coefficients[:width]
    terms = Terms(intercept=best.intercept, linear=slopes.tolist(), radial=radial.tolist())
    return terms, best.left_out


class _Ridge:
    """A regression with a standard normal prior on each coefficient."""

    def __init__(self, link: str, design: Floats, outcome: Floats, weights: Floats) -> None:
        solving = {"solver": "newton-cholesky", "tol": 1e-8}
        if link == "logit":
            fit = LogisticRegression(C=1, **solving).fit(design, outcome, weights)
        else:
            fit = PoissonRegressor(alpha=1 / weights.sum(), **solving).fit(design, outcome, weights)
        self.intercept, self.coefficients = np.ravel(fit.intercept_)[0], fit.coef_.ravel()
        predictor = self.intercept + design @ self.coefficients
        if link == "logit":
            self.mean, normaliser = special.expit(predictor), np.logaddexp(0, predictor)
            curvature = weights * self.mean * (1 - self.mean)
        else:
            self.mean = normaliser = np.exp(predictor)
            curvature = weights * self.mean

        # Both of these follow from Laplace's approximation to the posterior.
        centred = design - np.average(design, axis=0, weights=curvature)
        precision = np.eye(design.shape[1]) + (centred.T * curvature) @ centred
        penalty = self.coefficients @ self.coefficients + np.linalg.slogdet(precision)[1]
        self.evidence = weights @ (outcome * predictor - normaliser) - penalty / 2
        spread = (centred @ np.linalg.inv(precision) * centred).sum(axis=1) + 1 / curvature.sum()
        pull = spread * weights * (outcome - self.mean) / (1 - spread * curvature)
        self.left_out: Floats = predictor - pull


def fit_interval(log_estimate: Floats, outcome: Floats, weights: Floats) -> ErrorInterval:
    """Fits the prediction interval, from estimates that have not seen their own outcomes."""
    estimate = np.exp(log_estimate)
    errors = (outcome - estimate) / np.sqrt(estimate)
    count = np.clip(len(outcome) // _PATIENTS_IN_A_BAND, 1, _MOST_BANDS)
    bands = np.array_split(np.argsort(estimate), count)
    tail = 0.05 - 0.5 * count / len(outcome)  # half a patient further out, for the one to come
    ends = (tail, 1 - tail)
    found = [np.quantile(errors[b], ends, weights=weights[b], method="inverted_cdf") for b in bands]
    below, above = np.transpose(found)
    return ErrorInterval(
        estimates=[estimate[band].mean() for band in bands],
        below=np.minimum(below, 0).round(3).tolist(),
        above=np.maximum(above, 0).round(3).tolist(),
    )
