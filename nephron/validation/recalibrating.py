"""Fits a local intercept and slope to a version, and cross-validates them."""

from typing import Any

import numpy as np
from scipy import stats

from nephron.calibration import INTERVAL, Calibration, adjust
from nephron.columns import Floats, Mask
from nephron.errors import InvalidRequestError, Refusal
from nephron.golden import invent_patients
from nephron.refusals import Refusals
from nephron.rows import plain, row_of
from nephron.scoring import Scorer
from nephron.statistics import risk
from nephron.validation.cohort import Records
from nephron.validation.evaluation import output_for
from nephron.validation.figures import brief
from nephron.validation.sample import FITTED_BEFORE, HOLDOUT, draw_sample
from nephron.validation.support import dense_range
from nephron.validation.training import Fit, describe_fit, evidence_of
from nephron.version import Model, Version

FOLDS = 5
_LEAST = (50, 30)  # patients, and events


def recalibrate(
    model: Model,
    records: Records,
    seed: int = 0,
    holdout: float = HOLDOUT,
    origin: str = "",
    parent_fitted_on: Mask | None = None,
) -> tuple[Fit, dict[str, dict[str, float]]]:
    """The new version, and figures for the fitted patients before and, cross-validated, after."""
    check_original(model)
    name, is_risk = output_for(model, records.target).name, bool(records.target.years)
    answers = records.score(model.scorer)
    outputs = answers.spread()
    leave_out_fitted(answers.refusals, model, parent_fitted_on)
    sample = draw_sample(records, model.scorer.spec.inputs, answers.refusals, seed, holdout, _LEAST)
    rows = np.flatnonzero(sample.fitted)
    rows = rows[
        np.lexsort((records.outcome[rows], outputs[name].values[rows]))
    ]  # in any file order
    original, outcome = outputs[name].values[rows], records.outcome[rows]

    intercept, slope = _line(original, outcome, is_risk)
    if not slope > 0:
        message = f"the outcome does not rise with {name} in these patients; check the columns"
        raise InvalidRequestError("unusable_cohort", message)
    adjusted = adjust(original, intercept, slope, is_risk)
    calibration = Calibration(
        output=name,
        intercept=intercept,
        slope=slope,
        covered=dense_range(adjusted),
        example=_example_within(model.scorer, name, np.quantile(original, [0.1, 0.9]).tolist()),
    )
    if not is_risk and set(INTERVAL) <= outputs.keys():
        residual = np.log(outcome / adjusted)
        halves = (np.log(outputs[end].values[rows] / original) for end in INTERVAL)
        calibration["widths"] = [float(np.quantile(residual / half, 0.95)) for half in halves]

    fold = ((sample.places[rows] - holdout) / (1 - holdout) * FOLDS).astype(int)
    predicted = np.empty(len(rows))
    for inside in (fold == number for number in range(FOLDS)):
        line = _line(original[~inside], outcome[~inside], is_risk)
        predicted[inside] = adjust(original[inside], *line, is_risk)
    figures = {
        model.label: brief(records.target, original, outcome),
        "recalibrated, cross-validated": brief(records.target, predicted, outcome),
    }
    base = model.version
    provenance = f"{model.label}, recalibrated {describe_fit(records, sample, seed, origin)}."
    if is_risk:
        provenance += " The risk is that of a patient who lives, and is followed, to the horizon."
    version = Version.create(
        base.plugin, base.parameters, evidence_of(records), provenance, calibration
    )
    settings = {"intercept": intercept, "slope": slope, "seed": seed, "holdout": holdout}
    return Fit(version, sample, settings), figures


def check_original(model: Model) -> None:
    if model.version.calibration:
        message = f"{model.label} is recalibrated already; start from the version it was made from"
        raise InvalidRequestError("recalibrated", message, "model")


def leave_out_fitted(refusals: Refusals, model: Model, fitted_on: Mask | None) -> None:
    if fitted_on is not None:
        known = Refusal(FITTED_BEFORE, "", f"{model.label} was fitted on them")
        refusals.add(np.flatnonzero(fitted_on), known)


def _line(original: Floats, outcome: Floats, is_risk: bool) -> tuple[float, float]:
    if is_risk:
        intercept, slope = risk.calibration_line(original, outcome == 1)
        return intercept, slope.value
    fit = stats.linregress(np.log(original), np.log(outcome))
    return float(fit.intercept), float(fit.slope)


def _example_within(scorer: Scorer, name: str, ends: list[float]) -> dict[str, Any]:
    for inputs, _ in invent_patients(scorer.spec):
        (outcome,) = scorer.score_rows([row_of(inputs)], {})
        if not isinstance(outcome, Refusal) and ends[0] < plain(outcome)[name] < ends[1]:
            return inputs
    raise InvalidRequestError("unusable_cohort", f"these patients all have nearly the same {name}")
