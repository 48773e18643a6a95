"""Fits a local intercept and slope to a version, and cross-validates them."""

from typing import Any

import numpy as np

from nephron.calibration import INTERVAL, Calibration, adjust
from nephron.columns import Floats, Mask
from nephron.errors import InvalidRequestError, Refusal
from nephron.golden import invent_patients
from nephron.refusals import Refusals
from nephron.rows import plain, row_of
from nephron.scoring import Scorer
from nephron.validation.cohort import Records
from nephron.validation.estimates import Estimates, estimates_of, output_for
from nephron.validation.figures import brief
from nephron.validation.sample import FITTED_BEFORE, HOLDOUT, draw_sample
from nephron.validation.support import dense_range
from nephron.validation.targets import yardstick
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
    outputs, line = answers.spread(), yardstick(records.target).line
    if not (before := estimates_of(model, records, answers)).to_scale:
        message = f"{name} only ranks patients by {records.target}, so no line can correct it"
        raise InvalidRequestError("no_target", message, "model")
    leave_out_fitted(answers.refusals, model, parent_fitted_on)
    sample = draw_sample(records, model.scorer.spec.inputs, answers.refusals, seed, holdout, _LEAST)
    rows = np.flatnonzero(sample.fitted)
    rows = rows[
        np.lexsort((records.outcome[rows], outputs[name].values[rows]))
    ]  # in any file order
    original, outcome = outputs[name].values[rows], records.outcome[rows]

    intercept, slope = line(original, outcome)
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
        others = line(original[~inside], outcome[~inside])
        predicted[inside] = adjust(original[inside], *others, is_risk)
    after = Estimates.joined(records.size, [(rows, Estimates(predicted))])
    estimates = {model.label: before, "recalibrated, cross-validated": after}
    base = model.version
    provenance = f"{model.label}, recalibrated {describe_fit(records, sample, seed, origin)}."
    if is_risk:
        provenance += " The risk is that of a patient who lives, and is followed, to the horizon."
    version = Version.create(
        base.plugin, base.parameters, evidence_of(records), provenance, calibration
    )
    settings = {"intercept": intercept, "slope": slope, "seed": seed, "holdout": holdout}
    fit = Fit(version, sample, settings, estimates)
    return fit, before_and_after(fit, records)


def check_original(model: Model) -> None:
    if model.version.calibration:
        message = f"{model.label} is recalibrated already; start from the version it was made from"
        raise InvalidRequestError("recalibrated", message, "model")


def leave_out_fitted(refusals: Refusals, model: Model, fitted_on: Mask | None) -> None:
    if fitted_on is not None:
        known = Refusal(FITTED_BEFORE, "", f"{model.label} was fitted on them")
        refusals.add(np.flatnonzero(fitted_on), known)


def cross_validated(fit: Fit, records: Records) -> tuple[dict[str, Estimates], Floats]:
    """The estimates before and after, and the outcomes, once for each patient who has both."""
    rows = records.one_each(np.all([each.given for each in fit.estimates.values()], axis=0))
    return {label: each[rows] for label, each in fit.estimates.items()}, records.outcome[rows]


def before_and_after(fit: Fit, records: Records) -> dict[str, dict[str, float]]:
    estimates, outcome = cross_validated(fit, records)
    return {label: brief(records.target, each, outcome) for label, each in estimates.items()}


def _example_within(scorer: Scorer, name: str, ends: list[float]) -> dict[str, Any]:
    for inputs, _ in invent_patients(scorer.spec):
        (outcome,) = scorer.score_rows([row_of(inputs)], {})
        if not isinstance(outcome, Refusal) and ends[0] < plain(outcome)[name] < ends[1]:
            return inputs
    raise InvalidRequestError("unusable_cohort", f"these patients all have nearly the same {name}")
