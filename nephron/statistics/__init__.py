"""How well estimates match what was measured. Imported on first use, as it loads scipy."""

from dataclasses import dataclass

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Figure:
    """A statistic, with its 95% confidence interval where it has one."""

    value: float
    low: float | None = None
    high: float | None = None


Figures = dict[str, Figure]
