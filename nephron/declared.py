"""A model whose inputs and outputs a user has declared, as for a formula or a fitted model."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field as Key
from pydantic import PositiveFloat

from nephron import quantities, residual
from nephron.contract.columns import Floats
from nephron.contract.plugin import Estimator, Patients
from nephron.contract.spec import Category, Field, Quantity, Range, Spec, Target, flag
from nephron.contract.strict import Strict
from nephron.engine.scorer import Scorer
from nephron.errors import InvalidRequestError, NephronError, Refusal
from nephron.gfr import (
    ABSOLUTE,
    BSA_FOR_ABSOLUTE,
    MEASURED_GFR,
    STEADY_STATE,
    gfr_outputs,
    report_gfr,
)
from nephron.rows import plain, row_of

__all__ = ["SHARED", "Declaration", "Input", "Output", "WorkedExample", "verify"]

SHARED: Mapping[str, Quantity | Category] = {
    kind.name: kind
    for module in (quantities, residual)
    for kind in vars(module).values()
    if isinstance(kind, Quantity | Category)
}
_ANY = Range(-1e15, 1e15)  # Nephron does not know what is plausible for a model's own quantity


class _Declared(Strict):
    """With a `description` it is the model's own, whatever later releases come to share."""

    description: str = ""
    unit: str = ""
    conversions: dict[str, PositiveFloat] = Key(default_factory=dict)
    at_least: float | None = None
    at_most: float | None = None
    below: float | None = None
    otherwise: str = ""
    required: bool = True

    def _shared(self, name: str) -> Quantity | Category:
        if name not in SHARED:
            near = difflib.get_close_matches(name.casefold(), SHARED, n=1)
            advice = f"did you mean {near[0]}? If not, give" if near else "give"
            raise ValueError(f"Nephron does not know it; {advice} it a description")
        if self.conversions:
            raise ValueError("it has its conversions already")
        return SHARED[name]

    def _own_quantity(self, name: str) -> Quantity:
        if not self.unit:
            raise ValueError('give its unit, or "1" for none')
        if self.at_least is None or (self.at_most is None and self.below is None):
            raise ValueError("give its range, with at_least and at_most")
        bare = self.unit == "1" and not self.conversions
        return Quantity(
            name, self.description, self.unit, _ANY, self.conversions, unit_implied=bare
        )

    def _field(self, kind: Quantity | Category) -> Field:
        ends = (self.at_least, self.at_most, self.below)
        if isinstance(kind, Category):
            if self.unit or ends != (None, None, None):
                raise ValueError("a category has no unit and no range")
            return Field(kind, self.required)
        factor, offset = self.scale(kind)
        supported = Range(*(None if end is None else end * factor + offset for end in ends))
        field = Field(kind, self.required, None if supported == Range() else supported)
        if not field.ends[0] < field.ends[1]:
            raise ValueError(f"no plausible value is in this range: {field.allowed}")
        return replace(field, otherwise=self.otherwise)

    def scale(self, kind: Quantity) -> tuple[float, float]:
        """The factor and offset that take a value from the declared unit to `kind`'s own."""
        if not (factor := kind.factor(self.unit or kind.unit)):
            raise ValueError(f"its unit must be one of {', '.join(kind.units)}")
        offsets = (by for unit, by in kind.offsets.items() if kind.conversions[unit] == factor)
        return factor, sum(offsets)


class Input(_Declared):
    """One input: a shared one by its name, or the model's own if it has a `description`.

    unit: the one that the model sees, and that its range is in. Callers may send any that converts.
    values: a category's words. For a shared category, those that the model takes.
    conversions, loinc, specimen: for the model's own quantity, as on a `Quantity`.
    instead_of: another input. This one is read only for patients who lack that one.
    """

    values: list[str] = Key(default_factory=list)
    loinc: list[str] = Key(default_factory=list)
    specimen: Literal["", "blood", "urine", "any"] = ""
    instead_of: str = ""

    def field(self, name: str) -> Field:
        """The field of this `name`. Raises ValueError if the declaration does not fit it."""
        if not self.description:
            kind = self._shared(name)
            if self.loinc or self.specimen:
                raise ValueError("it has its LOINC codes and specimen already")
        elif self.values:
            if len({word.strip().casefold() for word in self.values} - {""}) < len(self.values):
                raise ValueError("its values must differ by more than case, and not be empty")
            is_flag = set(self.values) <= {"no", "yes"}
            own = Category(name, self.description, self.values)
            kind = flag(name, self.description) if is_flag else own
        else:
            kind = replace(self._own_quantity(name), loinc=self.loinc, specimen=self.specimen)
        if isinstance(kind, Quantity):
            if self.values:
                raise ValueError("it is a number, so it takes no values")
            if not (self.unit or kind.unit_implied):
                raise ValueError(f"give the unit that the model sees: {', '.join(kind.units)}")
        elif self.values:
            if not set(self.values) <= set(kind.values):
                raise ValueError(f"its values must be among {', '.join(kind.values)}")
            synonyms = {text: word for text, word in kind.synonyms.items() if word in self.values}
            kind = replace(kind, values=list(self.values), synonyms=synonyms)
        if self.instead_of and self.required:
            raise ValueError("it stands in for another input, so give required = false")
        return replace(self._field(kind), instead_of=self.instead_of)


