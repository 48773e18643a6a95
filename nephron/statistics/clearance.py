"""Agreement with a measured urea clearance. Many are 0, so errors are in mL/min, never relative."""

import numpy as np
from scipy import stats

from nephron.columns import Floats
from nephron.statistics import Figure, Figures
from nephron.statistics.gfr import percentage
from nephron.statistics.risk import mean, wald


def accuracy(estimated: Floats, measured: Floats) -> Figures:
    error = estimated - measured
    figures = {
        "mean_error": mean(error),
        "median_error": Figure(float(np.median(error))),
        "error_iqr": Figure(float(stats.iqr(error))),
        "mae": mean(abs(error)),
        "rmse": Figure(float(np.sqrt(np.mean(error**2)))),
        "within_half": percentage(abs(error) <= 0.5),
        "within_two": percentage(abs(error) <= 2),
    }
    if np.ptp(estimated):
        line = stats.linregress(estimated, measured)
        figures["line_intercept"] = wald(line.intercept, line.intercept_stderr)
        figures["line_slope"] = wald(line.slope, line.stderr)
    return figures
