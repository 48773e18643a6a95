"""Adapts a panel to a site with few patients.

The joint distribution is split into GFR and the markers given GFR. Each part moves towards the
site's own only as far as the difference exceeds chance, which guards against negative transfer.
Every method, and every subset of markers, then follows from the adapted distribution.
"""

import math
from itertools import compress

import numpy as np

from nephron.arrays import Floats, Mask, by_pattern
from nephron.validation.support import check_varied, unusable
from nephron_panel_egfr.fitting import supported_by
from nephron_panel_egfr.markers import LEAST
from nephron_panel_egfr.panel import LogMarkers, Panel
from nephron_panel_egfr.parameters import PanelParameters, sufficient_among

LEAST_PATIENTS = 25
_LEAST_PER_MARKER = 20
_PARENT_WORTH = 100  # local patients, in the covariance of the markers' noise
# The least share of the parent's variance of GFR that is kept. Measured patients are often a narrow
# group, such as donors, and a version that expected only those would hide kidney disease.
_NARROWEST = 0.5
_WINSORISED_AT = 2.5  # SDs


def transfer(parent: PanelParameters, sample: LogMarkers, gfr: Floats) -> PanelParameters:
    """Adapts `parent` to log measured `gfr`, dropping markers that the site hardly measures."""
    measured = (~np.isnan(sample.markers)).sum(axis=0) >= _LEAST_PER_MARKER
    if measured.sum() < LEAST:
        message = f"it takes {LEAST} markers that are each measured in {_LEAST_PER_MARKER} patients"
        raise unusable(message)
    columns = compress(zip(parent.names, sample.markers.T, strict=True), measured)
    check_varied({name: values[~np.isnan(values)] for name, values in columns})
    dropped = ", ".join(compress(parent.names, ~measured))
    panel, sample = Panel(parent), LogMarkers(sample.markers[:, measured], sample.terms)
    joint, mean = panel.joint.of(measured), panel.mean[:, [True, *measured]]
    deviations = np.column_stack([gfr, sample.markers]) - sample.terms @ mean
    shift, covariance = _adapt(joint.covariance, deviations[:, 0], deviations[:, 1:])
    mean[0] += shift
    scale = np.sqrt(np.diag(covariance)[1:]) / joint.sd
    adapted = PanelParameters(
        markers=list(compress(parent.markers, measured)),
        method=parent.method,
        mean=mean.tolist(),
        covariance=covariance.tolist(),
        limits=(joint.limits * scale).tolist(),
        neighbours=_moved(joint.neighbours, joint.markers, covariance[1:, 1:]).tolist(),
        interval=parent.interval,
        sufficient=sufficient_among(list(compress(parent.names, measured)), parent.sufficient),
        doubts_pairs=parent.doubts_pairs,
        supported=parent.supported,
        ages=parent.ages,
        population="Adults like those that it was adapted to",
        notes=[f"Left out, as the site's file hardly had them: {dropped}."] if dropped else [],
    )
    # It leans on the site's own range of GFR, so it says nothing of patients outside that.
    estimates = Panel(adapted).estimate(sample).gfr
    adapted.supported = supported_by(estimates[~np.isnan(estimates)])
    return adapted


def _adapt(covariance: Floats, y: Floats, x: Floats) -> tuple[Floats, Floats]:
    """The change of the mean, and the new covariance. `y` is log GFR, as a deviation."""
    count, size = x.shape
    variance = covariance[0, 0]
    slopes = covariance[0, 1:] / variance
    noise = covariance[1:, 1:] - variance * np.outer(slopes, slopes)
    precision = np.linalg.inv(noise)
    # What a patient's residuals say of their GFR: an error that all their markers share.
    certainty = slopes @ precision @ slopes
    shared = precision @ slopes / certainty

    residuals = _tamed(x - np.outer(y, slopes), noise)
    offsets, spread = residuals.mean(axis=0), y - y.mean()
    tilts = spread @ residuals / (spread @ spread)
    if (slopes + tilts) @ shared <= 0:
        message = "these patients' markers do not follow their measured GFR; check the columns"
        raise unusable(message)
    tilts *= _credible((spread @ spread) * (tilts @ precision @ tilts), size)
    scatter = residuals - offsets - np.outer(spread, tilts)

    common = slopes * (offsets @ shared)
    offsets = sum(
        part * _credible(count * (part @ precision @ part), freedom)
        for part, freedom in ((common, 1), (offsets - common, size - 1))
    )
    noise = (_PARENT_WORTH * noise + scatter.T @ scatter) / (_PARENT_WORTH + count - 1)
    # Mostly the error of measured GFR itself, which differs far more by site than the assays do.
    expected = shared @ noise @ shared
    noise += np.outer(slopes, slopes) * max(0, _variance(scatter @ shared, expected) - expected)

    centre = y.mean() * _credible(count * y.mean() ** 2 / variance, 1)
    loadings = np.array([1, *(slopes + tilts)])
    variance = max(_variance(y, variance), _NARROWEST * variance)
    adapted = variance * np.outer(loadings, loadings) + np.pad(noise, (1, 0))
    return centre * loadings + np.pad(offsets - tilts * y.mean(), (1, 0)), adapted


def _credible(chi_square: float, freedom: int) -> float:
    """The share of a difference to accept: James and Stein's, with chance set one SD higher."""
    chance = freedom + math.sqrt(2 * freedom)
    return 1 - chance / max(chi_square, chance)


def _variance(values: Floats, parents: float) -> float:
    ratio = values.var(ddof=1) / parents
    return float(parents * ratio ** _credible(np.log(ratio) ** 2 * (len(values) - 1) / 2, 1))


def _tamed(residuals: Floats, noise: Floats) -> Floats:
    """With misleading values pulled in, and missing ones predicted from the patient's others."""
    middle = np.nanmedian(residuals, axis=0)
    deviations = residuals - middle
    sd = np.maximum(np.sqrt(np.diag(noise)), 1.4826 * np.nanmedian(abs(deviations), axis=0))
    deviations = deviations.clip(-_WINSORISED_AT * sd, _WINSORISED_AT * sd)
    for present, rows in by_pattern(~np.isnan(deviations)):
        deviations[rows] = deviations[rows][:, present] @ _regression(noise, present)
    return np.asarray(middle + deviations)


def _regression(covariance: Floats, given: Mask) -> Floats:
    return np.linalg.solve(covariance[np.ix_(given, given)], covariance[given]).astype(float)


def _moved(rows: Floats, old: Floats, new: Floats) -> Floats:
    """Rows with the covariance `old`, mapped to have `new`."""
    mapping = np.linalg.solve(np.linalg.cholesky(old).T, np.linalg.cholesky(new).T)
    return np.asarray(rows @ mapping).round(4)
