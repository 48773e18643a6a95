"""Measured urea clearance on dialysis: as a number, and as above or below 2 mL/min."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nephron.contract.columns import Columns, Floats, Indices
from nephron.contract.followup import FollowUp
from nephron.contract.refusals import Refusals, unusable
from nephron.contract.spec import Field, Range
from nephron.outcomes.measurement import Measurement
from nephron.outcomes.outcome import NOT_TO_SCALE, Bar, Compared, Estimates, Groups, Models, Plots
from nephron.residual import P_PRESERVED, PRESERVED, UREA_CLEARANCE
from nephron.statistics import Figures, risk
from nephron.statistics.gfr import percentage
from nephron.statistics.tables import shown

_LIMIT = f"{PRESERVED:g} mL/min"
_MAX_UNEXPLAINED = 0.05


@dataclass(frozen=True, kw_only=True)
class UreaClearance(Measurement):
    """Measured urea clearance, judged both as a number and as preserved or not."""

    def observe(self, columns: Columns, unknown: Refusals, strata: Indices) -> Floats:
        """Stops if the anuric seem to be left blank, which would overstate everyone's function."""
        measured = super().observe(columns, unknown, strata)
        if np.isnan(measured).mean() > _MAX_UNEXPLAINED and not (measured == 0).any():
            message = (
                f"{self.name} is blank or invalid in many rows and 0 in none; give 0 for anuric "
                "patients, and remove the rows of those who were not measured"
            )
            raise unusable(message, self.name)
        return measured

    def estimates(self, outputs: Columns, output: Field) -> Estimates:
        chance = outputs[P_PRESERVED.name].values if P_PRESERVED.name in outputs else None
        return replace(super().estimates(outputs, output), probability=chance)

    def counts(self, observed: Floats) -> dict[str, int]:
        return {
            f"patients with {_LIMIT} or more": int((observed >= PRESERVED).sum()),
            f"patients under {_LIMIT}": int((observed < PRESERVED).sum()),
        }

    def figures(self, estimates: Estimates, observed: Floats) -> Figures:
        preserved, error = FollowUp.complete(observed >= PRESERVED), abs(estimates.value - observed)
        found = {"auc": risk.auc(_rank(estimates), preserved)}
        if estimates.probability is not None:
            found |= risk.calibration(estimates.probability, preserved)
        found |= super().figures(estimates, observed)
        if estimates.to_scale:
            found |= {"within_half": percentage(error <= 0.5), "within_two": percentage(error <= 2)}
        return found

    def compare(self, ours: Estimates, theirs: Estimates, observed: Floats) -> Compared:
        preserved = FollowUp.complete(observed >= PRESERVED)
        gap, tests = risk.auc_difference(_rank(ours), _rank(theirs), preserved)
        gaps = {"auc": gap} | super().compare(ours, theirs, observed)[0]
        if ours.probability is not None and theirs.probability is not None:
            gaps["brier"] = risk.brier_difference(ours.probability, theirs.probability, preserved)
        return gaps, tests

    def headline(self, figures: Figures, patients: str, events: int) -> str:
        auc = shown("auc", figures["auc"])
        return f"AUC {auc} on {patients}, {events:,} of them with {_LIMIT} or more"

    @property
    def note(self) -> str:
        return (
            f"An event is a urea clearance of {_LIMIT} or more. {super().note} A mean error above "
            "0, or observed / expected under 1, overstates kidney function and so risks too little "
            f"dialysis. {NOT_TO_SCALE}"
        )

    def plots(self, models: Models, observed: Floats, prevalences: Sequence[float]) -> Plots:
        """The risk here is that of a low clearance. A model without one puts it at 0 or 1."""
        from nephron.plots.risks import opting_out, roc_and_calibration

        low = FollowUp.complete(observed < PRESERVED)
        risks = {n: 1 - e.probability for n, e in models.items() if e.probability is not None}
        rules = {
            n: risks.get(n, (e.value < PRESERVED).astype(float))
            for n, e in models.items()
            if e.to_scale
        }
        # Those that only rank come last, so that the others keep one colour in every plot.
        ranks = {label: -_rank(models[label]) for label in (*rules, *models)}
        found = {"Finding a low clearance": roc_and_calibration(ranks, risks, low)}
        found |= super().plots(models, observed, prevalences)
        if rules:
            shares = [low.risk, *(prevalences or (0.3, 0.9))]
            found["Opt-out decision curves"] = opting_out(rules, low, shares, _LIMIT)
        return found

    def subgroups(self, estimates: Estimates, observed: Floats, egfr: Floats) -> Groups:
        yield "Not anuric", observed > 0


def _rank(estimates: Estimates) -> Floats:
    return estimates.value if estimates.probability is None else estimates.probability


UREA_CLEARANCE_OUTCOME = UreaClearance(
    title="measured urea clearance",
    quantity=UREA_CLEARANCE,
    cuts=[PRESERVED],
    bar=Bar(
        {
            "auc": Range(0.7),
            "observed_over_expected": Range(0.75, 1.5),
            "mean_error": Range(-0.5, 0.5),
        },
        events=30,
        non_events=30,
        plausible={"auc": Range(0.55)},
    ),
)
