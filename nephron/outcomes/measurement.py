"""An outcome that is one measured number for each patient."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nephron.contract.columns import Columns, Floats, Indices, Mask
from nephron.contract.refusals import Refusals, unusable
from nephron.contract.spec import Field, Quantity, Range
from nephron.engine.calibration import Line
from nephron.errors import InvalidRequestError
from nephron.outcomes.outcome import Bar, Compared, Estimates, Models, Outcome, Plots
from nephron.statistics import Figures, measurement
from nephron.statistics.gfr import percentage
from nephron.statistics.influence import mean
from nephron.statistics.tables import shown


@dataclass(frozen=True, kw_only=True)
class Measurement(Outcome[Floats]):
    """A measured outcome, in the column that `quantity` names. `cuts` start its clinical bands."""

    quantity: Quantity
    cuts: Sequence[float] = ()
    bar: Bar = field(default_factory=lambda: Bar({"r2": Range(0.5)}))

    @property
    def name(self) -> str:
        return self.quantity.name

    @property
    def columns(self) -> list[Field]:
        return [Field(self.quantity)]

    def observe(self, columns: Columns, unknown: Refusals, strata: Indices) -> Floats:
        return np.where(unknown.accepted, columns[self.name].values, np.nan)

    def is_estimated_by(self, output: Field) -> bool:
        return bool(output.quantity) and self.quantity.factor(output.unit) == 1

    def estimates(self, outputs: Columns, output: Field) -> Estimates:
        values, ends = outputs[output.name].values, (f"{output.name}_low", f"{output.name}_high")
        low, high = (outputs[end].values if end in outputs else None for end in ends)
        # Ranking patients takes an event to rank them by.
        if not (to_scale := self.is_estimated_by(output)) and not self.counts(values):
            message = f"{output.name} must be in {self.quantity.unit}, as its target is"
            raise InvalidRequestError("no_target", message, "model")
        return Estimates(values, low, high, to_scale=to_scale)

    def plain(self, observed: Floats) -> tuple[Floats, Mask]:
        return observed, ~np.isnan(observed)

    def figures(self, estimates: Estimates, observed: Floats) -> Figures:
        if not estimates.to_scale:
            return {}
        return measurement.accuracy(estimates.value, observed) | coverage(estimates, observed)

    def main_figures(self, estimates: Estimates, observed: Floats) -> Figures:
        main = ("auc", "observed_over_expected", "calibration_slope", "mean_error", "rmse", "r2")
        found = self.figures(estimates, observed)
        return {name: found[name] for name in (*main, "coverage") if name in found}

    def compare(self, ours: Estimates, theirs: Estimates, observed: Floats) -> Compared:
        if not (ours.to_scale and theirs.to_scale):
            return {}, {}
        gaps = abs(ours.value - observed) - abs(theirs.value - observed)
        return {"mae": mean(gaps).figure()}, {}

    def headline(self, figures: Figures, patients: str, events: int) -> str:
        return f"Mean absolute error {shown('mae', figures['mae'])} on {patients}"

    @property
    def note(self) -> str:
        return f"An error is the estimate minus the measurement, in {self.quantity.unit}."

    def plots(self, models: Models, observed: Floats, prevalences: Sequence[float]) -> Plots:
        from nephron.plots.agreement import measured_against_estimated

        if not (values := {label: each.value for label, each in models.items() if each.to_scale}):
            return {}
        plot = measured_against_estimated(values, observed, self.quantity.unit, cuts=self.cuts)
        return {"Measured against estimated": plot}

    def band(self, values: Floats) -> Indices:
        return np.digitize(values, self.cuts)

    def line(self, original: Floats, observed: Floats, age: Floats | None) -> Line:
        """Fits a line to the log of the mean, as a measurement of 0 has no log of its own."""
        from sklearn.linear_model import PoissonRegressor

        if original.min() <= 0 or observed.min() < 0:
            message = f"a line in logs cannot correct {self.name}, which is not always above 0"
            raise unusable(message)
        regression = PoissonRegressor(alpha=0, solver="newton-cholesky")
        fit = regression.fit(np.log(original)[:, None], observed)
        return Line(intercept=float(fit.intercept_), slope=float(fit.coef_[0]))


def coverage(estimates: Estimates, observed: Floats) -> Figures:
    """The share of measurements inside the model's prediction interval, if it gives one."""
    if estimates.low is None or estimates.high is None:
        return {}
    return {"coverage": percentage((estimates.low <= observed) & (observed <= estimates.high))}
