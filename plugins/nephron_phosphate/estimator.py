"""Fits each patient's posterior, and reports on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nephron import ENGINE, Estimator, Options, Parameters, Patients, Range, Reason, Spec, Table
from nephron.runtime.stan import SamplingError
from nephron_phosphate import fields, nuts, prediction
from nephron_phosphate.parameters import PhosphateParameters, Priors, sd_above_zero
from nephron_phosphate.posterior import Posterior
from nephron_phosphate.record import Lines, UnfittableError, lines_by_patient, read_timelines
from nephron_phosphate.sessions import Timeline, first_levels, measured

CITATION = (
    "Bangsgaard KO, Andersen M, Heaf JG, Ottesen JT. Bayesian parameter estimation for phosphate "
    "dynamics during hemodialysis. 2023"
)
_MIN_ESS, _MAX_R_HAT, _MAX_DIVERGENCES = 400, 1.02, 40


def build(parameters: Parameters) -> Estimator:
    version = PhosphateParameters.model_validate(parameters)

    def score(patients: Patients) -> dict[str, Any]:
        answers = []
        for patient, lines in enumerate(lines_by_patient(patients["samples"])):
            try:
                answers.append(_answer(lines, version, patients.options))
            except UnfittableError as error:
                patients.refusals.add(np.array([patient]), error.refusal)
                answers.append({})
        names = (field.name for field in fields.OUTPUTS)
        outputs: dict[str, Any] = {n: [answer.get(n, np.nan) for answer in answers] for n in names}
        outputs |= {name: [value] * len(patients) for name, value in patients.options.items()}
        for series in fields.SERIES:
            each = [answer.get(series.name, []) for answer in answers]
            points = {f.name: [p[f.name] for own in each for p in own] for f in series.fields}
            outputs[series.name] = Table.of(list(map(len, each)), **points)
        return outputs

    spec = Spec(
        title="Phosphate kinetics in haemodialysis: a patient's Bayesian posterior",
        population="Adults on single-pass or multiple-pass haemodialysis",
        citation=CITATION,
        inputs=fields.INPUTS,
        outputs=fields.OUTPUTS,
        options=fields.OPTIONS,
        example={"samples": _example()},
        notes=[
            *version.notes,
            "The model has no ultrafiltration, diet or residual kidney function.",
            "removed, lowest and rebound are for the last session, with any what_if changes.",
            f"A patient whose sigma is over {version.max_sigma:g} mmol/L is refused as a misfit.",
        ],
        slow=True,
    )
    return Estimator(spec, score)


def summarise(timelines: Sequence[Timeline], p: Posterior, priors: Priors) -> dict[str, float]:
    draws = {"cs": p.cs, "ks": p.ks, "kb": p.kb, "sigma": p.sigma}
    summary = dict(p.diagnostics)
    for name, values in draws.items():
        summary |= p.estimate(name, values) | {f"{name}_sd": p.sd(values)}
    for a, b in fields.PAIRS:
        summary[f"{a}_{b}_correlation"] = p.correlation(draws[a], draws[b])
    for name, prior_sd in (
        ("cs", sd_above_zero(first_levels(timelines).mean(), priors.cs_sd)),
        ("ks", sd_above_zero(priors.ks.mean, priors.ks.sd)),
        ("kb", sd_above_zero(priors.kb.mean, priors.kb.sd)),
    ):
        summary[f"{name}_narrowing"] = 1 - summary[f"{name}_sd"] / prior_sd
    return summary


def _answer(lines: Lines, version: PhosphateParameters, options: Options) -> dict[str, Any]:
    timelines = read_timelines(lines, Range(*version.first_sample))
    planned = prediction.planned_treatment(timelines, options)
    posterior = _infer(timelines, version, options)
    _check(posterior, version.max_sigma)
    wants_curve = options.get(fields.CURVE.name) == "yes"
    return {
        **summarise(timelines, posterior, version),
        **prediction.predict(timelines, posterior, planned, options.get("what_if_clearance")),
        "last_session": timelines[-1][-1].name,
        "rmse": prediction.rmse(timelines, posterior),
        "measurements": sum(len(measured(timeline)) for timeline in timelines),
        **(prediction.curve_and_residuals(timelines, posterior) if wants_curve else {}),
    }


def _infer(timelines: Sequence[Timeline], priors: Priors, options: Options) -> Posterior:
    if options.get(ENGINE) != "stan":
        from nephron_phosphate import importance  # it loads scipy

        return importance.infer(timelines, priors)
    try:
        return nuts.infer(timelines, priors)
    except SamplingError as error:
        raise UnfittableError(Reason.NOT_FINISHED, ENGINE, error.message) from None


def _check(posterior: Posterior, max_sigma: float) -> None:
    if posterior.mean(posterior.sigma) > max_sigma:
        message = (
            f"the model does not fit these samples (sigma is over {max_sigma:g} mmol/L), so its "
            "parameters would mean nothing; check for outliers, units, times and the mode"
        )
        raise UnfittableError("misfit", "samples", message)
    found = posterior.diagnostics
    if not (
        found["ess"] >= _MIN_ESS
        and found.get("r_hat", 1) <= _MAX_R_HAT
        and found.get("divergences", 0) <= _MAX_DIVERGENCES
    ):
        message = (
            f"the engine did not converge: it takes an effective sample size of {_MIN_ESS} and, "
            f"from Stan, R-hat of {_MAX_R_HAT} and {_MAX_DIVERGENCES} divergences at most"
        )
        raise UnfittableError("not_converged", ENGINE, message)


def _example() -> list[dict[str, str]]:
    """An invented patient with both modes, a rebound sample and consecutive sessions."""
    single = {"mode": "single-pass", "duration": "4 h", "dialysate_phosphate": "0.12 mmol/L"}
    multiple = {"mode": "multiple-pass", "duration": "6 h", "dialysate_volume": "22 L"}
    sessions: list[tuple[int, dict[str, str], list[tuple[float, ...]]]] = [
        (0, single, [(0, 1.74), (1, 1.27), (2.5, 0.93), (4, 0.9), (6, 1.36)]),
        (48, multiple, [(0, 1.69), (2, 1.14, 0.7), (4, 1.21, 0.95), (6, 1.27, 1.14)]),
    ]
    samples = []
    for number, (start, treatment, taken) in enumerate(sessions, 1):
        about = {"session_start": f"{start} h", "distribution_volume": "18 L", **treatment}
        for time, *levels in taken:
            sample = {"session": str(number), "time": f"{time} h", **({} if time else about)}
            names = ("phosphate", "dialysate_phosphate")
            samples.append(sample | {n: f"{v} mmol/L" for n, v in zip(names, levels, strict=False)})
    return samples
