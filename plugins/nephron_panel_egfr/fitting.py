"""Fits a panel to patients who have every marker."""

from collections.abc import Sequence

import numpy as np

from nephron import Quantity
from nephron.arrays import Floats
from nephron.validation.support import check_varied, dense_range, unusable
from nephron_panel_egfr.panel import LogMarkers, Panel
from nephron_panel_egfr.parameters import Marker, PanelParameters, sufficient_among

_LEAST_OWN_SHARE = 1e-3  # of a variable's variance, that the others leave unexplained


def fit_panel(
    markers: Sequence[Quantity], sample: LogMarkers, gfr: Floats, method: str = "mixture"
) -> PanelParameters:
    """Fits a panel's mean and covariance. `gfr` is the log of measured GFR."""
    logs = np.column_stack([gfr, sample.markers])
    mean = np.linalg.lstsq(sample.terms, logs)[0]
    deviations = logs - sample.terms @ mean
    covariance, x = np.cov(deviations.T, ddof=len(mean)), deviations[:, 1:]
    _check_distinct(["mgfr", *(marker.name for marker in markers)], logs, covariance)
    fitted = PanelParameters(
        markers=[Marker(name=marker.name, unit=marker.unit) for marker in markers],
        method=method,
        mean=mean.tolist(),
        covariance=covariance.tolist(),
        limits=np.quantile(x, [0.01, 0.99], axis=0).round(2).tolist(),  # to be nobody's own values
        neighbours=sorted(x.round(4).tolist()) if method.endswith("knn") else [],
        sufficient=sufficient_among([marker.name for marker in markers]),
        doubts_pairs=True,
        supported=(0, 0),
    )
    estimates = Panel(fitted).estimate(sample)
    # New patients miss by more than those who were fitted on.
    count, spent = len(gfr), len(markers) + len(mean)
    errors = (gfr - estimates.gfr) / estimates.sd * np.sqrt((count + spent) / (count - spent))
    low, high = np.quantile(errors, [0.05, 0.95], method="weibull").round(3).tolist()
    fitted.interval, fitted.supported = (low, high), supported_by(estimates.gfr)
    return fitted


def supported_by(estimates: Floats) -> tuple[float, float]:
    low, high = dense_range(np.exp(estimates))
    return low, high


def _check_distinct(names: list[str], logs: Floats, covariance: Floats) -> None:
    """Raises if a column follows from the others, as a copied marker would outvote them."""
    check_varied(dict(zip(names, logs.T, strict=True)))
    variances = logs.var(axis=0)
    own = 1 / np.diag(np.linalg.inv(covariance + 1e-9 * np.diag(variances))) / variances
    if copies := np.array(names)[own < _LEAST_OWN_SHARE].tolist():
        message = f"{' and '.join(copies)} follow from other columns; leave out any computed marker"
        raise unusable(message, copies[-1])
