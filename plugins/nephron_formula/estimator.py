"""A formula's parameters, and the estimator that works them out."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field, field_validator

from nephron import Estimator, InvalidRequestError, Parameters, Patients, Refusal
from nephron.arrays import Floats
from nephron.contract.strict import Strict
from nephron.declared import SHARED, Declaration, Input, Output, WorkedExample, verify
from nephron_formula.expressions import Scope
from nephron_formula.terms import Compute

MAX_STEPS, MAX_TOLERANCE = 500, 0.1


class Result(Output):
    """An output, with the `formula` that gives it."""

    formula: str


class Rule(Strict):
    """Refuses a patient `when` this holds, blaming the input `field`, with the code `reason`."""

    when: str
    field: str
    message: str
    reason: Literal["unsupported", "missing", "conflicting_values"] = "unsupported"


class Formula(Declaration):
    """The content of a formula's file, without its name."""

    steps: dict[str, str] = Field(default_factory=dict, max_length=MAX_STEPS)
    outputs: Mapping[str, Result] = Field(min_length=1, max_length=MAX_STEPS)
    refusals: list[Rule] = Field(default_factory=list, max_length=MAX_STEPS)
    checks: list[WorkedExample] = Field(default_factory=list)
    ignored: list[str] = Field(default_factory=list)

    @field_validator("steps", mode="before")
    @classmethod
    def _constants_as_text(cls, steps: Any) -> Any:
        if not isinstance(steps, dict):
            return steps
        return {name: str(s) if isinstance(s, int | float) else s for name, s in steps.items()}

    @field_validator("outputs", mode="before")
    @classmethod
    def _bare_formulas(cls, outputs: Any) -> Any:
        if not isinstance(outputs, dict):
            return outputs
        return {name: {"formula": o} if isinstance(o, str) else o for name, o in outputs.items()}


def build(parameters: Parameters) -> Estimator:
    """The estimator for a formula. Raises ValueError, naming the key, for a mistake in it."""
    return _compile(Formula.model_validate(parameters))[0]


def check(parameters: Parameters) -> None:
    """Raises ValueError for a name that is left unused or is taken, or a check that fails."""
    formula = Formula.model_validate(parameters)
    estimator, used = _compile(formula)
    for name, declared in formula.inputs.items():
        if declared.description and name in SHARED:
            raise ValueError(f"inputs.{name}: Nephron knows it, so leave out its description")
        if name not in used and not _limits_patients(declared):
            raise ValueError(f"inputs.{name}: no formula uses it")
    for name in formula.steps.keys() - used:
        raise ValueError(f"steps.{name}: no formula uses it")
    for number, example in enumerate(formula.checks, 1):
        if example.tolerance > MAX_TOLERANCE:
            raise ValueError(f"checks.{number}.tolerance: it is a fraction, up to {MAX_TOLERANCE}")
    if not estimator.spec.example:
        raise ValueError("checks: give at least one worked example, under [[checks]]")
    try:
        verify(estimator, formula.checks)
    except InvalidRequestError as error:
        raise ValueError(str(error)) from None


def _limits_patients(declared: Input) -> bool:
    return bool({"at_least", "at_most", "below", "values"} & declared.model_fields_set)


def _compile(formula: Formula) -> tuple[Estimator, set[str]]:
    """The estimator, and the names that its expressions use."""
    scope = Scope({name: field.category for name, field in formula.fields().items()})
    texts = [("steps", name, text) for name, text in formula.steps.items()]
    texts += [("outputs", name, result.formula) for name, result in formula.outputs.items()]
    steps = {name: _at(f"{part}.{name}", scope.define, name, text) for part, name, text in texts}
    rules = []
    for number, rule in enumerate(formula.refusals, 1):
        if rule.field not in formula.inputs:
            raise ValueError(f"refusals.{number}.field: {rule.field} is not an input")
        refusal = Refusal(rule.reason, rule.field, rule.message)
        rules.append((_at(f"refusals.{number}.when", scope.condition, rule.when), refusal))

    def compute(values: dict[str, Any], patients: Patients) -> dict[str, Floats]:
        for name, step in steps.items():
            values[name] = step(values)
        for applies, refusal in rules:
            patients.refuse(_for_each(applies(values), patients) == 1, refusal)
        return {name: _for_each(values[name], patients) for name in formula.outputs}

    estimator = formula.estimator(compute)
    example = formula.example or next((each.inputs for each in formula.checks), {})
    spec = replace(estimator.spec, example=example, ignored=formula.ignored)
    return replace(estimator, spec=spec), scope.used


def _for_each(values: Any, patients: Patients) -> Floats:
    """A constant is the same for every patient."""
    return values if values.ndim else np.full(len(patients), values)


def _at(key: str, compiler: Callable[..., Compute], *arguments: str) -> Compute:
    try:
        return compiler(*arguments)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
