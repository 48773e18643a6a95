"""What every outcome provides: its columns, figures, plots, clinical bands and bar at the gate."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from nephron.contract.columns import Columns, Floats, Indices, Mask
from nephron.contract.followup import FollowUp
from nephron.contract.refusals import Refusals
from nephron.contract.spec import Field, Range, Target
from nephron.engine.calibration import Line
from nephron.statistics import Figures
from nephron.statistics.tables import FigureTable

Observed = TypeVar("Observed", Floats, FollowUp)

LEAST_TO_EVALUATE = (10, 5)  # patients and events, below which there is nothing to compute
NOT_TO_SCALE = "A model that estimates something else, or at another horizon, only ranks patients."


@dataclass(frozen=True)
class Bar:
    """What an evaluation must show before a version may be champion. Figures go by their names.

    limits: the range that each figure must lie in, on at least so many patients and events.
    plausible: a published model outside these points to a fault in the cohort, as a wrong unit.
    higher_is_better, lower_is_better: figures that must not be clearly worse than the champion's.
    """

    limits: Mapping[str, Range]
    patients: int = 100
    events: int = 0
    non_events: int = 0
    plausible: Mapping[str, Range] = field(default_factory=dict)
    higher_is_better: Sequence[str] = ("p30", "auc")
    lower_is_better: Sequence[str] = ("brier", "mae")

    @property
    def size(self) -> str:
        """How large an evaluation must be, in words."""
        needs = {"patients": self.patients, "events": self.events, "non-events": self.non_events}
        return " and ".join(f"{count} {things}" for things, count in needs.items() if count)

    def is_large_enough(self, result: "Performance") -> bool:
        has_events = result.events >= self.events and result.non_events >= self.non_events
        return result.patients >= self.patients and has_events


@dataclass(frozen=True)
class Estimates:
    """A model's `value` for each patient, NaN if refused, with any interval from `low` to `high`.

    probability: that of lying on one side of a measurement's threshold, if the model gives it.
    to_scale: false for another unit or horizon, which can only rank patients.
    """

    value: Floats
    low: Floats | None = None
    high: Floats | None = None
    probability: Floats | None = None
    to_scale: bool = True

    @classmethod
    def joined(cls, size: int, parts: list[tuple[Indices, "Estimates"]]) -> "Estimates":
        """From estimates for some rows each. The other rows are missing."""
        whole = {name: np.full(size, np.nan) for name in parts[0][1]._arrays()}
        for rows, part in parts:
            for name in whole.keys() & (arrays := part._arrays()):
                whole[name][rows] = arrays[name]
        return replace(parts[0][1], **whole)  # type: ignore[arg-type]

    def __getitem__(self, rows: Mask | Indices) -> "Estimates":
        return replace(self, **{name: each[rows] for name, each in self._arrays().items()})  # type: ignore[arg-type]

    @property
    def given(self) -> Mask:
        return ~np.isnan(self.value)

    def _arrays(self) -> dict[str, Floats]:
        return {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}


@dataclass(frozen=True, kw_only=True)
class Performance:
    """How a model did on one group of patients."""

    headline: str
    patients: int
    events: int
    non_events: int
    figures: Figures


Models = Mapping[str, Estimates]  # by label, all on the same patients
Compared = tuple[Figures, dict[str, float]]  # our figures minus theirs, and each paired test's p
Plots = dict[str, Any]  # Matplotlib figures, by title
Groups = Iterator[tuple[str, Mask]]  # each by its title


@dataclass(frozen=True, kw_only=True)
class Outcome(ABC, Generic[Observed]):
    """Something that a model can be measured against. `Risk` and `Measurement` are ready to use.

    `title` reads as in "against measured GFR", `bar` is the gate's, and `years` is the target's.
    """

    title: str
    bar: Bar
    years: float = 0

    def __str__(self) -> str:
        return self.title

    @property
    def target(self) -> Target:
        return Target(self.name, self.years)

    @property
    @abstractmethod
    def name(self) -> str:
        """What a `Target` calls it."""

    @property
    @abstractmethod
    def columns(self) -> list[Field]:
        """What is read from a cohort's file."""

    @property
    def identifying(self) -> list[Field]:
        """The columns that, with a model's inputs, recognise a row in a later file."""
        return self.columns

    def as_recorded(self, columns: Container[str]) -> Self:
        """The outcome that a file with only these columns can show."""
        return self

    @abstractmethod
    def observe(self, columns: Columns, unknown: Refusals, strata: Indices) -> Observed:
        """What happened to each patient. Adds to `unknown` those for whom the file cannot say."""

    def is_estimated_by(self, output: Field) -> bool:
        """Whether the output is on this outcome's scale. Any other can only rank patients."""
        return output.target == self.target

    @abstractmethod
    def estimates(self, outputs: Columns, output: Field) -> Estimates:
        """Picks out of a model's outputs what it says of this outcome."""

    @abstractmethod
    def plain(self, observed: Observed) -> tuple[Floats, Mask]:
        """A number for each patient, for a plugin's `fit`; and who has one."""

    def counts(self, observed: Observed) -> dict[str, int]:
        """Events and then non-events, each under its description. Empty if it has no events."""
        return {}

    def computable(self, observed: Observed) -> bool:
        patients, events = LEAST_TO_EVALUATE
        if len(observed) < patients:
            return False
        return all(count >= events for count in self.counts(observed).values())

    def result(
        self, estimates: Estimates, observed: Observed, who: str = "patients"
    ) -> Performance:
        figures, size = self.figures(estimates, observed), len(observed)
        events, non_events = self.counts(observed).values() or (0, 0)
        headline = self.headline(figures, f"{size:,} {who}", events)
        return Performance(
            headline=headline, patients=size, events=events, non_events=non_events, figures=figures
        )

    @abstractmethod
    def figures(self, estimates: Estimates, observed: Observed) -> Figures: ...

    @abstractmethod
    def main_figures(self, estimates: Estimates, observed: Observed) -> Figures:
        """Those that fit on one line of a table, as for a subgroup."""

    def brief(self, estimates: Estimates, observed: Observed) -> dict[str, float]:
        """The main figures' values. Empty if the patients are too few."""
        found = self.main_figures(estimates, observed) if self.computable(observed) else {}
        return {name: figure.value for name, figure in found.items()}

    @abstractmethod
    def compare(self, ours: Estimates, theirs: Estimates, observed: Observed) -> Compared:
        """Sets our estimates against theirs, on the same patients."""

    @abstractmethod
    def headline(self, figures: Figures, patients: str, events: int) -> str: ...

    @property
    @abstractmethod
    def note(self) -> str:
        """How to read the figures."""

    @property
    def caution(self) -> str:
        """What the figures, or a fit, cannot show for want of a column."""
        return ""

    def describe(self, observed: Observed) -> list[FigureTable]:
        """Tables on the cohort itself."""
        return []

    def groups(self, observed: Observed) -> dict[str, Mask]:
        """The baseline table's columns, beside that of all patients."""
        return {}

    def tables(self, models: Models, observed: Observed) -> list[FigureTable]:
        """Further tables on the models."""
        return []

    @abstractmethod
    def plots(self, models: Models, observed: Observed, prevalences: Sequence[float]) -> Plots:
        """The plots. Any decision curves are at `prevalences`, if there are some."""

    @abstractmethod
    def band(self, values: Floats) -> Indices:
        """The clinical band that each estimate falls in."""

    def subgroups(self, estimates: Estimates, observed: Observed, egfr: Floats) -> Groups:
        """Groups by kidney function. `egfr` is the cohort's own column, or NaN."""
        yield "eGFR under 30", egfr < 30
        yield "eGFR 30 to 60", (egfr >= 30) & (egfr <= 60)
        yield "eGFR over 60", egfr > 60

    @abstractmethod
    def line(self, original: Floats, observed: Observed, age: Floats | None) -> Line:
        """The recalibration of these estimates. `age` is there if the model requires it."""
