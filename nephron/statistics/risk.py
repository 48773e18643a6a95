"""Discrimination, calibration and net benefit of predicted risks, against events."""

from typing import Any

import numpy as np
from scipy import optimize, special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve

from nephron.calibration import logit
from nephron.columns import Floats, Mask
from nephron.statistics import CONFIDENCE, Figure, Figures

NON_INFERIORITY_MARGIN = 0.05  # of AUC
_Z = float(stats.norm.ppf((1 + CONFIDENCE) / 2))


def wald(value: float, error: float) -> Figure:
    return Figure(float(value), float(value - _Z * error), float(value + _Z * error))


def _placements(risk: Floats, event: Mask) -> tuple[Floats, Floats]:
    """DeLong's components: the share of non-events below each event, and the reverse."""
    ranks = stats.rankdata(risk)
    of_events = (ranks[event] - stats.rankdata(risk[event])) / (~event).sum()
    of_others = 1 - (ranks[~event] - stats.rankdata(risk[~event])) / event.sum()
    return of_events, of_others


def _delong(of_events: Floats, of_others: Floats) -> tuple[float, float]:
    variance = of_events.var(ddof=1) / len(of_events) + of_others.var(ddof=1) / len(of_others)
    return float(of_events.mean()), float(np.sqrt(variance))


def auc(risk: Floats, event: Mask) -> Figure:
    figure = wald(*_delong(*_placements(risk, event)))
    return Figure(*np.clip([figure.value, figure.low or 0, figure.high or 0], 0, 1).tolist())


def auc_difference(
    risk: Floats, other: Floats, event: Mask, margin: float
) -> tuple[Figure, float, float]:
    """The AUC of `risk` minus that of `other`, and DeLong's one-sided p for each of: it is no
    more than `margin` lower (non-inferiority), and it is higher (superiority)."""
    gap, error = _delong(*map(np.subtract, _placements(risk, event), _placements(other, event)))

    def p_above(bound: float) -> float:
        return float(stats.norm.sf((gap - bound) / error)) if error else float(gap <= bound)

    return wald(gap, error), p_above(-margin), p_above(0)


def auc_tests(risk: Floats, other: Floats, event: Mask) -> dict[str, float]:
    _, *tests = auc_difference(risk, other, event, NON_INFERIORITY_MARGIN)
    return dict(zip(("non_inferiority", "superiority"), tests, strict=True))


def calibration(risk: Floats, event: Mask) -> Figures:
    return {
        "brier": brier(risk, event),
        "observed_over_expected": observed_over_expected(risk, event),
        "calibration_intercept": calibration_intercept(risk, event),
        "calibration_slope": calibration_line(risk, event)[1],
        "spiegelhalter_p": Figure(spiegelhalter(risk, event)),
    }


def brier(risk: Floats, event: Mask) -> Figure:
    return mean((risk - event) ** 2)


def brier_difference(risk: Floats, other: Floats, event: Mask) -> Figure:
    return mean((risk - event) ** 2 - (other - event) ** 2)


def mean(values: Floats) -> Figure:
    return wald(values.mean(), stats.sem(values))


def observed_over_expected(risk: Floats, event: Mask) -> Figure:
    ratio, spread = event.sum() / risk.sum(), np.exp(_Z * np.sqrt((1 - event.mean()) / event.sum()))
    return Figure(float(ratio), float(ratio / spread), float(ratio * spread))


def calibration_intercept(risk: Floats, event: Mask) -> Figure:
    """What must be added to every logit to expect as many events as there were."""
    logits = logit(risk)
    shift = optimize.brentq(lambda a: special.expit(logits + a).sum() - event.sum(), -60, 60)
    fitted = special.expit(logits + shift)
    return wald(shift, (fitted * (1 - fitted)).sum() ** -0.5)


def calibration_line(risk: Floats, event: Mask) -> tuple[float, Figure]:
    """The intercept and slope of the logistic regression of events on the logit of risk."""
    logits = logit(risk)[:, None]
    fit = LogisticRegression(C=np.inf, tol=1e-10, max_iter=1000).fit(logits, event)
    fitted, design = fit.predict_proba(logits)[:, 1], np.column_stack([np.ones(len(risk)), logits])
    covariance = np.linalg.pinv((design.T * fitted * (1 - fitted)) @ design)
    return float(fit.intercept_[0]), wald(fit.coef_[0, 0], np.sqrt(covariance[1, 1]))


def spiegelhalter(risk: Floats, event: Mask) -> float:
    """The two-sided p for perfect calibration."""
    weight = 1 - 2 * risk
    z = ((event - risk) * weight).sum() / np.sqrt((weight**2 * risk * (1 - risk)).sum())
    return float(2 * stats.norm.sf(abs(z)))


def youden(risk: Floats, event: Mask) -> tuple[float, float, float]:
    """The cut-off with the largest sum of sensitivity and specificity, and those two."""
    false_rate, true_rate, cut_offs = (part[1:] for part in roc_curve(event, risk))
    best = np.argmax(true_rate - false_rate)
    return float(cut_offs[best]), float(true_rate[best]), float(1 - false_rate[best])


def net_benefit(
    risk: Floats, event: Mask, thresholds: Floats, prevalence: float | None = None
) -> tuple[Floats, Floats]:
    """Standardised net benefit of acting at risks from each threshold up, with 1 for perfect.

    Opt-in is against treating nobody, and opt-out against treating everybody. At another
    prevalence the model is taken as it is, with the same sensitivity and specificity.
    """
    share = event.mean() if prevalence is None else prevalence
    missed, spared = (
        np.searchsorted(np.sort(risk[rows]), thresholds) / rows.sum() for rows in (event, ~event)
    )
    exchange = thresholds / (1 - thresholds) * (1 - share) / share
    return 1 - missed - exchange * (1 - spared), spared - missed / exchange


def kaplan_meier(event: Mask, followup: Floats, horizon: float) -> float:
    """The risk by the horizon, counting those who left early for as long as they were seen."""
    times: Any = stats.CensoredData.right_censored(followup, ~event)
    return float(stats.ecdf(times).cdf.evaluate(horizon))


def referral(
    sensitivity: float, specificity: float, prevalence: float, effect: float = 1.5
) -> tuple[float, float, float]:
    """Of 10,000 patients: how many are referred to a programme that divides their risk by
    `effect`, how many events that prevents, and the number needed to treat."""
    found = 10_000 * prevalence * sensitivity
    referred = found + 10_000 * (1 - prevalence) * (1 - specificity)
    prevented = found * (1 - 1 / effect)
    return referred, prevented, referred / prevented
