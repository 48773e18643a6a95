"""How estimates of each target are judged: one module for each, with the same few names."""

from collections.abc import Iterator
from typing import Protocol

from nephron.columns import Floats, Mask
from nephron.spec import Target
from nephron.statistics import Figures
from nephron.validation.cohort import Records
from nephron.validation.estimates import Estimates
from nephron.validation.targets import clearance, gfr, krt


class Yardstick(Protocol):
    HEADLINE: str  # a format, of `patients`, `events` and the figures
    NOTE: str  # under the figures

    def figures(self, estimates: Estimates, outcome: Floats) -> Figures: ...

    def brief(self, estimates: Estimates, outcome: Floats) -> dict[str, float]:
        """The main figures, without intervals."""

    def side_by_side(self, ours: Estimates, theirs: Estimates, outcome: Floats) -> list[Figures]:
        """Our figures, theirs, and ours minus theirs."""

    def paired_tests(
        self, ours: Estimates, theirs: Estimates, outcome: Floats
    ) -> dict[str, float]: ...

    def bands(self, records: Records, estimates: Estimates) -> Iterator[tuple[str, Mask]]:
        """Subgroups by kidney function."""

    def line(self, original: Floats, outcome: Floats) -> tuple[float, float]:
        """The intercept and slope for `nephron.calibration.adjust`."""


_YARDSTICKS: dict[str, Yardstick] = {"mgfr": gfr, "krt": krt, "urea_clearance": clearance}


def yardstick(target: Target) -> Yardstick:
    return _YARDSTICKS[target.name]
