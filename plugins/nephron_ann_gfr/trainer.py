"""The paper's eight sets of variables, each as a network and as a spline regression."""

from typing import Any

import numpy as np

from nephron import Category, Field, Options, Parameters, Patients, Quantity, Range, Trainer
from nephron.arrays import Floats
from nephron.gfr import MEASURED_GFR
from nephron.validation.support import check_sexes, check_varied, dense_range
from nephron_ann_gfr.estimator import KINDS, creatinine_slopes, estimate, numbers, scaled
from nephron_ann_gfr.parameters import AnnParameters, Input, Network, RatioInterval, Scaling, Spline

# What each set adds to age, sex and creatinine, in the order of the paper's Table 2.
SETS = ("none", "hba1c", "bmi", "acr", "hba1c+bmi", "hba1c+acr", "bmi+acr", "hba1c+bmi+acr")
MAX_UNITS = 11

_KNOTS: dict[Any, float] = {"F": 0.7, "M": 0.8}  # mg/dL
_PER_INTERVAL_BAND = 350
_ADULT = Range(at_least=18)
_HIDDEN = Quantity(
    "hidden", "Hidden units; by default the best", "1", Range(1, MAX_UNITS), unit_implied=True
)


def inputs(settings: Options) -> list[Field]:
    extra = [name for name in settings.get("extra", "none").split("+") if name != "none"]
    age = Field(KINDS["age"], supported=_ADULT, otherwise="this method is for adults")
    return [age, *(Field(KINDS[name]) for name in ("sex", "creatinine", *extra))]


def fit(patients: Patients, mgfr: Floats, seed: int) -> Parameters:
    names = [field.name for field in inputs(patients.options)]
    check_sexes(patients["sex"] == "F", patients["creatinine"], mgfr)
    check_varied({name: numbers(patients, name) for name in names})
    supported = {name: dense_range(patients[name]) for name in names if name != "sex"}
    parameters: dict[str, Any] = {"supported": supported}
    if patients.options.get("method") == "spline":
        parameters["spline"] = _fit_spline(names, patients, mgfr)
    else:
        parameters["network"] = _fit_network(names, patients, mgfr, seed)
    fitted = AnnParameters(**parameters)
    fitted.interval = _fit_interval(estimate(fitted, patients), mgfr)
    return fitted.model_dump(mode="json", exclude_none=True)


def _standardising(values: Floats, log: bool) -> Scaling:
    unscaled = scaled(values, Scaling(log=log))
    return Scaling(log=log, centre=unscaled.mean(), scale=unscaled.std())


def _fit_network(names: list[Any], patients: Patients, mgfr: Floats, seed: int) -> Network:
    from nephron_ann_gfr.network_fit import Data, Layers, fit_network  # loads scipy

    scalings = {n: _standardising(numbers(patients, n), n in ("creatinine", "acr")) for n in names}
    output = _standardising(mgfr, log=True)
    rows = [scaled(numbers(patients, name), scaling) for name, scaling in scalings.items()]
    data = Data(np.array([*rows, np.ones(len(mgfr))]), scaled(mgfr, output))
    fixed = patients.options.get("hidden")
    units = [round(fixed)] if fixed else range(1, MAX_UNITS + 1)
    sizes = [Layers(count, len(names), names.index("creatinine")) for count in units]
    layers, chromosome = fit_network(sizes, data, np.random.default_rng(seed))
    hidden, output_weights, output_bias = layers.unpack(chromosome)
    return Network(
        inputs=[Input(name=name, **scaling.model_dump()) for name, scaling in scalings.items()],
        hidden_weights=hidden[:, :-1].tolist(),
        hidden_biases=hidden[:, -1].tolist(),
        output_weights=output_weights.tolist(),
        output_bias=output_bias,
        output=output,
    )


def _fit_spline(names: list[Any], patients: Patients, mgfr: Floats) -> Spline:
    """Least squares, but neither slope may let GFR rise with creatinine."""
    from scipy.optimize import lsq_linear

    others = [name for name in names if name != "creatinine"]
    columns = [*creatinine_slopes(_KNOTS, patients), np.ones(len(mgfr))]
    design = np.column_stack([*columns, *(numbers(patients, name) for name in others)])
    highest = np.array([0, 0, *[np.inf] * (1 + len(others))])
    found = lsq_linear(design, np.log(mgfr), (-np.inf, highest), "bvls")
    below, above, intercept, *linear = found.x
    terms = dict(zip(others, linear, strict=True))
    return Spline(knots=_KNOTS, below=below, above=above, intercept=intercept, linear=terms)


def _fit_interval(estimates: Floats, mgfr: Floats) -> RatioInterval:
    """By band of estimate, as the relative error is far wider at low GFR."""
    count = np.clip(len(mgfr) // _PER_INTERVAL_BAND, min(3, len(mgfr) // 100), 16)
    bands, ratios = np.array_split(np.argsort(estimates), count), mgfr / estimates
    ends = [np.quantile(ratios[band], [0.05, 0.95], method="weibull") for band in bands]
    low, high = np.transpose(ends).round(3).tolist()
    middles = [float(np.median(estimates[band]).round(1)) for band in bands]
    return RatioInterval(estimates=middles, low=low, high=high)


TRAINER = Trainer(
    inputs,
    lambda _: MEASURED_GFR,
    fit,
    settings=[
        Field(Category("method", "By default a network", ("network", "spline")), False),
        Field(Category("extra", "Variables beyond age, sex and creatinine", SETS), False),
        Field(_HIDDEN, False),
    ],
    variants={
        f"{method} {number}: {extra}": {"method": method, "extra": extra}
        for number, extra in enumerate(SETS, 1)
        for method in ("spline", "network")
    },
)
