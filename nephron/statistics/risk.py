"""Discrimination, calibration and net benefit of predicted risks, with censoring weights.

A patient who had a competing event, such as death, counts among those without the event.
"""

from dataclasses import replace
from statistics import NormalDist

import numpy as np
import scipy

from nephron.arrays import expit, logit
from nephron.contract.columns import Floats, Indices, Mask
from nephron.contract.followup import FollowUp
from nephron.statistics import Figure, Figures, Z, wald
from nephron.statistics.influence import Statistic, mean, weighted_mean
from nephron.statistics.logistic import covariance, fit_logistic

__all__ = ["auc", "brier", "calibration_line", "ipa", "observed_over_expected", "summary"]

NON_INFERIORITY_MARGIN = 0.05  # of AUC
_KNOTS = (0.1, 0.5, 0.9)  # Harrell's quantiles, for a restricted cubic spline
_MORE_KNOTS, _EVENTS_FOR_MORE = (0.05, 0.35, 0.65, 0.95), 100


def observed(followup: FollowUp) -> Figure:
    """The Aalen-Johansen estimate of the risk by the horizon."""
    return weighted_mean(followup.event, followup).as_share()


def observed_over_expected(risk: Floats, followup: FollowUp) -> Figure:
    """The observed risk over the mean predicted `risk`. Under 1, the risk is overstated."""
    return (weighted_mean(followup.event, followup) / mean(risk)).as_ratio()


def _shares(risk: Floats, followup: FollowUp) -> tuple[Floats, Indices, Floats, Floats]:
    """The distinct risks, each patient's place in them, and the events' and others' shares."""
    levels, places = np.unique(risk, return_inverse=True)
    events, others = (
        np.bincount(places, followup.weights * side) for side in (followup.event, ~followup.event)
    )
    return levels, places, events / events.sum(), others / others.sum()


def _auc(risk: Floats, followup: FollowUp) -> Statistic:
    """The weighted AUC. If nobody is lost, its standard error is DeLong's."""
    _, places, events, others = _shares(risk, followup)
    others_below, events_above = others.cumsum() - others / 2, 1 - events.cumsum() + events / 2
    value, size, event = float(events @ others_below), len(risk), followup.event

    def spread(placements: Floats, side: Mask) -> Floats:
        count, share = (side & ~followup.lost).sum(), (followup.weights @ side) / size
        small_sample = np.sqrt(count / max(count - 1, 1) * (size - 1) / size)
        return np.asarray((placements[places] - value) * (small_sample / share))

    terms = np.where(event, spread(others_below, event), spread(events_above, ~event))
    return Statistic(value, followup.influence(followup.weights * terms))


def auc(risk: Floats, followup: FollowUp) -> Figure:
    """The area under the ROC curve of predicted `risk`, against the event by the horizon."""
    found = _auc(risk, followup).figure()
    return replace(found, low=max(found.low or 0, 0), high=min(found.high or 0, 1))


def auc_difference(
    risk: Floats, other: Floats, followup: FollowUp, margin: float = NON_INFERIORITY_MARGIN
) -> tuple[Figure, dict[str, float]]:
    """The AUC of `risk` minus that of `other`, and the one-sided p for each of: it is no more
    than `margin` lower (non-inferiority), and it is higher (superiority)."""
    gap = (_auc(risk, followup) - _auc(other, followup)).figure()

    def p_above(bound: float) -> float:
        excess = gap.value - bound
        return NormalDist().cdf(-excess / gap.error) if gap.error else float(excess <= 0)

    return gap, {"non_inferiority": p_above(-margin), "superiority": p_above(0)}


def _brier(risk: Floats | float, followup: FollowUp) -> Statistic:
    return weighted_mean((risk - followup.event) ** 2, followup)


def brier(risk: Floats, followup: FollowUp) -> Figure:
    """The Brier score: the mean squared gap between predicted `risk` and the event."""
    return _brier(risk, followup).figure()


def brier_difference(risk: Floats, other: Floats, followup: FollowUp) -> Figure:
    return (_brier(risk, followup) - _brier(other, followup)).figure()


def ipa(risk: Floats, followup: FollowUp) -> Figure:
    """The index of prediction accuracy: 1 - Brier score / that of giving all the observed risk."""
    null = _brier(followup.risk, followup)
    return ((null - _brier(risk, followup)) / null).figure()


def calibration(risk: Floats, followup: FollowUp) -> Figures:
    return {
        "brier": brier(risk, followup),
        "ipa": ipa(risk, followup),
        "observed": observed(followup),
        "mean_risk": Figure(float(risk.mean())),
        "observed_over_expected": observed_over_expected(risk, followup),
        "calibration_intercept": calibration_intercept(risk, followup),
        "calibration_slope": calibration_line(risk, followup)[1],
        "spiegelhalter_p": Figure(spiegelhalter(risk, followup)),
    }


def summary(risk: Floats, followup: FollowUp) -> Figures:
    """The main figures of predicted risks, to fit on one line of a table."""
    return {
        "events": Figure(int(followup.event.sum())),
        "auc": auc(risk, followup),
        "brier": Figure(brier(risk, followup).value),
        "ipa": Figure(ipa(risk, followup).value),
        "observed": Figure(followup.risk),
        "mean_risk": Figure(float(risk.mean())),
        "observed_over_expected": observed_over_expected(risk, followup),
        "calibration_slope": Figure(calibration_line(risk, followup)[1].value),
    }