class Output(_Declared):
    """One number that the model gives, in `unit`. `target` is what it estimates, as in `krt:2`.

    With `decimals` it is written to lab messages, even if it has no target.
    """

    target: str = ""
    decimals: int | None = Key(None, ge=0, le=6)

    def field(self, name: str) -> Field:
        """The field of this `name`. Raises ValueError if the declaration does not fit it."""
        target = Target.parse(self.target) if self.target else None
        if (name == quantities.EGFR.name) != (target == MEASURED_GFR) and target:
            raise ValueError(f"the target {MEASURED_GFR} goes with the output egfr, and no other")
        if target and target.years:
            description = self.description or f"Risk of {target.describe()}"
            kind = replace(quantities.probability(name, description), conversions={"%": 0.01})
        elif self.description:
            kind = self._own_quantity(name)
        elif isinstance(shared := self._shared(name), Quantity):
            kind = shared
            if not self.unit and kind.conversions:
                raise ValueError(f"give the unit that it is computed in: {', '.join(kind.units)}")
        else:
            raise ValueError("an output must be a number")
        if self.decimals is not None:
            kind = replace(kind, lab=replace(kind.lab, decimals=self.decimals))
        return replace(self._field(kind), target=target)


class WorkedExample(Strict):
    """A patient with the answers that the model's source gives, to a relative `tolerance`."""

    inputs: dict[str, Any]
    outputs: dict[str, float] = Key(min_length=1)
    tolerance: float = Key(0.01, ge=0)


def verify(model: Estimator | Scorer, examples: list[WorkedExample]) -> None:
    """Raises InvalidRequestError unless `model` gives the answers of each of `examples`."""
    scorer = model if isinstance(model, Scorer) else Scorer(model)
    for number, example in enumerate(examples, 1):
        try:
            (outcome,) = scorer.score_rows([row_of(example.inputs)], {})
        except NephronError as error:
            raise InvalidRequestError("check_failed", f"check {number}: {error}") from None
        for name, expected in example.outputs.items():
            found = outcome if isinstance(outcome, Refusal) else plain(outcome).get(name)
            allowed = example.tolerance * abs(expected)
            if not isinstance(found, float) or abs(found - expected) > allowed:
                message = f"check {number} expects {name} {expected:g}, and gets {found}"
                raise InvalidRequestError("check_failed", message, name)


@dataclass(frozen=True)
class _Scaled:
    """A field, with the factor and offset from the unit that the model works in to its own."""

    field: Field
    factor: float = 1
    offset: float = 0

    @classmethod
    def all(cls, section: str, declared: Mapping[str, Input | Output]) -> dict[str, "_Scaled"]:
        found = {}
        for name, each in declared.items():
            try:
                if not (name.isidentifier() and name.isascii() and name.islower()):
                    raise ValueError("a name is lower-case letters, digits and underscores")
                field = each.field(name)
                found[name] = cls(field, *(each.scale(field.quantity) if field.quantity else ()))
            except ValueError as error:
                raise ValueError(f"{section}.{name}: {error}") from None
        return found

    def for_model(self, values: Any) -> Any:
        return values if self.factor == 1 else (values - self.offset) / self.factor

    def from_model(self, values: Floats) -> Floats:
        return values if self.factor == 1 else values * self.factor + self.offset


class Declaration(Strict):
    """A base for the parameters of a declared model. Its keys are those of a `Spec`."""

    title: str = Key(min_length=1)
    population: str = Key(min_length=1)
    citation: str = Key(min_length=1)
    notes: list[str] = Key(default_factory=list)
    inputs: dict[str, Input] = Key(min_length=1)
    outputs: Mapping[str, Output] = Key(min_length=1)
    example: dict[str, Any] = Key(default_factory=dict)

    def fields(self) -> dict[str, Field]:
        """The inputs, by name. Raises ValueError, naming the key, for a faulty one."""
        return {name: each.field for name, each in _Scaled.all("inputs", self.inputs).items()}

    def estimator(
        self, compute: Callable[[dict[str, Any], Patients], Mapping[str, Floats]]
    ) -> Estimator:
        """The model that `compute` stands for. It takes and gives values in the declared units.

        An output called `egfr` is reported as every eGFR is. Raises ValueError, naming the key.
        """
        inputs, outputs = _Scaled.all("inputs", self.inputs), _Scaled.all("outputs", self.outputs)
        for name, each in self.inputs.items():
            other = self.inputs.get(each.instead_of)
            if each.instead_of and (other is None or other.instead_of):
                raise ValueError(f"inputs.{name}: instead_of must name an input that has none")
        egfr = outputs.get(quantities.EGFR.name)

        def score(patients: Patients) -> dict[str, Any]:
            values = {name: each.for_model(patients[name]) for name, each in inputs.items()}
            computed = compute(values, patients)
            scaled = {name: each.from_model(computed[name]) for name, each in outputs.items()}
            given = {**computed, **scaled}
            return given | report_gfr(given[egfr.field.name], patients) if egfr else given

        taken, given = ([each.field for each in side.values()] for side in (inputs, outputs))
        spec = Spec(self.title, self.population, self.citation, taken, given, self.example)
        spec = replace(spec, notes=self.notes)
        return Estimator(_reporting_gfr(spec, egfr.field) if egfr else spec, score)


def _reporting_gfr(spec: Spec, egfr: Field) -> Spec:
    if egfr.kind != quantities.EGFR:
        raise ValueError("outputs.egfr: it is Nephron's own, so it takes no description")
    first, *following = gfr_outputs()
    first = replace(first, supported=egfr.supported, otherwise=egfr.otherwise)
    outputs = [first, *following, *(field for field in spec.outputs if field is not egfr)]
    names = {field.name for field in spec.inputs}
    inputs = [*spec.inputs, *(f for f in [BSA_FOR_ABSOLUTE] if f.name not in names)]
    notes = [*spec.notes, STEADY_STATE]
    return replace(spec, inputs=inputs, outputs=outputs, options=[ABSOLUTE], notes=notes)
