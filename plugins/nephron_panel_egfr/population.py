"""Nine simulated studies, shaped by the figures that Fino et al. 2024 give in their text.

A log marker is its level plus its slope times an apparent log GFR: the measured one, with errors
of the study, of the patient, of the marker's family and of the marker itself.
"""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import brentq

from nephron.arrays import Floats, Indices
from nephron.quantities import MGFR
from nephron_panel_egfr.markers import KNOWN

SCALES = Path(__file__).with_name("scales.json")  # written by the recipe
HEALTHY_GFR = 100
PAPER_SIZE = 3554

# Mean and SD of measured GFR. The paper gives the first and the last; we spaced the others.
STUDIES = (
    *((33.0, 11.6), (46, 17), (58, 19), (63, 17), (72, 19)),
    *((78, 21), (85, 25), (91, 25), (96.1, 14.6)),
)
# The paper's mean correlation with measured GFR within a study.
CORRELATIONS = {
    "creatinine": -0.58,
    "cystatin_c": -0.73,
    "b2m": -0.72,
    "btp": -0.61,
    "pseudouridine": -0.74,
    "acetylthreonine": -0.71,
    "phenylacetylglutamine": -0.41,
    "tryptophan": 0.30,
}
# Ours: the slopes that no cohort at hand gives, and the errors' SDs, in log GFR.
_SLOPES = {
    "btp": -0.85,
    "pseudouridine": -0.75,
    "acetylthreonine": -0.65,
    "phenylacetylglutamine": -1.0,
    "tryptophan": 0.2,
}
_PROTEINS = ("cystatin_c", "b2m", "btp")
_PATIENT_SD, _FAMILY_SD, _STUDY_SD = 0.15, 0.08, 0.06
_STUDY_SHARE = 0.35  # a marker's offset in a study, as a share of its own error


class SimulatedCohort(NamedTuple):
    markers: Floats  # logs, in the order of KNOWN
    gfr: Floats  # logs
    study: Indices

    def frame(self) -> pl.DataFrame:
        """As a lab's file would be, and marked as simulated."""
        headers = [f"{each.name} [{each.unit}]" for each in (*KNOWN.values(), MGFR)]
        values = np.exp(np.column_stack([self.markers, self.gfr]))
        return pl.DataFrame(values, headers, orient="row").with_columns(simulated=pl.lit("yes"))


def draw(
    size: int, draws: np.random.Generator, studies: Sequence[int] = range(len(STUDIES))
) -> SimulatedCohort:
    levels, slopes, own_sd, offsets = _markers()
    study = draws.choice(studies, size)
    centres, spreads = _log_gfr()
    gfr = draws.normal(centres[study], spreads[study])
    family = draws.normal(0, _FAMILY_SD, (size, 2))[:, [int(n in _PROTEINS) for n in KNOWN]]
    shared = draws.normal(gfr - np.log(HEALTHY_GFR), _PATIENT_SD)[:, None]
    apparent = shared + offsets[study] + family + draws.normal(0, own_sd, (size, len(KNOWN)))
    return SimulatedCohort(levels + slopes * apparent, gfr, study)


@cache
def marker_sd() -> Floats:
    return np.asarray(draw(100_000, np.random.default_rng(0)).markers.std(axis=0))


def _log_gfr() -> tuple[Floats, Floats]:
    mean, sd = np.transpose(STUDIES)
    variance = np.log1p((sd / mean) ** 2)
    return np.log(mean) - variance / 2, np.sqrt(variance)


@cache
def _markers() -> tuple[Floats, Floats, Floats, Floats]:
    scales = {n: [1, slope] for n, slope in _SLOPES.items()} | json.loads(SCALES.read_text())
    healthy, slopes = np.transpose([scales[name] for name in KNOWN])
    spreads = _log_gfr()[1]

    def correlation(own_sd: float) -> float:
        noise = _PATIENT_SD**2 + _FAMILY_SD**2 + own_sd**2
        return float(np.mean(spreads / np.sqrt(spreads**2 + noise)))

    targets = [abs(CORRELATIONS[name]) for name in KNOWN]
    own_sd = np.array([brentq(lambda sd, r=r: correlation(sd) - r, 0, 5) for r in targets])
    fixed = np.random.default_rng(0)  # the studies are the same in every draw
    offsets = fixed.normal(0, _STUDY_SHARE * own_sd, (len(STUDIES), len(KNOWN)))
    offsets += fixed.normal(0, _STUDY_SD, (len(STUDIES), 1))
    return np.log(healthy), slopes, own_sd, offsets - offsets.mean(axis=0)
