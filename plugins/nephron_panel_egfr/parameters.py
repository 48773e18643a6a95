"""What a version holds. It is checked in full, as a site may register a panel fitted elsewhere."""

from collections.abc import Sequence
from itertools import compress
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from nephron.arrays import Mask
from nephron.contract.strict import Strict
from nephron.quantities import CREATININE, CYSTATIN_C
from nephron_panel_egfr.markers import LEAST, MOST, quantity
from nephron_panel_egfr.paper_methods import NEIGHBOURS, NINE

METHODS = ["mixture", "least-squares", *NINE]
ADULTS = (18.0, 120.0)
ROUTINE = (CREATININE.name, CYSTATIN_C.name)  # what most labs measure


class Marker(Strict):
    name: str
    unit: str


class PanelParameters(Strict):
    markers: list[Marker] = Field(min_length=LEAST, max_length=MOST)
    method: str = "mixture"
    # Of log GFR, and then each log marker. With age and sex, `mean` has a row for each of 1, age
    # and being a woman, and `covariance` is that of the residuals.
    mean: list[list[float]]
    covariance: list[list[float]]
    # These two are deviations from the mean, and so follow it when a version is adapted.
    limits: list[list[float]]
    neighbours: Sequence[list[float]] = ()
    interval: tuple[float, float] = (-1.645, 1.645)  # in posterior SDs
    # These two are off unless stated, so that versions without them keep their answers.
    sufficient: Sequence[str] = ()  # markers that together do in place of half the panel
    doubts_pairs: bool = False  # whether the interval from two markers allows that one misleads
    supported: tuple[float, float]  # of the estimate
    ages: tuple[float, float] = ADULTS
    population: str = "Adults like those that it was fitted on"
    notes: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        return [marker.name for marker in self.markers]

    @property
    def uses_age_and_sex(self) -> bool:
        return len(self.mean) > 1

    @property
    def least_markers(self) -> int:
        return _half(len(self.markers))

    @property
    def needs(self) -> str:
        """The markers that a patient must have, in words."""
        instead = f"{' and '.join(self.sufficient)}, or " if self.sufficient else ""
        return f"{instead}at least {self.least_markers}"

    def is_enough(self, present: Mask) -> bool:
        """Whether a patient with these markers is scored."""
        given = set(compress(self.names, present))
        suffices = bool(self.sufficient) and given.issuperset(self.sufficient)
        return suffices or len(given) >= self.least_markers

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        size, covariance = len(self.markers), np.array(self.covariance)
        if len(set(self.names)) < size or any(
            quantity(m.name, m.unit).unit != m.unit for m in self.markers
        ):
            raise ValueError("name each marker once, and a known one in Nephron's own unit")
        if self.sufficient and not (
            len(set(self.sufficient)) >= LEAST and set(self.sufficient) <= set(self.names)
        ):
            raise ValueError(f"sufficient must name at least {LEAST} of the markers, or none")
        if self.method not in METHODS:
            raise ValueError(f"method must be one of {', '.join(METHODS)}")
        if np.shape(self.mean) not in ((1, size + 1), (3, size + 1)):
            raise ValueError("mean needs 1 or 3 rows, each with GFR and then every marker")
        if covariance.shape != (size + 1, size + 1) or not np.allclose(covariance, covariance.T):
            raise ValueError("covariance must be symmetric, over GFR and then every marker")
        if np.linalg.eigvalsh(covariance)[0] <= 0:
            raise ValueError("covariance must be positive definite")
        if np.shape(self.limits) != (2, size) or {len(row) for row in self.neighbours} - {size}:
            raise ValueError("limits needs 2 rows; they and neighbours have every marker")
        if self.method.endswith("knn") and len(self.neighbours) < NEIGHBOURS:
            raise ValueError(f"a knn method needs at least {NEIGHBOURS} neighbours")
        if not self.interval[0] < 0 < self.interval[1]:
            raise ValueError("interval must run from below 0 to above it")
        return self


def sufficient_among(names: Sequence[str], wanted: Sequence[str] = ROUTINE) -> list[str]:
    """`wanted`, if the panel has them all and would otherwise ask for more; or else none."""
    return list(wanted) if set(wanted) <= set(names) and len(wanted) < _half(len(names)) else []


def _half(size: int) -> int:
    return max(LEAST, (size + 1) // 2)
