"""A fitted panel: from log markers, some of them missing, to log GFR by the version's method."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nephron.columns import Floats, Mask
from nephron_panel_egfr.joint import Joint, by_pattern, chi_square
from nephron_panel_egfr.mixture import Mixture, Posterior
from nephron_panel_egfr.paper_methods import DETECTORS, ESTIMATORS
from nephron_panel_egfr.parameters import PanelParameters

_CACHED_BYTES = 64e6  # of tables, one for each pattern of missing markers
_DISCORD_BY_CHANCE = 1e-6
_WIDEST = 2  # times the error of a patient whose markers agree


class Sample(NamedTuple):
    """Patients as arrays."""

    markers: Floats  # logs, NaN where missing
    terms: Floats  # what the rows of the mean multiply

    @classmethod
    def of(cls, markers: Floats, *age_and_sex: Floats | Mask) -> "Sample":
        return cls(markers, np.column_stack([np.ones(len(markers)), *age_and_sex]))


class Estimates(NamedTuple):
    """In log GFR, and NaN for a patient with too few markers."""

    gfr: Floats
    sd: Floats
    mixture: Floats  # its estimate, which shows where another method has gone astray
    discordant: Mask  # the markers disagree too much for any estimate
    discounted: Mask


class Panel:
    def __init__(self, fitted: PanelParameters) -> None:
        self.fitted, size = fitted, len(fitted.markers)
        self.mean = np.array(fitted.mean)
        neighbours = np.reshape(fitted.neighbours, (-1, size))
        self.joint = Joint(np.array(fitted.covariance), np.array(fitted.limits), neighbours)
        self._mixture = lru_cache(int(_CACHED_BYTES / (4 * size**5)))(self._mixture_of)

    def estimate(self, sample: Sample) -> Estimates:
        centres = sample.terms @ self.mean
        x = sample.markers - centres[:, 1:]
        gfr, sd, mixed = np.full((3, len(x)), np.nan)
        discordant, discounted = np.zeros(len(x), bool), np.zeros(x.shape, bool)
        for present, rows in by_pattern(~np.isnan(x)):
            if present.sum() >= self.fitted.least_markers:
                mixture, cells = self._mixture(present.tobytes()), (rows[:, None], present)
                joint, posterior = mixture.joint, mixture(values := x[cells])
                estimate, discounted[cells] = self._by_method(joint, values, posterior)
                # The posterior's expected squared error of this estimate, whichever method gave it.
                variance = posterior.variance + (estimate - posterior.mean) ** 2
                gfr[rows], sd[rows], mixed[rows] = estimate, np.sqrt(variance), posterior.mean
                discordant[rows] = (variance > _WIDEST**2 * joint.residual_variance) | (
                    posterior.discord > chi_square(joint.size - 1, _DISCORD_BY_CHANCE)
                )
        return Estimates(centres[:, 0] + gfr, sd, centres[:, 0] + mixed, discordant, discounted)

    def _mixture_of(self, present: bytes) -> Mixture:
        return Mixture(self.joint.of(np.frombuffer(present, bool)))

    def _by_method(self, joint: Joint, x: Floats, posterior: Posterior) -> tuple[Floats, Mask]:
        match self.fitted.method.split("+"):
            case [detector, estimator]:
                screened = DETECTORS[detector](joint, x)
                return ESTIMATORS[estimator](joint, screened), screened.discounted
            case ["least-squares"]:
                return x @ joint.weights, np.zeros(x.shape, bool)
        return posterior.mean, posterior.misleading > 0.5