def calibration_intercept(risk: Floats, followup: FollowUp) -> Figure:
    """What must be added to every logit to expect as many events as there were."""
    logits, events = logit(risk), followup.weights @ followup.event
    shift = scipy.optimize.brentq(
        lambda a: followup.weights @ expit(logits + a) - events, -60, 60, xtol=1e-8
    )
    return wald(shift, np.sqrt(covariance(np.ones((1, len(risk))), logits + shift, followup)[0, 0]))


def calibration_line(risk: Floats, followup: FollowUp) -> tuple[float, Figure]:
    """The intercept and slope of the logistic regression of events on the logit of risk."""
    if not np.ptp(risk):
        return float(logit(np.array(followup.risk))), Figure(0)
    predictors = np.array([np.ones(len(risk)), logit(risk)])
    line = fit_logistic(predictors, followup)
    error = np.sqrt(covariance(predictors, line @ predictors, followup)[1, 1])
    return float(line[0]), wald(line[1], error)


def calibration_curve(risk: Floats, followup: FollowUp, at: Floats) -> Floats:
    """Rows for the observed risk at the predicted risks `at`, and the ends of its 95% band.

    It is a restricted cubic spline in the logit. Events weigh as much as all patients in placing
    the knots, or those for a rare event would lie where there is none.
    """
    shares = _MORE_KNOTS if (count := followup.event.sum()) >= _EVENTS_FOR_MORE else _KNOTS
    logits, weights = logit(risk), 1 + followup.event * len(risk) / count
    knots = np.unique(np.quantile(logits, shares, weights=weights, method="inverted_cdf"))
    predictors, wanted = _spline(logits, knots), _spline(logit(at), knots)
    coefficients = fit_logistic(predictors, followup)
    spread = covariance(predictors, coefficients @ predictors, followup)
    error = np.sqrt(np.einsum("ik,ij,jk->k", wanted, spread, wanted).clip(0))
    return expit((coefficients @ wanted + Z * np.outer([0, -1, 1], error)).clip(-30, 30))


def _spline(x: Floats, knots: Floats) -> Floats:
    def cubic(knot: float) -> Floats:
        return np.asarray(
            ((x - knot).clip(0) ** 3 - (x - knots[-1]).clip(0) ** 3) / (knots[-1] - knot)
        )

    return np.array([np.ones(len(x)), x, *(cubic(knot) - cubic(knots[-2]) for knot in knots[:-2])])


def spiegelhalter(risk: Floats, followup: FollowUp) -> float:
    """The two-sided p for perfect calibration."""
    terms = (followup.event - risk) * (1 - 2 * risk)
    excess = weighted_mean(terms, followup)
    from_losses = excess.influence.var() + excess.value**2 - (followup.weights * terms**2).mean()
    variance = ((1 - 2 * risk) ** 2 * risk * (1 - risk)).mean() + max(from_losses, 0)
    return 2 * NormalDist().cdf(-abs(excess.value) / np.sqrt(max(variance, 1e-300) / len(risk)))


def roc(risk: Floats, followup: FollowUp) -> tuple[Floats, Floats, Floats]:
    """Each distinct risk as a cut-off, ascending, with its sensitivity and specificity."""
    cut_offs, _, events, others = _shares(risk, followup)
    return cut_offs, 1 - events.cumsum() + events, others.cumsum() - others


def youden(risk: Floats, followup: FollowUp) -> tuple[float, float, float]:
    """The cut-off with the largest sum of sensitivity and specificity, and those two."""
    cut_offs, sensitivity, specificity = roc(risk, followup)
    best = np.argmax(sensitivity + specificity)
    return float(cut_offs[best]), float(sensitivity[best]), float(specificity[best])


def at_threshold(risk: Floats, followup: FollowUp, threshold: float) -> Figures:
    """What follows from acting on every patient whose risk is the threshold or more."""
    flagged, event = risk >= threshold, followup.event
    figures = {"flagged": mean(flagged.astype(float)).as_share()}
    for name, right, among in (
        ("sensitivity", flagged, event),
        ("specificity", ~flagged, ~event),
        ("ppv", event, flagged),
        ("npv", ~event, ~flagged),
    ):
        if (everyone := weighted_mean(among, followup)).value:
            figures[name] = (weighted_mean(right & among, followup) / everyone).as_share()
    benefit = flagged * np.where(event, 1, -threshold / (1 - threshold))
    return figures | {"net_benefit": weighted_mean(benefit, followup).figure()}


def net_benefit(
    risk: Floats, followup: FollowUp, thresholds: Floats, prevalence: float | None = None
) -> tuple[Floats, Floats]:
    """Standardised net benefit of acting at risks from each threshold up, with 1 for perfect.

    Opt-in is against treating nobody, and opt-out against treating everybody. At another
    prevalence the model is taken as it is, with the same sensitivity and specificity.
    """
    share = followup.risk if prevalence is None else prevalence
    cut_offs, sensitivity, specificity = roc(risk, followup)
    places = np.searchsorted(cut_offs, thresholds)
    found, spared = np.append(sensitivity, 0)[places], np.append(specificity, 1)[places]
    exchange = thresholds / (1 - thresholds) * (1 - share) / share
    return found - exchange * (1 - spared), spared - (1 - found) / exchange


def referral(
    sensitivity: float, specificity: float, prevalence: float, effect: float = 1.5
) -> tuple[float, float, float]:
    """Of 10,000 patients: how many are referred to a programme that divides their risk by
    `effect`, how many events that prevents, and the number needed to treat."""
    found = 10_000 * prevalence * sensitivity
    referred = found + 10_000 * (1 - prevalence) * (1 - specificity)
    prevented = found * (1 - 1 / effect)
    return referred, prevented, referred / prevented
