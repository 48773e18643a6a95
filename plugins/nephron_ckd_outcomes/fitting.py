"""Fits both hazards at once, by penalised maximum likelihood, under the monotony constraint."""

import numpy as np
from scipy import linalg, optimize

from nephron import FollowUp
from nephron.arrays import Floats
from nephron.validation.support import unusable
from nephron_ckd_outcomes.hazards import STARTS, WIDTHS, WORSE, Hazard, events_by_interval, rise

# Normal priors. A slope is all but free, and changes at its knot only as far as the data insist.
_SLOPE_SD = 10
_BEND_SD = np.array([0.5, 1, 0.25])  # for age, eGFR and ACR: about half of a usual slope
_BENDS = np.column_stack([np.zeros(3), np.kron(np.eye(3), [-1, 1])]) / _BEND_SD[:, None]
PRECISION = np.eye(len(WORSE)) / _SLOPE_SD**2 + _BENDS.T @ _BENDS


def fit_hazards(
    terms: Floats, followup: FollowUp, prior: Floats | float = 0, precision: Floats = PRECISION
) -> tuple[Hazard, Hazard]:
    """The hazards of kidney failure and of death, from the follow-up up to the last horizon.

    Each cause's slopes have a normal prior, with its row of `prior` as the mean. A patient who
    was lost counts for as long as they were followed, so the likelihood needs no weights.
    """
    events = events_by_interval(followup)
    exposure = np.clip(followup.time - STARTS[:, None], 0, WIDTHS[:, None])  # years at risk
    counts, event_terms = events.sum(axis=2), events.sum(axis=1) @ terms.T

    def baselines(beta: Floats) -> Floats:
        """The likeliest for these slopes: events over the years at risk, weighted by hazard."""
        return np.asarray(counts / (np.exp(beta @ terms) @ exposure.T))

    # The solver works in units of roughly one standard error, in which it needs few steps.
    information = (n * np.cov(terms) + precision for n in counts.sum(axis=1))
    scale = linalg.block_diag(*(np.linalg.cholesky(np.linalg.inv(i)) for i in information))

    def slopes(point: Floats) -> Floats:
        return np.asarray(prior + (scale @ point).reshape(2, -1))

    def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
        beta = slopes(point)
        baseline, pull = baselines(beta), (beta - prior) @ precision
        expected = baseline @ exposure * np.exp(beta @ terms)
        likelihood = (counts * np.log(baseline)).sum() + (beta * event_terms).sum()
        gradient = expected @ terms.T - event_terms + pull
        return (pull * (beta - prior)).sum() / 2 - likelihood, gradient.ravel() @ scale

    def margins(point: Floats) -> Floats:
        """None may be negative: see `CompetingHazards`."""
        beta = slopes(point)
        krt, death = (WORSE * beta)[:, WORSE != 0]
        early, late = np.divide(*baselines(beta))
        return np.concatenate([krt, krt - death, krt - late / early * death])

    found = optimize.minimize(
        loss_and_gradient,
        np.zeros(len(scale)),
        jac=True,
        method="SLSQP",
        constraints={"type": "ineq", "fun": margins},
        options={"maxiter": 300, "ftol": 1e-8},
    )
    if not found.success:
        raise unusable(f"the hazards could not be fitted to these patients: {found.message}")
    beta = slopes(found.x)
    baseline = baselines(beta)
    krt, death = _inside(beta, rise(*baseline))
    return Hazard.of(baseline[0], krt), Hazard.of(baseline[1], death)


def _inside(beta: Floats, factor: float) -> tuple[Floats, Floats]:
    """Makes the constraint exact, as the solver meets it only to its tolerance."""
    krt, death = beta
    least = np.maximum(factor * WORSE * death, 0) + 1e-9
    return np.where((WORSE != 0) & (WORSE * krt < least), WORSE * least, krt), death
