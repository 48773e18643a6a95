"""The recalibration that any model can have: a line through one of its outputs."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, cast

import numpy as np

from nephron.contract.columns import Columns
from nephron.contract.plugin import Estimator, Parameters, Patients, Recalibrator, find_plugin
from nephron.contract.refusals import unusable
from nephron.contract.spec import Target
from nephron.engine.calibration import Calibration, adjust, calibrated
from nephron.engine.golden import invent_patients
from nephron.engine.scorer import Scorer, in_use
from nephron.engine.version import Evidence, Model, Version
from nephron.errors import InvalidRequestError, Refusal
from nephron.gfr import INTERVAL, is_egfr
from nephron.outcomes import find_outcome
from nephron.rows import row_of
from nephron.validation.estimates import output_for
from nephron.validation.support import dense_range

_ORIGINAL = "original "  # before each of the parent's outputs; no input's name has a space


class LineMethod:
    """Recalibrates by a line, which the new version holds beside its parent's parameters."""

    def __init__(self, model: Model, target: Target) -> None:
        self._base, self._spec = model.version, model.scorer.spec
        self._outcome, self._output = find_outcome(target), output_for(model, target)
        # A line has nothing to correct for a patient whom the parent refuses.
        self.parent = model.scorer
        self.recalibrator = Recalibrator(self._fit, takes_followup=True)

    @cached_property
    def _estimator(self) -> Estimator:
        return find_plugin(self._base.plugin).build(self._base.parameters)

    def columns(self, inputs: Columns, outputs: Columns) -> Columns:
        """What the fit reads: the parent's answers too, so that no fold scores it again."""
        return {**inputs, **{_ORIGINAL + name: column for name, column in outputs.items()}}

    def build(self, fitted: Parameters) -> Estimator:
        return calibrated(self._estimator, cast("Calibration", fitted))

    def version(self, fitted: Parameters, evidence: Evidence, provenance: str) -> Version:
        if not fitted["slope"] > 0:
            message = f"the outcome does not rise with {self._output.name} here; check the columns"
            raise unusable(message)
        if not (example := next(self._examples(fitted), None)):
            raise unusable(f"these patients all have nearly the same {self._output.name}")
        calibration = cast("Calibration", {**fitted, "example": example})
        return Version.create(
            self._base.plugin, self._base.parameters, evidence, provenance, calibration
        )

    def _fit(self, _: Parameters, patients: Patients, observed: Any, seed: int) -> Parameters:
        name, outcome = self._output.name, self._outcome
        outputs = {
            f.name: patients.columns[_ORIGINAL + f.name] for f in in_use(self._spec.outputs, {})
        }
        if not outcome.estimates(outputs, self._output).to_scale:
            message = f"{name} only ranks patients by {outcome}, so no line can correct it"
            raise InvalidRequestError("no_target", message, "model")
        original, required = outputs[name].values, [f for f in self._spec.inputs if f.required]
        age = patients["age"] if any(f.name == "age" and not f.when for f in required) else None
        line = outcome.line(original, observed, age)
        adjusted = adjust(original, line, patients, bool(outcome.years))
        fitted = {"output": name, **line, "covered": dense_range(adjusted), "example": {}}
        if is_egfr(self._output) and set(INTERVAL) <= outputs.keys():
            residual = np.log(observed / adjusted)
            halves = (np.log(outputs[end].values / original) for end in INTERVAL)
            fitted["widths"] = [float(np.quantile(residual / half, 0.95)) for half in halves]
        choosers = {f.name: patients[f.name] for f in required if f.stratifies}
        strata = {n: [w for w in c.levels if w and (c == w).any()] for n, c in choosers.items()}
        return fitted | ({"strata": strata} if strata else {})

    def _examples(self, fitted: Parameters) -> Iterator[dict[str, Any]]:
        """Invented patients whom the recalibrated model scores."""
        scorer = Scorer(self.build(fitted))
        for inputs, _ in invent_patients(self._spec):
            if not isinstance(scorer.score_rows([row_of(inputs)], {})[0], Refusal):
                yield inputs
