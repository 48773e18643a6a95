"""Serves an imported model from its steps."""

from dataclasses import replace
from typing import Any

import numpy as np

from nephron import Estimator, Field, Parameters, Patients, Text
from nephron.arrays import Floats, listed
from nephron.declared import Declaration
from nephron_fitted.steps import Step, runner

_MISSING = Field(
    Text("missing_inputs", "The inputs that the model did without", noted=True),
    required=False,
    about_inputs=True,
)
_MOST_LISTED = 62  # optional inputs
_DECIMALS, _ROUNDING = 1e9, 1e-15


class Fitted(Declaration):
    """An imported model. `step` takes the inputs in their order, and gives the one output.

    `single` are the inputs that it takes as float32, and `tolerance` is how far its answers may
    differ between processors.
    """

    step: Step
    single: tuple[str, ...] = ()
    tolerance: float = 1e-9


def build(parameters: Parameters) -> Estimator:
    """The estimator for one version's parameters."""
    fitted = Fitted.model_validate(parameters)
    run, (output,) = runner(fitted.step), fitted.outputs
    optional = [name for name, declared in fitted.inputs.items() if not declared.required]
    if len(optional) > _MOST_LISTED:
        raise ValueError(f"at most {_MOST_LISTED} inputs may be optional")
    places = [list(fitted.inputs).index(name) for name in optional]
    categories = (field for field in fitted.fields().values() if field.category)
    positions = {f.name: {word: n for n, word in enumerate(f.values)} for f in categories}

    def compute(values: dict[str, Any], _: Patients) -> dict[str, Any]:
        values |= {name: values[name].pick(own) for name, own in positions.items()}
        values |= {name: values[name].astype(np.float32).astype(float) for name in fitted.single}
        matrix = _as_typed(np.column_stack(list(values.values())))
        missing = {_MISSING.name: listed(optional, np.isnan(matrix[:, places]), ", ")}
        return {output: run(matrix)[:, 0]} | missing

    estimator = fitted.estimator(compute)
    outputs = [*estimator.spec.outputs, *([_MISSING] if optional else [])]
    spec = replace(estimator.spec, outputs=outputs)
    return replace(estimator, spec=spec, tolerance=fitted.tolerance)


def _as_typed(values: Floats) -> Floats:
    """Undoes the rounding of a change of units, which would take 1.3 across a tree's threshold."""
    short = np.rint(values * _DECIMALS) / _DECIMALS
    return np.where(abs(short - values) <= _ROUNDING * abs(values), short, values)
