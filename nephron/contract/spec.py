"""What a model takes and gives, as data. Validation and every description derive from it."""

import math
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeVar, cast

from nephron.contract.columns import Floats, Mask
from nephron.contract.horizons import Horizon
from nephron.contract.units import unit_key

T = TypeVar("T")


@dataclass(frozen=True)
class Range:
    """The values from `at_least` up to `at_most`, or to just under `below`. None is no limit."""

    at_least: float | None = None
    at_most: float | None = None
    below: float | None = None

    @cached_property
    def ends(self) -> tuple[float, float]:
        """The lowest and highest floats inside, which are never infinite."""
        low = -sys.float_info.max if self.at_least is None else self.at_least
        high = sys.float_info.max if self.at_most is None else self.at_most
        return low, high if self.below is None else min(high, math.nextafter(self.below, low))

    def excludes(self, values: Floats) -> Mask:
        """Which values lie outside. A missing one does not."""
        return (values < self.ends[0]) | (values > self.ends[1])

    def describe(self, unit: str) -> str:
        ends = {"at least": self.at_least, "at most": self.at_most, "below": self.below}
        text = " and ".join(f"{word} {end:g}" for word, end in ends.items() if end is not None)
        if self.at_least is not None and self.at_most is not None:
            text = f"{self.at_least:g} to {self.at_most:g}"
        return text + {"1": "", "a": " years"}.get(unit, f" {unit}")


@dataclass(frozen=True, kw_only=True)
class Lab:
    """How a quantity is read from lab messages and written to them, where defaults do not serve.

    marker: a specimen is scored for this input's sake, so it never comes from another time.
    read_from: the codes of the results that fill an input with no LOINC code of its own.
    decimals: the output is written with this many, even if it has no target.
    label: the output's name in a result, in place of its description.
    low_below: a written value below this is flagged as low.
    replaces: another output, such as this one's unrounded form, that is then not written.
    """

    marker: bool = False
    read_from: Sequence[str] = ()
    decimals: int | None = None
    label: str = ""
    low_below: float | None = None
    replaces: str = ""
    _owner: str = field(default="", repr=False, compare=False)  # the quantity that declared it


@dataclass(frozen=True)
class Quantity:
    """A kind of number, with the `name` that requests use and a `description` for people.

    unit: the UCUM unit that plugins and ranges see it in, or "1" for none.
    plausible: holds every real patient, and so catches a wrong unit.
    conversions, offsets: by other UCUM unit, the factor to `unit`, and what is then added.
    loinc: the codes of the lab results that hold it.
    unit_implied, whole: whether a bare number is in `unit`; and whether a fraction is refused.
    specimen: "blood", "urine" or "any", else ValueError. Unstated, it is blood, unless `loinc` has
        a code that Nephron knows to be for urine.
    lab: how it is read from lab messages and written to them.
    """

    name: str
    description: str
    unit: str
    plausible: Range
    conversions: Mapping[str, float] = field(default_factory=dict)
    loinc: Sequence[str] = ()
    offsets: Mapping[str, float] = field(default_factory=dict)
    unit_implied: bool = False
    whole: bool = False
    _: KW_ONLY
    specimen: Literal["", "blood", "urine", "any"] = ""
    lab: Lab = Lab()

    def __post_init__(self) -> None:
        if self.specimen not in ("", "blood", "urine", "any"):
            raise ValueError(f"the specimen of {self.name} must be blood, urine or any")
        # A renamed copy drops `lab`, or last year's eGFR would be filled with today's.
        lab = self.lab if self.lab._owner in ("", self.name) else Lab()
        object.__setattr__(self, "lab", replace(lab, _owner=self.name))

    @property
    def units(self) -> list[str]:
        return [self.unit, *self.conversions]

    @property
    def factors(self) -> list[float]:
        """What takes each of `units` to `unit`."""
        return [1, *self.conversions.values()]

    def factor(self, unit: str) -> float | None:
        return self._factors.get(unit) or self._factors.get(unit and unit_key(unit))

    @cached_property
    def _factors(self) -> dict[str, float]:
        exact = {self.unit: 1.0, **self.conversions}
        return {unit_key(unit): factor for unit, factor in exact.items()} | exact


@dataclass(frozen=True)
class Category:
    """An input or output that is one of the words in `values`, in any case.

    `synonyms` maps other spellings to them. A `noted` output becomes a note on a FHIR result.
    """

    name: str
    description: str
    values: Sequence[str]
    synonyms: Mapping[str, str] = field(default_factory=dict)
    noted: bool = False

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each accepted spelling, case-folded, with its place in `values`."""
        spellings = {**self.synonyms, **{value: value for value in self.values}}
        return {text.casefold(): self.values.index(value) for text, value in spellings.items()}


def flag(name: str, description: str) -> Category:
    """A yes-or-no category. An absent flag equals neither "yes" nor "no"."""
    synonyms = dict.fromkeys(("y", "true", "1", "1.0"), "yes")
    synonyms |= dict.fromkeys(("n", "false", "0", "0.0"), "no")
    return Category(name, description, ("no", "yes"), synonyms)


@dataclass(frozen=True)
class Text:
    """Free text, such as a diagnosis code. A `noted` output becomes a note on a FHIR result."""

    name: str
    description: str
    noted: bool = False


@dataclass(frozen=True)
class Series:
    """A small table for each patient, such as timed samples, whose columns are `fields`."""

    name: str
    description: str
    fields: Sequence["Field"]


@dataclass(frozen=True)
class Target:
    """What an output estimates: an outcome's `name` and, for a risk, the `years` it is within."""

    name: str
    years: float = 0

    @classmethod
    def parse(cls, text: str) -> "Target":
        """Reads what `str` writes, such as `mgfr` or `krt:2`. Raises ValueError."""
        if not (found := re.fullmatch(r"(\w+)(?::(\d{1,3}(?:\.\d+)?))?", text.strip())):
            raise ValueError("write a target as mgfr, or with its years, as krt:2")
        return cls(found[1], float(found[2] or 0))

    def __str__(self) -> str:
        return f"{self.name}:{self.years:g}" if self.years else self.name

    def describe(self) -> str:
        """In words, such as `mgfr` or `krt within 2 years`."""
        return f"{self.name} within {Horizon.of(self.years)}" if self.years else self.name


