"""Runs a plugin's own recalibration, and validates it by leaving out one patient at a time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nephron.columns import Floats, Indices, Mask, take
from nephron.plugin import Estimator, Parameters, Patients, Recalibrator, find_plugin
from nephron.scoring import Scorer
from nephron.spec import Field
from nephron.validation.cohort import Records
from nephron.validation.estimates import Estimates, estimates_of, output_for
from nephron.validation.recalibrating import before_and_after, check_original, leave_out_fitted
from nephron.validation.sample import draw_sample
from nephron.validation.training import Fit, describe_fit, evidence_of, in_order, read_settings
from nephron.version import Model, Version

MOST_LEFT_OUT_SINGLY = 500  # patients; beyond that, ten folds say the same far sooner
_FOLDS = 10


def inputs_to_adapt(model: Model, own: Recalibrator, settings: Mapping[str, Any]) -> list[Field]:
    chosen = own.inputs(model.version.parameters, read_settings(own.settings, settings))
    fields = {field.name: field for field in (*model.scorer.spec.inputs, *chosen)}
    return [field for field in fields.values() if not field.when]


def adapt(
    model: Model,
    own: Recalibrator,
    records: Records,
    settings: Mapping[str, Any],
    seed: int = 0,
    holdout: float | None = None,
    origin: str = "",
    parent_fitted_on: Mask | None = None,
) -> tuple[Fit, dict[str, dict[str, float]]]:
    """The new version, and figures for the fitted patients before and, cross-validated, after."""
    check_original(model)
    base, chosen = model.version, read_settings(own.settings, settings)
    build, output = find_plugin(base.plugin).build, output_for(model, records.target)
    inputs = inputs_to_adapt(model, own, settings)
    admitted = records.admit(inputs)
    clean = admitted.spread()

    def fit_on(rows: Indices) -> Parameters:
        patients = Patients(take(clean, rows), len(rows), chosen)
        return own.fit(base.parameters, patients, records.outcome[rows], seed)

    def estimate(parameters: Parameters, rows: Indices) -> Estimates:
        answers = _unbounded(build(parameters)).run(take(clean, rows), len(rows), {})
        return Estimates.of(answers, output)

    before = admitted.then(
        _unbounded(build(base.parameters)).run(admitted.columns, admitted.size, {})
    )
    original = estimates_of(model, records, before)
    leave_out_fitted(before.refusals, model, parent_fitted_on)
    least = (own.min_patients, own.min_events)
    sample = draw_sample(records, inputs, before.refusals, seed, holdout, least)
    rows = _one_each(in_order(records, inputs, sample.fitted), sample.places, seed)
    singly = len(rows) <= MOST_LEFT_OUT_SINGLY
    fold = np.arange(len(rows)) % (len(rows) if singly else _FOLDS)
    with threadpool_limits(1):  # threads would add in another order each time
        parameters = fit_on(rows)
        folds = (fold == number for number in range(fold.max() + 1))
        parts = [(rows[out], estimate(fit_on(rows[~out]), rows[out])) for out in folds]
    after = f"recalibrated, {'leave-one-out' if singly else 'cross-validated'}"
    estimates = {model.label: original, after: Estimates.joined(records.size, parts)}
    how = describe_fit(records, sample, seed, origin)
    provenance = f"{model.label} ({base.evidence}), recalibrated {how}."
    version = Version.create(base.plugin, parameters, evidence_of(records), provenance)
    fit = Fit(version, sample, {**chosen, "seed": seed, "holdout": sample.holdout}, estimates)
    return fit, before_and_after(fit, records)


def _one_each(rows: Indices, places: Floats, seed: int) -> Indices:
    """A patient's further rows would pass for more evidence against the parent."""
    shuffled = np.random.default_rng(seed).permutation(rows)
    return shuffled[np.unique(places[shuffled], return_index=True)[1]]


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
