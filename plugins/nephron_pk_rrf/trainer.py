"""Fits the basic or the clearance-based equation, on simulated patients or on real ones."""

import math
from collections.abc import Mapping

import numpy as np

from nephron import Category, Field, Options, Parameters, Patients, Trainer
from nephron.arrays import Floats
from nephron.quantities import SIMULATED
from nephron.residual import MEASURED_CLEARANCE, PRESERVED, SESSIONS
from nephron.validation.support import dense_range, unusable
from nephron_pk_rrf import quantities as q
from nephron_pk_rrf.inputs import equation_fields, reduction_ratio, screen, values_of
from nephron_pk_rrf.parameters import Ends, PkParameters

PAPERS_PREVALENCE = 0.7
KNOTS = 64

_EQUATION = Category("equation", "Which of the paper's two; basic if not given", list(q.INPUTS))


def inputs(settings: Options) -> list[Field]:
    equation = settings.get("equation", "basic")
    truth = [q.DIALYTIC_CLEARANCE] if equation == "clearance" else []
    optional = [Field(kind, required=False) for kind in (*truth, q.UREA_RATIO)]
    return [*equation_fields(equation, {}), *optional, Field(SIMULATED, required=False)]


def fit(patients: Patients, clearance: Floats, seed: int) -> Parameters:
    from nephron_pk_rrf.fitting import fit_interval, lay_out, regress

    equation = patients.options.get("equation", "basic")
    values = values_of(patients, (kind.name for kind in q.INPUTS[equation]))
    preserved = clearance >= PRESERVED
    observed = 1 - preserved.mean()
    # A simulated mix is only what somebody typed, and a healthy one would overstate every result.
    usual = PAPERS_PREVALENCE if (patients["simulated"] == "yes").any() else observed
    prevalence = patients.options.get("prevalence_low", usual)
    weights = np.where(preserved, (1 - prevalence) / (1 - observed), prevalence / observed)

    smooth = lay_out(values, KNOTS)
    places = smooth.place(values)
    given = (places, weights, smooth, values)
    log_clearance, left_out = regress("log", clearance, *given)
    fitted = PkParameters(
        equation=equation,
        sessions_per_week=_schedule(patients),
        smooth=smooth,
        log_clearance=log_clearance,
        logit_preserved=regress("logit", preserved.astype(float), *given)[0],
        interval=fit_interval(left_out, clearance, weights),
        prevalence_low=prevalence,
        urea_ratio=urea_ratio(patients, q.PUBLISHED_UREA_RATIO),
        supported=supported_ranges(values),
    ).model_dump(exclude={"lowest_alone"})
    if equation == "basic":
        fitted["lowest_alone"] = math.floor(10 * np.quantile(values["b2m_pre"], 0.005)) / 10
    else:
        # Stricter than the other ranges, as two samples from the same time also fall a little.
        low, high = np.quantile(reduction_ratio(values), (0.005, 0.9995))
        fitted["reduction_ratio"] = (math.floor(100 * low) / 100, math.ceil(100 * high) / 100)
        fitted["farthest"] = math.ceil(10 * np.quantile(np.linalg.norm(places, axis=1), 0.999)) / 10
        if not np.isnan(truth := patients["dialytic_clearance"]).any():
            fitted["log_dialytic_clearance"] = regress("log", truth, *given)[0].model_dump()
    return fitted


def supported_ranges(values: Mapping[str, Floats]) -> dict[str, Ends]:
    ranges = {}
    for name, own in values.items():
        low, high = dense_range(own)
        low = math.floor(10 * low) / 10  # so that next to no ultrafiltration includes none
        ranges[name] = (low, max(high, low + 0.1))
    return ranges


def urea_ratio(patients: Patients, otherwise: float) -> float:
    given = np.unique(patients["urea_ratio"])
    if len(given) > 1:
        raise unusable("urea_ratio must be the same in every row", "urea_ratio")
    return float(np.nan_to_num(given[0], nan=otherwise))


def _schedule(patients: Patients) -> str:
    if chosen := patients.options.get("sessions_per_week"):
        return str(chosen)
    found: list[str] = sorted(set(patients["sessions_per_week"].tolist()))
    if len(found) > 1:
        message = (
            f"these patients have {' or '.join(found)} sessions a week, and a version is for one "
            "schedule; choose it with --set sessions_per_week=N"
        )
        raise unusable(message, "sessions_per_week")
    return found[0] if found else "3"


TRAINER = Trainer(
    inputs,
    lambda _: MEASURED_CLEARANCE,
    fit,
    settings=[Field(kind) for kind in (_EQUATION, SESSIONS, q.PREVALENCE_LOW)],
    screen=lambda patients: screen(patients, _schedule(patients)),
    variants={equation: {"equation": equation} for equation in q.INPUTS},
    min_patients=300,
    min_events=50,
)
