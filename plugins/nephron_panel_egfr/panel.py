"""A fitted panel: from log markers, some of them missing, to log GFR by the version's method."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nephron.arrays import Floats, Indices, Mask, by_pattern
from nephron_panel_egfr.joint import Joint, chi_square, most_discounted
from nephron_panel_egfr.mixture import Mixture
from nephron_panel_egfr.paper_methods import DETECTORS, ESTIMATORS
from nephron_panel_egfr.parameters import PanelParameters

_CACHED_BYTES = 64_000_000  # of tables, one for each pattern of missing markers
_DISCORD_BY_CHANCE = 1e-6
_PAIR = 2
_WIDEST = 2  # times the error of a patient whose markers agree


class LogMarkers(NamedTuple):
    """Patients' markers, with what else their mean depends on."""

    markers: Floats  # logs, NaN where missing
    terms: Floats  # what the rows of the mean multiply

    @classmethod
    def of(cls, markers: Floats, *age_and_sex: Floats | Mask) -> "LogMarkers":
        return cls(markers, np.column_stack([np.ones(len(markers)), *age_and_sex]))


class PanelEstimates(NamedTuple):
    """In log GFR, and NaN for a patient with too few markers."""

    gfr: Floats
    sd: Floats
    widest: Floats  # the largest SD at which the markers still count as agreeing
    discounted: Mask

    @property
    def discordant(self) -> Mask:
        return self.sd > self.widest


class Panel:
    """Estimates log GFR from one version's parameters."""

    def __init__(self, fitted: PanelParameters) -> None:
        self.fitted, size = fitted, len(fitted.markers)
        self.mean = np.array(fitted.mean)
        neighbours = np.reshape(fitted.neighbours, (-1, size))
        self.joint = Joint(np.array(fitted.covariance), np.array(fitted.limits), neighbours)
        self._mixture = lru_cache(_CACHED_BYTES // (12 * size**4))(self._mixture_of)

    def estimate(self, sample: LogMarkers, mixed: PanelEstimates | None = None) -> PanelEstimates:
        """`mixed` saves work where several methods were fitted on the same patients."""
        mixed = mixed or self.mix(sample)
        if self.fitted.method == "mixture":
            return mixed
        gfr, discounted = self._by_method(sample)
        # The posterior's expected squared error of this estimate.
        return PanelEstimates(gfr, np.hypot(mixed.sd, gfr - mixed.gfr), mixed.widest, discounted)

    def gfr(self, sample: LogMarkers) -> Floats:
        """The estimate alone, for which the paper's methods need no mixture."""
        is_mixture = self.fitted.method == "mixture"
        return self.mix(sample).gfr if is_mixture else self._by_method(sample)[0]

    def mix(self, sample: LogMarkers) -> PanelEstimates:
        """By the mixture, whatever the version's method."""
        gfr, sd, widest = np.full((3, len(sample.markers)), np.nan)
        discounted = np.zeros(sample.markers.shape, bool)
        for present, rows, centre, x in self._groups(sample):
            mixture = self._mixture(present.tobytes(), most_discounted(present.sum()))
            joint, posterior = mixture.joint, mixture(x)
            gfr[rows], sd[rows] = centre + posterior.mean, np.sqrt(posterior.variance)
            if joint.size == _PAIR and self.fitted.doubts_pairs:
                # Two markers cannot show which one misleads. To guess would favour the commoner
                # GFR and hide disease, so the estimate stays, and its error allows for either.
                either = self._mixture(present.tobytes(), 1)(x)
                sd[rows] = np.sqrt(either.variance + (either.mean - posterior.mean) ** 2)
            unexplained = posterior.discord > chi_square(joint.size - 1, _DISCORD_BY_CHANCE)
            widest[rows] = np.where(unexplained, 0, _WIDEST * np.sqrt(joint.residual_variance))
            discounted[rows[:, None], present] = posterior.misleading > 0.5
        return PanelEstimates(gfr, sd, widest, discounted)

    def _by_method(self, sample: LogMarkers) -> tuple[Floats, Mask]:
        gfr, discounted = np.full(len(sample.markers), np.nan), np.zeros(sample.markers.shape, bool)
        detector, _, estimator = self.fitted.method.partition("+")
        for present, rows, centre, x in self._groups(sample):
            joint = self.joint.of(present)
            if estimator:
                screened = DETECTORS[detector](joint, x)
                gfr[rows] = centre + ESTIMATORS[estimator](joint, screened)
                discounted[rows[:, None], present] = screened.discounted
            else:
                gfr[rows] = centre + x @ joint.weights
        return gfr, discounted

    def _groups(self, sample: LogMarkers) -> Iterator[tuple[Mask, Indices, Floats, Floats]]:
        """For each large enough set of markers: who has it, their mean log GFR, and their `x`."""
        for present, rows in by_pattern(~np.isnan(sample.markers)):
            if self.fitted.is_enough(present):
                centres = sample.terms[rows] @ self.mean
                x = sample.markers[rows] - centres[:, 1:]
                yield present, rows, centres[:, 0], x[:, present]

    def _mixture_of(self, present: bytes, most: int) -> Mixture:
        return Mixture(self.joint.of(np.frombuffer(present, bool)), most)
