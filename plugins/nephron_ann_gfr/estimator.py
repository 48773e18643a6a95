"""Serves a network or a spline regression, in numpy."""

from typing import Any

import numpy as np

from nephron import Category, Estimator, Field, Parameters, Patients, Quantity, Range, Spec
from nephron import quantities as q
from nephron.arrays import Floats, in_blocks
from nephron.gfr import ABSOLUTE, BSA_FOR_ABSOLUTE, STEADY_STATE, gfr_outputs, report_gfr
from nephron_ann_gfr.parameters import AnnParameters, Network, Scaling, Spline

KINDS: dict[Any, Quantity | Category] = {
    kind.name: kind for kind in (q.AGE, q.SEX, q.CREATININE, q.HBA1C, q.BMI, q.ACR)
}


def numbers(patients: Patients, name: str) -> Floats:
    return np.asarray(patients["sex"] == "F" if name == "sex" else patients[name], float)


def scaled(values: Floats, scaling: Scaling) -> Floats:
    return ((np.log(values) if scaling.log else values) - scaling.centre) / scaling.scale


def sigmoid(x: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * x)  # which cannot overflow


def network_gfr(network: Network, patients: Patients) -> Floats:
    weights, biases = np.array(network.hidden_weights), np.array(network.hidden_biases)[:, None]
    inputs = [(numbers(patients, each.name), each) for each in network.inputs]

    def output(block: slice) -> Floats:
        # Term by term: a matrix product would round differently for another number of patients.
        sums = biases
        for position, (values, scaling) in enumerate(inputs):
            sums = sums + weights[:, position, None] * scaled(values[block], scaling)
        hidden = sigmoid(sums) if network.activation == "sigmoid" else np.tanh(sums)
        weighted = sum(map(np.multiply, network.output_weights, hidden))
        return np.asarray(network.output_bias + weighted)

    unscaled = in_blocks(output, len(patients)) * network.output.scale + network.output.centre
    return np.exp(unscaled) if network.output.log else unscaled


def creatinine_slopes(knots: dict[Any, float], patients: Patients) -> tuple[Floats, Floats]:
    log_ratio = np.log(patients["creatinine"] / patients["sex"].pick(knots))
    return np.minimum(log_ratio, 0), np.maximum(log_ratio, 0)


def spline_gfr(spline: Spline, patients: Patients) -> Floats:
    below, above = creatinine_slopes(spline.knots, patients)
    linear = sum(weight * numbers(patients, name) for name, weight in spline.linear.items())
    return np.exp(spline.intercept + spline.below * below + spline.above * above + linear)


def estimate(fitted: AnnParameters, patients: Patients) -> Floats:
    if fitted.network:
        return network_gfr(fitted.network, patients)
    assert fitted.spline is not None
    return spline_gfr(fitted.spline, patients)


def build(parameters: Parameters) -> Estimator:
    fitted = AnnParameters.model_validate(parameters)

    def score(patients: Patients) -> dict[str, Any]:
        egfr = estimate(fitted, patients)
        outputs = report_gfr(egfr, patients)
        if interval := fitted.interval:
            for name, ratios in (("egfr_low", interval.low), ("egfr_high", interval.high)):
                outputs[name] = egfr * np.interp(egfr, interval.estimates, ratios)
        return outputs

    inputs, example = [], dict[str, Any]()
    for name, kind in KINDS.items():
        if isinstance(kind, Category):
            inputs.append(Field(kind))
            example[name] = "F"
        elif ends := fitted.supported.get(name):
            advice = "use ekfc-cr" if name == "age" else "use ckd-epi-2021-cr"
            inputs.append(Field(kind, supported=Range(*ends), otherwise=advice))
            example[name] = f"{np.sqrt(ends[0] * ends[1]) or ends[1]:.3g} {kind.unit}"
    network = fitted.network
    shape = f"{len(inputs)}-{len(network.hidden_biases)}-1 network" if network else "Spline"
    spec = Spec(
        title=f"{shape} on {', '.join(field.name for field in inputs)}",
        population=fitted.population,
        citation="The method of Chen J et al. Development and validation of new glomerular "
        "filtration rate predicting models for Chinese patients with type 2 diabetes. 2015",
        inputs=[*inputs, BSA_FOR_ABSOLUTE],
        outputs=gfr_outputs(interval=fitted.interval is not None),
        options=[ABSOLUTE],
        example=example,
        notes=[*fitted.notes, STEADY_STATE],
    )
    return Estimator(spec, score)
