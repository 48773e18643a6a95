"""Fits one network: tables with pgmpy, and then a calibration for any pattern of missing values."""

import numpy as np
import pandas as pd
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.parameter_estimator import DiscreteBayesianEstimator
from scipy import optimize, special

from nephron import Category
from nephron.arrays import Floats, folds
from nephron_progres_ckd.network import LogitCalibration, Node
from nephron_progres_ckd.variables import CUTS, KINDS

_SMOOTHING = 5  # patients of each class, spread as all patients are, so an empty bin says nothing
_RISES_WITH = {"egfr": False, "acr": True}
_FOLDS = 5
_HIDDEN_ROWS = 200_000
_RIDGE = 0.5
_POWER_RIDGE = 2  # a normal prior on each log power, with a standard deviation of 0.5


def fit_node(name: str, values: Floats, events: Floats, counts: Floats) -> Node:
    """From the patients who have a value. In naive Bayes the others say nothing of this table.

    `counts` says how many patients each stands for.
    """
    kind, cuts = KINDS[name], CUTS.get(name, [])
    size = len(kind.values) if isinstance(kind, Category) else len(cuts) + 1
    known = ~np.isnan(values)
    bins = np.digitize(values[known], cuts) if cuts else values[known].astype(int)
    spread = (np.bincount(bins, counts[known], size) + 0.5) / (counts[known].sum() + 0.5 * size)
    data = pd.DataFrame({"event": events[known].astype(int), name: bins})
    states = {"event": [1, 0], name: list(range(size))}
    prior = {"event": np.ones((2, 1)), name: _SMOOTHING * np.column_stack([spread, spread])}
    estimator = DiscreteBayesianEstimator(
        state_names=states, prior_type="dirichlet", pseudo_counts=prior
    )
    network = DiscreteBayesianNetwork([("event", name)]).fit(data, estimator, counts[known])
    table = network.get_cpds(name).get_values().T
    if name in _RISES_WITH:
        table = _monotone(table, float(np.average(events, weights=counts)), _RISES_WITH[name])
    return Node(cuts=cuts, given_event=table[0].tolist(), given_none=table[1].tolist())


def _monotone(table: Floats, prior: float, rising: bool) -> Floats:
    """Pools neighbouring bins until the risk only goes one way."""
    share = prior * table[0] + (1 - prior) * table[1]
    by_bin = prior * table[0] / share
    risk = optimize.isotonic_regression(by_bin, weights=share, increasing=rising).x
    # Pooled bins must not differ even in the last digit, so a trace of the trend is kept.
    risk *= 1 + (1 if rising else -1) * 1e-9 * np.arange(len(risk))
    joint = np.array([share * risk, share * (1 - risk)])
    return np.asarray(joint / joint.sum(axis=1, keepdims=True))


def calibrate(
    values: dict[str, Floats], events: Floats, counts: Floats, draws: np.random.Generator
) -> LogitCalibration:
    """On weights from tables that did not see the patient, with values hidden at random."""
    weights = _out_of_fold_weights(values, events, counts, draws)
    copies = int(np.clip(_HIDDEN_ROWS // len(events), 4, 40))
    hidden_share = np.repeat(np.linspace(-0.25, 1.25, copies), len(events))  # from none to all
    hidden = draws.random((len(values), len(hidden_share))) < hidden_share
    hidden[[name == "egfr" for name in values]] = False
    missing = hidden | np.tile(np.isnan(list(values.values())), copies)
    shown, outcome = np.tile(weights, copies) * ~missing, np.tile(events, copies)
    design, share = np.vstack([np.ones(len(outcome)), missing]), np.tile(counts / copies, copies)
    base, pairs = special.logit(np.average(events, weights=counts)), 2 * len(design)
    ridge = np.repeat([_RIDGE, _POWER_RIDGE], [pairs, len(values)])

    def loss_and_gradient(terms: Floats) -> tuple[float, Floats]:
        intercept, log_slope = terms[:pairs].reshape(2, -1) @ design
        slope, powers = np.exp(log_slope), np.exp(terms[pairs:])
        scaled = slope * (powers @ shown)
        logits = base + intercept + scaled
        error = share * (special.expit(logits) - outcome)
        loss = share @ (np.logaddexp(0, logits) - outcome * logits)
        by_power = powers * (shown @ (error * slope))
        gradient = np.r_[design @ error, design @ (error * scaled), by_power]
        return loss + ridge @ terms**2, gradient + 2 * ridge * terms

    start = np.zeros(len(ridge))
    found = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x
    (intercept, log_slope), *others = found[:pairs].reshape(2, -1).T.tolist()
    return LogitCalibration(
        intercept=intercept,
        log_slope=log_slope,
        missing=dict(zip(values, others, strict=True)),
        powers=dict(zip(values, np.exp(found[pairs:]).tolist(), strict=True)),
    )


def _out_of_fold_weights(
    values: dict[str, Floats], events: Floats, counts: Floats, draws: np.random.Generator
) -> Floats:
    weights = np.empty((len(values), len(events)))
    for inside in folds(_FOLDS, [events], draws):
        for row, (name, column) in enumerate(values.items()):
            node = fit_node(name, column[~inside], events[~inside], counts[~inside])
            weights[row, inside] = node.weights.take(node.bins(column[inside]))
    return weights
