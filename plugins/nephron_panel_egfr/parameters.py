"""What a version holds. It is checked in full, as a site may register a panel fitted elsewhere."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from nephron.contract.strict import Strict
from nephron_panel_egfr.markers import LEAST, MOST, quantity
from nephron_panel_egfr.paper_methods import NEIGHBOURS, NINE

METHODS = ["mixture", "least-squares", *NINE]
ADULTS = (18.0, 120.0)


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
        return max(LEAST, (len(self.markers) + 1) // 2)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        size, covariance = len(self.markers), np.array(self.covariance)
        if len(set(self.names)) < size or any(
            quantity(m.name, m.unit).unit != m.unit for m in self.markers
        ):
            raise ValueError("name each marker once, and a known one in Nephron's own unit")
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
