"""Reads one input's entry in a population, and refuses an impossible one."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nephron.contract.spec import Field, Quantity, Range
from nephron.engine.scorer import read_choices
from nephron.errors import InvalidRequestError
from nephron.rows import row_of
from nephron.simulation.distributions import FAMILIES, Continuous, Discrete

# A tail past the input's own range is cut off if it is this thin, and is an error if not.
_NEGLIGIBLE = 0.001
_LEAST_MASS = 1e-6
_NARROWEST = 1e-6
_SHARES_TOLERANCE = 0.0101  # three shares of 0.33


def impossible(name: str, fault: str) -> InvalidRequestError:
    return InvalidRequestError("bad_population", f"in the population, {name} {fault}", name)


def read_value(field: Field, value: Any, unit: Any = "") -> Any:
    """A value in the field's own unit, by the ordinary intake."""
    given = row_of({field.name: {"number": value, "unit": str(unit)}})
    clean = read_choices([replace(field, instead_of="")], given, "in the population,")
    if field.name not in clean:
        raise impossible(field.name, "has an empty value")
    found: Any = clean[field.name][0]
    if field.quantity and field.quantity.whole and found % 1:
        raise impossible(field.name, "must be a whole number")
    return found


def read_entry(field: Field, entry: Any) -> Continuous | Discrete:
    if not isinstance(entry, Mapping):
        entry = {"value": entry}
    unit = entry.get("unit", "")
    if "distribution" in entry:
        return _read_continuous(field, entry)
    if "value" in entry:
        _check_keys(field, entry, "value", "unit")
        return Discrete({read_value(field, entry["value"], unit): 1})
    if not isinstance(given := entry.get("shares"), Mapping):
        raise impossible(field.name, "needs a value, a distribution, or a table of shares")
    _check_keys(field, entry, "shares", "unit")
    shares = {read_value(field, key, unit): _share(field, given[key]) for key in given}
    if len(shares) < len(given):
        raise impossible(field.name, "has two shares for one value")
    if abs(sum(shares.values()) - 1) > _SHARES_TOLERANCE:
        raise impossible(field.name, "has shares that do not add up to 1")
    return Discrete({value: shares[value] for value in sorted(shares) if shares[value]})


def _read_continuous(field: Field, entry: Mapping[str, Any]) -> Continuous:
    name, kind, family = field.name, field.quantity, str(entry["distribution"]).casefold()
    if not kind or kind.whole:
        raise impossible(name, "takes a value or shares, not a distribution")
    if family not in FAMILIES:
        raise impossible(name, f"must have one of these distributions: {', '.join(FAMILIES)}")
    keys = next((keys for keys in FAMILIES[family] if set(keys) <= entry.keys()), None)
    if keys is None:
        needs = ", or ".join(" and ".join(keys) for keys in FAMILIES[family])
        raise impossible(name, f"needs {needs} for a {family} distribution")
    _check_keys(field, entry, "distribution", *keys, "unit", "min", "max", "zero_share")

    given = {key: _parameter(kind, entry, key) for key in (*keys, "min", "max") if key in entry}
    for key in {"normal": ["sd"], "uniform": []}.get(family, keys):
        if given[key] <= 0:
            raise impossible(name, f"needs its {key} above 0")
    if "sd" in given and given["sd"] < _NARROWEST * abs(given["mean"]):
        raise impossible(name, "is too narrow for a distribution; give it a value")
    low, high = given.get("min", -math.inf), given.get("max", math.inf)
    if low >= high:
        raise impossible(name, "needs its min below its max")
    zero_share = _share(field, entry.get("zero_share", 0))
    allowed = Range(*field.ends).describe(kind.unit)
    if zero_share and not field.ends[0] <= 0 <= field.ends[1]:
        raise impossible(name, f"must be {allowed}, so it cannot have a zero_share")

    asked = Continuous(FAMILIES[family][keys](*map(given.__getitem__, keys)), low, high, zero_share)
    if not asked.mass >= _LEAST_MASS:
        raise impossible(name, "has a min and max that leave almost none of its distribution")
    possible = replace(asked, low=max(low, field.ends[0]), high=min(high, field.ends[1]))
    if (outside := 1 - possible.mass / asked.mass) > _NEGLIGIBLE:
        fault = f"must be {allowed}, and {outside:.1%} of its distribution is not"
        raise impossible(name, f"{fault}; check the unit, or truncate it with min and max")
    return possible


def _parameter(kind: Quantity, entry: Mapping[str, Any], key: str) -> float:
    """In the quantity's own unit. A width has no offset, and a shape has no unit."""
    bounded = Range(-1e12, 1e12)
    if key == "shape":
        return float(read_value(_unitless(kind.name, bounded), entry[key]))
    offsets = {} if key in ("sd", "scale") else kind.offsets
    free = Field(replace(kind, plausible=bounded, offsets=offsets))
    return float(read_value(free, entry[key], entry.get("unit", "")))


def _share(field: Field, given: Any) -> float:
    return float(read_value(_unitless(f"a share of {field.name}", Range(0, 1)), given))


def _unitless(name: str, plausible: Range) -> Field:
    return Field(Quantity(name, "", "1", plausible, {"%": 0.01}, unit_implied=True))


def _check_keys(field: Field, entry: Mapping[str, Any], *allowed: str) -> None:
    for key in sorted(entry.keys() - allowed):
        fault = f"has the key {key[:60]!r}; allowed here: {', '.join(dict.fromkeys(allowed))}"
        raise impossible(field.name, fault)
