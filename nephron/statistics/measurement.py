"""Agreement with a measurement that may be 0, so that errors are in its unit, never relative."""

import numpy as np
import scipy

from nephron.contract.columns import Floats
from nephron.statistics import Figure, Figures, wald
from nephron.statistics.influence import mean


def accuracy(estimated: Floats, measured: Floats) -> Figures:
    error = estimated - measured
    figures = {
        "mean_error": mean(error).figure(),
        "median_error": Figure(float(np.median(error))),
        "error_iqr": Figure(float(scipy.stats.iqr(error))),
        "mae": mean(abs(error)).figure(),
        "rmse": Figure(float(np.sqrt(np.mean(error**2)))),
    }
    if np.ptp(estimated) and np.ptp(measured):
        line = scipy.stats.linregress(estimated, measured)
        figures["line_intercept"] = wald(line.intercept, line.intercept_stderr)
        figures["line_slope"] = wald(line.slope, line.stderr)
    figures["r2"] = Figure(float(1 - np.mean(error**2) / (measured.var() or np.nan)))
    return figures
