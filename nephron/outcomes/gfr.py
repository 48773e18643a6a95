"""Measured GFR, against which an estimate's errors are relative."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nephron.contract.columns import Floats, Indices
from nephron.contract.spec import Range
from nephron.engine.calibration import Line
from nephron.gfr import category_of
from nephron.outcomes.measurement import Measurement, coverage
from nephron.outcomes.outcome import Bar, Compared, Estimates, Groups, Models, Plots
from nephron.quantities import MGFR
from nephron.statistics import Figure, Figures, gfr
from nephron.statistics.tables import shown


@dataclass(frozen=True, kw_only=True)
class MeasuredGfr(Measurement):
    """Measured GFR, judged by P30 and recalibrated by a line in logs."""

    def figures(self, estimates: Estimates, observed: Floats) -> Figures:
        return gfr.accuracy(observed, estimates.value) | coverage(estimates, observed)

    def main_figures(self, estimates: Estimates, observed: Floats) -> Figures:
        found = {name: Figure(v) for name, v in gfr.measures(estimates.value, observed).items()}
        return found | coverage(estimates, observed)

    def compare(self, ours: Estimates, theirs: Estimates, observed: Floats) -> Compared:
        own, other = ours.value - observed, theirs.value - observed
        hits = (gfr.within(each.value, observed, 0.3) for each in (ours, theirs))
        return gfr.accuracy(observed, ours.value, theirs.value), {
            "wilcoxon_errors": gfr.wilcoxon(own, other),
            "wilcoxon_sizes": gfr.wilcoxon(abs(own), abs(other)),
            "mcnemar_p30": gfr.mcnemar(*hits),
        }

    def headline(self, figures: Figures, patients: str, events: int) -> str:
        return f"P30 {shown('p30', figures['p30']).replace(' ', '% ', 1)} on {patients}"

    @property
    def note(self) -> str:
        return (
            "An error is the estimate minus the measurement, in mL/min/1.73 m2. P30 is the share "
            "within 30% of the measurement."
        )

    def plots(self, models: Models, observed: Floats, prevalences: Sequence[float]) -> Plots:
        from nephron.plots.agreement import bland_altman, measured_against_estimated

        values = {label: estimates.value for label, estimates in models.items()}
        return {
            "Measured against estimated GFR": measured_against_estimated(
                values, observed, "mL/min/1.73 m2", within=0.3
            ),
            "Bland-Altman": bland_altman(values, observed),
        }

    def band(self, values: Floats) -> Indices:
        return category_of(values)

    def subgroups(self, estimates: Estimates, observed: Floats, egfr: Floats) -> Groups:
        """Groups by estimate: by measured GFR, regression to the mean would look like bias."""
        return super().subgroups(estimates, observed, estimates.value)

    def line(self, original: Floats, observed: Floats, age: Floats | None) -> Line:
        slope, intercept = np.polyfit(np.log(original), np.log(observed), 1).tolist()
        return Line(intercept=intercept, slope=slope)


MEASURED_GFR_OUTCOME = MeasuredGfr(
    title="measured GFR", quantity=MGFR, bar=Bar({"p30": Range(75)}, plausible={"p30": Range(50)})
)