def _from_kind(name: str, default: T) -> T:
    return cast(T, cached_property(lambda field: getattr(field.kind, name, default)))


@dataclass(frozen=True)
class Field:
    """One input, output or option of a model, of this `kind`. Unless `required`, it may be missing.

    supported, otherwise: where this version can be trusted, and what to do for a patient outside.
    instead_of: names another input; this one is read only for patients who lack that one.
    when: names an option; unless it is given, and is not "no", this field is left out.
    stratifies: the category picks among calibrations, so that figures pooled over it mislead.
    target: what the output can be evaluated and recalibrated against.
    about_inputs: the output only says how inputs were used, and so outlives a recalibration.
    bounds: the outputs with the lowest and highest that missing values could make this risk.
    other_names: what else a table may call the input. Such a column is queried, never read.
    """

    kind: Quantity | Category | Text | Series
    required: bool = True
    supported: Range | None = None
    otherwise: str = ""
    instead_of: str = ""
    when: str = ""
    stratifies: bool = False
    target: Target | None = None
    about_inputs: bool = False
    bounds: tuple[str, str] | None = None
    other_names: Sequence[str] = ()

    # What its kind says, or nothing for a kind that has no such thing.
    name = _from_kind("name", "")
    description = _from_kind("description", "")
    unit = _from_kind("unit", "")
    units: ClassVar[Sequence[str]] = _from_kind("units", ())
    loinc: ClassVar[Sequence[str]] = _from_kind("loinc", ())
    specimen = _from_kind("specimen", "")
    lab = _from_kind("lab", Lab())
    values: ClassVar[Sequence[str]] = _from_kind("values", ())
    noted = _from_kind("noted", False)
    fields: ClassVar[Sequence["Field"]] = _from_kind("fields", ())

    @cached_property
    def quantity(self) -> Quantity | None:
        return self.kind if isinstance(self.kind, Quantity) else None

    @cached_property
    def category(self) -> Category | None:
        return self.kind if isinstance(self.kind, Category) else None

    @cached_property
    def series(self) -> Series | None:
        return self.kind if isinstance(self.kind, Series) else None

    @property
    def years(self) -> float:
        """A risk's horizon, or 0 for any other field."""
        return self.target.years if self.target else 0

    @property
    def allowed(self) -> str:
        """What it may hold, in words."""
        if self.series:
            return f"a series of {', '.join(inner.name for inner in self.fields)}"
        if not self.quantity:
            return ", ".join(self.values) or "text"
        ranges = (asdict(own) for own in (self.quantity.plausible, self.supported) if own)
        ends = {name: end for own in ranges for name, end in own.items() if end is not None}
        if "below" in ends:
            ends.pop("at_most", None)
        return Range(**ends).describe(self.unit)

    @property
    def needed(self) -> str:
        """When it is needed, in words."""
        cases = {"with option": self.when, "instead of": self.instead_of}
        stated = ", ".join(f"{words} {name}" for words, name in cases.items() if name)
        return stated or ("always" if self.required else "optional")

    @cached_property
    def ends(self) -> tuple[float, float]:
        """The lowest and highest values of a quantity that are both plausible and supported."""
        assert isinstance(self.kind, Quantity)
        lows, highs = zip(self.kind.plausible.ends, (self.supported or Range()).ends, strict=True)
        return max(lows), min(highs)


@dataclass(frozen=True)
class Spec:
    """What a model takes and gives: its `inputs`, its `outputs` and the `options` of a request.

    title, population, citation, notes: what it is, whom it is for, its source and its limits.
    example: an invented patient that the model scores, written as in a request.
    ignored: inputs of related models, accepted and not used. Any other name is an error.
    slow: a patient takes a millisecond or more, so it is cached, and runs on a thread.
    """

    title: str
    population: str
    citation: str
    inputs: Sequence[Field]
    outputs: Sequence[Field]
    example: Mapping[str, Any]
    options: Sequence[Field] = ()
    notes: Sequence[str] = ()
    ignored: Sequence[str] = ()
    slow: bool = False

    @property
    def targets(self) -> list[Target]:
        """What its outputs estimate, in their order."""
        return [output.target for output in self.outputs if output.target]

    def output_for(self, target: Target) -> Field | None:
        """The output with this target, or else that for the same event at the nearest horizon."""
        gaps = {
            position: abs(output.target.years - target.years)
            for position, output in enumerate(self.outputs)
            if output.target and output.target.name == target.name
        }
        return self.outputs[min(gaps, key=gaps.__getitem__)] if gaps else None
