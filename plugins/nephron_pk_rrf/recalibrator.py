"""Adapts a version to a site's patients: a line, and a Gaussian process for further markers."""

import re

import numpy as np

from nephron import Field, InvalidRequestError, Options, Parameters, Patients, Recalibrator, Text
from nephron.arrays import Floats
from nephron.residual import PRESERVED
from nephron.validation.support import unusable
from nephron_pk_rrf import quantities as q
from nephron_pk_rrf.inputs import fields_for, values_of
from nephron_pk_rrf.parameters import Local, PkParameters
from nephron_pk_rrf.trainer import supported_ranges, urea_ratio

KNOTS = 16

_NAMES = ", ".join(q.MARKERS)


def inputs(parent: Parameters, settings: Options) -> list[Field]:
    if parent.get("local"):
        message = "this version is recalibrated already; start from the one it was made from"
        raise InvalidRequestError("recalibrated", message, "model")
    markers = [q.MARKERS[name] for name in _markers(settings)]
    return [*fields_for(markers, {}), Field(q.UREA_RATIO, required=False)]


def fit(parameters: Parameters, patients: Patients, clearance: Floats, seed: int) -> Parameters:
    from nephron_pk_rrf.fitting import fit_interval, lay_out, regress

    parent = PkParameters.model_validate(parameters)
    markers = values_of(patients, ["b2m_pre", *_markers(patients.options)])
    values = values_of(patients, parent.supported) | markers
    log_clearance, odds, *_ = parent.predictors(values)
    preserved, weights = (clearance >= PRESERVED).astype(float), np.ones(len(patients))
    smooth = lay_out(markers, KNOTS) if len(markers) > 1 else None
    if np.corrcoef(log_clearance, clearance)[0, 1] < 2 / np.sqrt(len(patients)):
        raise unusable(
            "urea_clearance does not rise with its estimate in these patients; check the columns"
        )
    line, left_out = regress("log", clearance, log_clearance[:, None], weights, smooth, values)
    logistic, _ = regress("logit", preserved, odds[:, None], weights, smooth, values)
    ranges = supported_ranges(markers)
    (low, high), (lowest, highest) = ranges["b2m_pre"], parent.supported["b2m_pre"]
    # Above the local patients' levels, a line can only go on towards no function.
    ranges["b2m_pre"] = (max(low, lowest), min(high, highest) if smooth else highest)
    changes = {
        "local": Local(smooth=smooth, log_clearance=line, logit_preserved=logistic),
        "interval": fit_interval(left_out, clearance, weights),
        "prevalence_low": float(1 - preserved.mean()),
        "urea_ratio": urea_ratio(patients, parent.urea_ratio),
        "supported": parent.supported | ranges,
    }
    return parent.model_copy(update=changes).model_dump()


def _markers(settings: Options) -> list[str]:
    named = set(re.findall(r"\w+", settings.get("markers", "").casefold()))
    if named - q.MARKERS.keys():
        raise InvalidRequestError("bad_setting", f"markers must be among {_NAMES}", "markers")
    return [name for name in q.MARKERS if name in named]


RECALIBRATOR = Recalibrator(
    fit,
    inputs,
    settings=[Field(Text("markers", f"Any of {_NAMES}, before dialysis"))],
    min_patients=50,
    min_events=15,
)
