"""An outcome that is an event by some horizon, in patients who may first die or be lost."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from nephron.contract.columns import Columns, Floats, Indices, Labels, Mask
from nephron.contract.followup import FEWEST_FOLLOWED, FollowUp
from nephron.contract.horizons import Horizon
from nephron.contract.refusals import Refusals, unusable
from nephron.contract.spec import Category, Field, Range
from nephron.engine.calibration import Line
from nephron.outcomes import risk_tables
from nephron.outcomes.outcome import NOT_TO_SCALE, Bar, Compared, Estimates, Models, Outcome, Plots
from nephron.outcomes.risk_checks import check_known, check_times
from nephron.outcomes.risk_line import fit_line
from nephron.quantities import DEATH, FOLLOWUP, KRT
from nephron.statistics import Figure, Figures, risk
from nephron.statistics.tables import FigureTable, shown

BAR = Bar(
    {
        "auc": Range(0.7),
        "observed_over_expected": Range(0.7, 1.4),
        "calibration_slope": Range(0.6, 1.6),
        "ipa": Range(0),
    },
    patients=0,
    events=100,
    non_events=50,
    plausible={"auc": Range(0.55), "observed_over_expected": Range(0.25, 4)},
)
IGNORING = ", ignoring {}"  # ends a stored headline, where the promotion gate looks for it
KRT_TITLE = "kidney replacement"
_BANDS = (0.05, 0.1, 0.2, 0.4)  # where a horizon has no thresholds of its own
_MAX_BIAS = 1.1  # in the share with an event, from dropping those who were lost


@dataclass(frozen=True, kw_only=True)
class Risk(Outcome[FollowUp]):
    """An event by a horizon, read from the flag `event`, which names it, and from `followup`.

    `competing` are the flags of other events that end follow-up. `thresholds` holds, for each
    horizon in years, the risks at which clinicians act.
    """

    event: Category
    competing: Sequence[Field] = (Field(DEATH, required=False),)
    thresholds: Mapping[float, Sequence[float]] = field(default_factory=dict)
    bar: Bar = BAR
    unrecorded: Sequence[str] = ()  # the competing events for which the cohort has no column

    def __str__(self) -> str:
        return f"{self.title} within {self._period}"

    @property
    def name(self) -> str:
        return self.event.name

    @property
    def columns(self) -> list[Field]:
        return [*self._causes, Field(FOLLOWUP)]

    @property
    def identifying(self) -> list[Field]:
        return [self._causes[0], Field(FOLLOWUP)]

    def as_recorded(self, columns: Container[str]) -> Self:
        absent = [cause.name for cause in self.competing if cause.name not in columns]
        competing = [cause for cause in self.competing if cause.name in columns]
        return replace(self, competing=competing, unrecorded=absent)

    def observe(self, columns: Columns, unknown: Refusals, strata: Indices) -> FollowUp:
        names, codes = [cause.name for cause in self._causes], np.zeros(unknown.size, np.intp)
        possible = {"rows": np.ones(unknown.size, bool)}
        for code, cause in enumerate(self._causes, 1):
            flags, open_ = columns[cause.name].values, codes == 0
            unknown.add_missing(open_ & (flags == ""), cause, [])
            possible[f"rows where {cause.name} is not no"] = open_ & (flags != "no")
            codes[open_ & (flags == "yes")] = code
        for who, rows in possible.items():
            check_known(unknown, rows, who)
        ending, time = Labels(["", *names], codes), columns[FOLLOWUP.name].values
        followup = FollowUp(time, ending, self.name, self.years, strata)
        check_times(followup[unknown.accepted], self._period)
        return followup

    def estimates(self, outputs: Columns, output: Field) -> Estimates:
        return Estimates(outputs[output.name].values, to_scale=self.is_estimated_by(output))

    def plain(self, observed: FollowUp) -> tuple[Floats, Mask]:
        """1 for an event and 0 for none. Raises if dropping the lost would overstate the risk."""
        known = ~observed.lost
        for rows in observed.by_stratum():
            share, true = observed.event[rows][known[rows]].mean(), observed[rows].risk
            if share > _MAX_BIAS * true:
                raise unusable(
                    f"too many patients leave before {self._period}: {share:.2%} of the rest have "
                    f"an event, where the risk is {true:.2%}. This plugin's fit would drop them; "
                    "give it takes_followup=True, or use a shorter horizon"
                )
        return observed.event.astype(float), known

    def counts(self, observed: FollowUp) -> dict[str, int]:
        events, followed = int(observed.event.sum()), f"patients followed for {self._period}"
        if (fewest := observed.fewest_followed) < FEWEST_FOLLOWED:
            where = " in one stratum" if len(observed.by_stratum()) > 1 else ""
            return {"events": events, followed + where: int(fewest)}
        if observed.lost.any():
            return {"events": events, followed: int(observed.followed.sum())}
        return {"events": events, "non-events": len(observed) - events}

    def figures(self, estimates: Estimates, observed: FollowUp) -> Figures:
        found = {"auc": risk.auc(estimates.value, observed)}
        if estimates.to_scale:
            found |= risk.calibration(estimates.value, observed)
            youden = map(Figure, risk.youden(estimates.value, observed))
            found |= zip(("youden_cut_off", "sensitivity", "specificity"), youden, strict=True)
        return found

    def main_figures(self, estimates: Estimates, observed: FollowUp) -> Figures:
        if estimates.to_scale:
            return risk.summary(estimates.value, observed)
        events = Figure(int(observed.event.sum()))
        return {"events": events, "auc": risk.auc(estimates.value, observed)}

    def compare(self, ours: Estimates, theirs: Estimates, observed: FollowUp) -> Compared:
        gap, tests = risk.auc_difference(ours.value, theirs.value, observed)
        gaps = {"auc": gap}
        if ours.to_scale and theirs.to_scale:
            gaps["brier"] = risk.brier_difference(ours.value, theirs.value, observed)
        return gaps, tests

    def headline(self, figures: Figures, patients: str, events: int) -> str:
        auc, ratio = (shown(name, figures[name]) for name in ("auc", "observed_over_expected"))
        said = f"AUC {auc} and observed / expected {ratio} on {patients} with {events:,} events"
        return said + "".join(map(IGNORING.format, self.unrecorded))

    @property
    def note(self) -> str:
        competing = " or ".join(cause.name for cause in self.competing)
        return (
            "The observed risk is Aalen-Johansen's. Every patient counts: those lost before the "
            "horizon pass their weight on to those still followed. "
            + (competing and f"A patient whose follow-up ended in {competing} had no event. ")
            + f"Observed / expected under 1 means that the risk is overstated. {NOT_TO_SCALE}"
        )

    @property
    def caution(self) -> str:
        if not self.unrecorded:
            return ""
        world = "nobody dies" if list(self.unrecorded) == [DEATH.name] else "that never happens"
        return (
            f"The file records no {' or '.join(self.unrecorded)}, so this is the risk in a "
            f"world in which {world}. The real risk is lower, most of all for the old."
        )

    def describe(self, observed: FollowUp) -> list[FigureTable]:
        return [risk_tables.follow_up(observed, self._titles, self._period)]

    def groups(self, observed: FollowUp) -> dict[str, Mask]:
        return risk_tables.endings(observed, self._titles)

    def tables(self, models: Models, observed: FollowUp) -> list[FigureTable]:
        risks, cuts = _risks(models), self.thresholds.get(self.years, ())
        found = [risk_tables.at_threshold(risks, observed, threshold) for threshold in cuts]
        return [*found, risk_tables.referral(risks, observed)] if self.event == KRT else found

    def plots(self, models: Models, observed: FollowUp, prevalences: Sequence[float]) -> Plots:
        from nephron.plots import risks as plots

        risks, share = _risks(models), observed.risk
        ranks = risks | {label: estimates.value for label, estimates in models.items()}
        shares = [share, *(prevalences or [share / 2, min(2 * share, (1 + share) / 2)])]
        marked = self.thresholds.get(self.years, ())
        return {
            "Discrimination and calibration": plots.roc_and_calibration(ranks, risks, observed),
            "Decision curves": plots.decision_curves(risks, observed, shares, marked),
            "Events over time": plots.cumulative_incidence(observed, self._titles),
        }

    def band(self, values: Floats) -> Indices:
        return np.digitize(values, self.thresholds.get(self.years, _BANDS))

    def line(self, original: Floats, observed: FollowUp, age: Floats | None) -> Line:
        return fit_line(original, observed, age)

    @property
    def _causes(self) -> list[Field]:
        """In the order in which they are believed. Whoever had two of them died last."""
        return sorted([Field(self.event), *self.competing], key=lambda f: f.name == DEATH.name)

    @property
    def _titles(self) -> dict[str, str]:
        others = {f.name: KRT_TITLE if f.kind == KRT else f.name for f in self.competing}
        titles = {self.name: self.title} | {n: f"{title} first" for n, title in others.items()}
        return {name: title[0].upper() + title[1:] for name, title in titles.items()}

    @property
    def _period(self) -> str:
        return str(Horizon.of(self.years))


def _risks(models: Models) -> dict[str, Floats]:
    return {label: estimates.value for label, estimates in models.items() if estimates.to_scale}
