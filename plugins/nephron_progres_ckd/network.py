"""A naive Bayes network and its calibration: what a version holds, and inference on it."""

from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from nephron import Category, Range
from nephron.arrays import Floats, Indices, expit
from nephron.contract.strict import Strict
from nephron_progres_ckd.variables import KINDS

# Which risk a version gives: see `estimator._RISK_NOTES`.
Labelling: TypeAlias = Literal["competing-death", "no-deaths", "paper"]

_SMALLEST = 1e-12  # an imported table may hold a 0, whose log no sum would survive


class Node(Strict):
    """P(bin | event) and P(bin | no event). A category has a bin for each word, and no cuts."""

    cuts: list[float] = Field(default_factory=list)
    given_event: list[float]
    given_none: list[float]

    @model_validator(mode="after")
    def _is_a_table(self) -> Self:
        if self.cuts != sorted(set(self.cuts)):
            raise ValueError("cuts must ascend")
        if any(min(c) < 0 or abs(sum(c) - 1) > 1e-3 for c in (self.given_event, self.given_none)):
            raise ValueError("each column of probabilities must add up to 1")
        return self

    def bins(self, values: Floats) -> Indices:
        """A missing value gets the bin after the last."""
        size = len(self.given_event)
        found = np.zeros(len(values), np.uint8)
        for cut in self.cuts or range(1, size):
            found += values >= cut
        found += np.isnan(values).view(np.uint8) * np.uint8(size)
        return found

    @cached_property
    def table(self) -> Floats:
        return np.maximum([self.given_event, self.given_none], _SMALLEST)

    @cached_property
    def weights(self) -> Floats:
        """The log likelihood ratio of each bin, and then 0 for a missing value."""
        return np.append(np.log(self.table[0] / self.table[1]), 0)


class LogitCalibration(Strict):
    """logit = the prior's + intercept + exp(log_slope) x the sum of the weights.

    Naive Bayes counts related findings twice, and how much depends on which are there. So each
    missing variable adds its own pair to the intercept and the log slope. And each variable's
    weights are multiplied by its power, so that one which repeats no other need not be shrunk.
    """

    intercept: float = 0
    log_slope: float = 0
    missing: dict[str, tuple[float, float]] = Field(default_factory=dict)
    powers: dict[str, PositiveFloat] = Field(default_factory=dict)


class NaiveBayes(Strict):
    """The network of one setting, with the range of eGFR that it covers."""

    prior: float = Field(gt=0, lt=1)
    egfr: tuple[float, float]  # from, and below
    nodes: dict[str, Node]
    calibration: LogitCalibration = LogitCalibration()

    @model_validator(mode="after")
    def _has_known_nodes(self) -> Self:
        for name, node in self.nodes.items():
            if not (kind := KINDS.get(name)):
                raise ValueError(f"there is no variable {name!r}")
            size = len(kind.values) if isinstance(kind, Category) else len(node.cuts) + 1
            if {len(node.given_event), len(node.given_none)} != {size} or size > 100:
                raise ValueError(f"{name} needs {size} probabilities in each column")
        return self

    @cached_property
    def covered(self) -> Range:
        return Range(at_least=self.egfr[0], below=self.egfr[1])

    def bins(self, values: dict[str, Floats]) -> dict[str, Indices]:
        return {name: node.bins(values[name]) for name, node in self.nodes.items()}

    @cached_property
    def intercept(self) -> float:
        """The logit for a patient with nothing missing, whose weights add up to 0."""
        return float(np.log(self.prior / (1 - self.prior)) + self.calibration.intercept)

    @cached_property
    def weights(self) -> dict[str, Floats]:
        """Each node's weights, times its power."""
        powers = self.calibration.powers
        return {name: powers.get(name, 1) * node.weights for name, node in self.nodes.items()}

    @cached_property
    def extreme_weights(self) -> dict[str, Floats]:
        """`weights` twice: with the lowest for a missing value, and then with the highest."""
        known = {name: weights[:-1] for name, weights in self.weights.items()}
        return {name: np.array([[*w, w.min()], [*w, w.max()]]) for name, w in known.items()}

    def risk(self, bins: dict[str, Indices]) -> Floats:
        """The risk, calibrated for each patient's pattern of missing values."""
        own, size = self.calibration, len(next(iter(bins.values())))
        evidence, shifts = np.zeros(size), np.zeros((2, size))
        for name, node in self.nodes.items():
            evidence += self.weights[name].take(bins[name])
            if name in own.missing and (missing := bins[name] == len(node.given_event)).any():
                shifts += np.array(own.missing[name])[:, None] * missing
        return expit(self.intercept + shifts[0] + np.exp(own.log_slope + shifts[1]) * evidence)

    def impacts(self, name: str) -> Floats:
        """Each bin's normalised likelihood, P(finding | event) / P(finding)."""
        event, none = self.nodes[name].table
        return np.asarray(event / (self.prior * event + (1 - self.prior) * none))

    def information(self, name: str, risk: Floats) -> Floats:
        """In nats: how far knowing the variable is expected to cut the outcome's entropy."""
        event, none = self.nodes[name].table[:, :, None]
        either = risk * event + (1 - risk) * none
        gains = risk * event * np.log(event / either) + (1 - risk) * none * np.log(none / either)
        return np.asarray(np.maximum(sum(gains), 0))


class ProgresParameters(Strict):
    months: Literal[6, 24]
    summary: Literal["latest", "mean"]
    networks: dict[Literal["any", "primary-care", "kidney-clinic"], NaiveBayes] = Field(
        min_length=1
    )
    notes: list[str] = Field(default_factory=list)
    # The defaults are what a version that was stored without these keys has always done.
    labelling: Labelling = "paper"
    bounds: Literal["any-supplied", "all-supplied"] = "all-supplied"
