"""The panel's methods as usually written, for one patient at a time, and invented panels."""

from itertools import combinations
from math import comb

import numpy as np
import polars as pl
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.linear_model import LinearRegression

from nephron_panel_egfr.mixture import ERRORS, PRIOR


class PerPatient:
    """The mixture from its definition: a normal density and a regression for each hypothesis."""

    def __init__(self, markers, gfr):
        joint, size = np.cov(gfr, markers.T), markers.shape[1]
        self.centre, self.usual, self.hypotheses = markers.mean(axis=0), gfr.mean(), []
        sd = markers.std(axis=0, ddof=1) * np.sign(joint[0, 1:])
        for count, prior in enumerate(PRIOR):
            for chosen in combinations(range(size), count):
                for share, scale, correlation in ERRORS:
                    error = scale * sd * np.isin(range(size), chosen)
                    covariance = joint[1:, 1:] + correlation * np.outer(error, error)
                    covariance += (1 - correlation) * np.diag(error**2)
                    density = multivariate_normal(self.centre, covariance)
                    weights = np.linalg.solve(covariance, joint[0, 1:])
                    self.hypotheses.append((prior * share / comb(size, count), density, weights))

    def estimate(self, patient):
        chances = softmax(
            [np.log(p) + density.logpdf(patient) for p, density, _ in self.hypotheses]
        )
        return self.usual + chances @ [w @ (patient - self.centre) for *_, w in self.hypotheses]


class ScreenedInSklearn:
    """The least that a loop could do: one pre-fitted regression, on markers that it is given."""

    def __init__(self, markers, gfr):
        size = markers.shape[1]
        self.models = {
            kept: LinearRegression().fit(markers[:, kept], gfr)
            for kept in combinations(range(size), size - 2)
        }

    def estimate(self, patient, kept):
        return self.models[kept].predict(patient[None, kept])[0]


def invent_panel(markers, patients, seed=0):
    """A frame, and the setting that lists its markers."""
    draws = np.random.default_rng(seed)
    gfr = draws.lognormal(4.1, 0.4, patients).clip(5, 250)
    shared = gfr * draws.lognormal(0, 0.12, patients)
    headers = [f"m{number} [ng/mL]" for number in range(markers)]
    columns = {
        header: 10 ** (n % 4) * shared**-0.7 * draws.lognormal(0, 0.15 + 0.02 * n, patients)
        for n, header in enumerate(headers)
    }
    frame = pl.DataFrame(columns | {"mgfr [mL/min/1.73m2]": gfr, "simulated": "yes"})
    return frame, ", ".join(headers)
