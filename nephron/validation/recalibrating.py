"""Fits a version to local patients, by its plugin's method or by a line, and cross-validates it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nephron.contract.columns import Columns, Indices, Mask, take
from nephron.contract.plugin import Estimator, Parameters, Patients, Recalibrator, find_plugin
from nephron.contract.spec import Field, Target
from nephron.engine.scorer import Scorer
from nephron.engine.version import Evidence, Model, Version
from nephron.errors import InvalidRequestError, Refusal
from nephron.outcomes import Estimates
from nephron.validation.cohort import Records
from nephron.validation.estimates import estimates_of, output_for
from nephron.validation.line import LineMethod
from nephron.validation.sample import FITTED_BEFORE, draw_split
from nephron.validation.training import Fit, describe_fit, in_order, read_settings, to_fit

MOST_LEFT_OUT_SINGLY = 500  # patients; beyond that, ten folds say the same far sooner
_FOLDS = 10


class PluginMethod:
    """A plugin's own recalibration, whose fit is a new set of parameters."""

    def __init__(self, model: Model, recalibrator: Recalibrator) -> None:
        self.recalibrator, self._base = recalibrator, model.version

    @property
    def parent(self) -> Scorer:
        return _unbounded(self.build(self._base.parameters))

    def columns(self, inputs: Columns, outputs: Columns) -> Columns:
        return inputs

    def build(self, fitted: Parameters) -> Estimator:
        return find_plugin(self._base.plugin).build(fitted)

    def version(self, fitted: Parameters, evidence: Evidence, provenance: str) -> Version:
        return Version.create(self._base.plugin, fitted, evidence, provenance)


def _method_for(model: Model, target: Target) -> PluginMethod | LineMethod:
    if model.version.calibration:
        message = f"{model.label} is recalibrated already; start from the version it was made from"
        raise InvalidRequestError("recalibrated", message, "model")
    own = find_plugin(model.version.plugin).recalibrator
    return PluginMethod(model, own) if own else LineMethod(model, target)


def inputs_to_recalibrate(model: Model, target: Target, settings: Mapping[str, Any]) -> list[Field]:
    """The fields that a cohort needs for `recalibrate`."""
    own = _method_for(model, target).recalibrator
    added = own.inputs(model.version.parameters, read_settings(own.settings, settings))
    fields = {field.name: field for field in (*model.scorer.spec.inputs, *added)}
    return [field for field in fields.values() if not field.when]


def recalibrate(
    model: Model,
    records: Records,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    holdout: float | None = None,
    origin: str = "",
    parent_fitted_on: Mask | None = None,
) -> tuple[Fit, dict[str, dict[str, float]]]:
    """The new version, and figures for the fitted patients before and, cross-validated, after."""
    base, outcome = model.version, records.outcome
    method, output = _method_for(model, outcome.target), output_for(model, outcome.target)
    own = method.recalibrator
    chosen = read_settings(own.settings, settings or {})
    inputs = inputs_to_recalibrate(model, outcome.target, settings or {})
    valid = records.validate(inputs)
    clean = valid.spread()
    before = method.parent.finish(valid, {})
    original, columns = estimates_of(model, records, before), method.columns(clean, before.spread())

    def fit_on(rows: Indices) -> Parameters:
        patients, outcomes = to_fit(records, columns, rows, chosen, own.takes_followup)
        return own.fit(base.parameters, patients, outcomes, seed)

    def estimate(fitted: Parameters, rows: Indices) -> Estimates:
        answers = _unbounded(method.build(fitted)).run(take(clean, rows), len(rows), {})
        return outcome.estimates(answers.spread(), output)

    if parent_fitted_on is not None:
        known = Refusal(FITTED_BEFORE, "", f"{model.label} was fitted on them")
        before.refusals.add(np.flatnonzero(parent_fitted_on), known)
    least = (own.min_patients, own.min_events)
    sample = draw_split(records, inputs, before.refusals, seed, holdout, least)
    shuffled = np.random.default_rng(seed).permutation(in_order(records, inputs, sample.fitted))
    rows = records.first_of_each(shuffled)
    singly = len(rows) <= MOST_LEFT_OUT_SINGLY
    fold = np.arange(len(rows)) % (len(rows) if singly else _FOLDS)
    with threadpool_limits(1):  # threads would add in another order each time
        fitted = fit_on(rows)
        folds = (fold == number for number in range(fold.max() + 1))
        parts = [(rows[out], estimate(fit_on(rows[~out]), rows[out])) for out in folds]
    after = f"recalibrated, {'leave-one-out' if singly else 'cross-validated'}"
    estimates = {model.label: original, after: Estimates.joined(records.size, parts)}
    how = describe_fit(records, sample, seed, origin)
    provenance = f"{model.label} ({base.evidence}), recalibrated {how}"
    version = method.version(fitted, records.evidence, provenance)
    line = {name: v for name, v in (version.calibration or {}).items() if isinstance(v, float)}
    used = {**chosen, **line, "seed": seed, "holdout": sample.holdout}
    fit = Fit(version, sample, used, estimates)
    models, observed = cross_validated(fit, records)
    return fit, {label: outcome.brief(each, observed) for label, each in models.items()}


def cross_validated(fit: Fit, records: Records) -> tuple[dict[str, Estimates], Any]:
    """The estimates before and after, and the outcomes, once for each patient who has both."""
    rows = records.one_each(np.all([each.given for each in fit.estimates.values()], axis=0))
    return {label: each[rows] for label, each in fit.estimates.items()}, records.observed[rows]


def _unbounded(estimator: Estimator) -> Scorer:
    """Gives even the estimates that the model distrusts: they show what most needs correcting."""
    outputs = [replace(output, supported=None) for output in estimator.spec.outputs]

    def score(patients: Patients) -> Mapping[str, Any]:
        values = estimator.score(patients)
        for refusal, rows in patients.refusals.groups():
            if any(refusal.field == output.name for output in outputs):
                patients.refusals.codes[rows] = 0
        return values

    return Scorer(Estimator(replace(estimator.spec, outputs=outputs), score))
