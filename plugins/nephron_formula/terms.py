"""Arithmetic on terms, which are constants or functions of the patients' columns.

A condition is a column of 1 and 0. A missing value is NaN, and so is all that depends on it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

MAX_POWER = 100
_ROUNDING = 1e-12  # how far arithmetic, or converting a unit, may move a value from a threshold

Compute: TypeAlias = Callable[[Mapping[str, Any]], Any]
Term: TypeAlias = Compute | np.float64


@dataclass(frozen=True)
class ByWord:
    """What depends on one category alone: its value for each of the `words`."""

    name: str
    words: Sequence[str]
    table: Any

    def __call__(self, values: Mapping[str, Any]) -> Any:
        return values[self.name].pick(self._choices)

    @cached_property
    def _choices(self) -> dict[str, float]:
        return dict(zip(self.words, self.table.tolist(), strict=True))


@dataclass(frozen=True)
class _Exponential:
    """A power, held as its logarithm. Most equations multiply several, which then cost one."""

    logarithm: Compute

    def __call__(self, values: Mapping[str, Any]) -> Any:
        return np.exp(self.logarithm(values))


def apply(function: Callable[..., Any], *terms: Any) -> Any:
    """The term for `function` of `terms`. What needs no patient is worked out at once."""
    varying: list[Any] = list(filter(callable, terms))
    with np.errstate(all="ignore"):
        if not varying:
            if not np.isfinite(constant := np.float64(function(*terms))):
                raise ValueError("some of its numbers give no finite result")
            return constant
        if all(isinstance(term, ByWord) and term.name == varying[0].name for term in varying):
            return replace(varying[0], table=function(*(getattr(t, "table", t) for t in terms)))
    match terms:  # the usual cases apart, as a lone patient's time goes on calls
        case [only]:
            return lambda values: function(only(values))
        case [left, right] if not callable(left):
            return lambda values: function(left, right(values))
        case [left, right] if not callable(right):
            return lambda values: function(left(values), right)
    functions = list(map(as_function, terms))
    return lambda values: function(*[each(values) for each in functions])


def as_function(term: Term) -> Compute:
    return term if callable(term) else lambda _: term


def product(left: Term, right: Term) -> Any:
    if isinstance(right, _Exponential):
        if isinstance(left, _Exponential):
            return _Exponential(apply(np.add, left.logarithm, right.logarithm))
        if not callable(left) and left > 0:
            return _Exponential(apply(np.add, np.log(left), right.logarithm))
    return apply(np.multiply, left, right)


def power(base: Term, exponent: Term) -> Any:
    """Raises ValueError for a constant exponent that no equation would have."""
    if isinstance(exponent, ByWord | np.float64):
        known = np.atleast_1d(exponent.table if callable(exponent) else exponent)
        if (abs(known) > MAX_POWER).any():
            raise ValueError(f"a power must be from -{MAX_POWER} to {MAX_POWER}")
        # A negative number has a whole power, and no logarithm.
        by_logarithm = (known % 1).all() and not isinstance(base, ByWord | np.float64)
    else:
        by_logarithm = not callable(base) and base > 0
    if by_logarithm:
        return _Exponential(apply(np.multiply, exponent, apply(np.log, base)))
    # Left alone, 1 ** NaN and NaN ** 0 would be 1.
    return apply(lambda x, n: x**n + 0 * (x + n), base, exponent)


def at_most(left: Any, right: Any) -> Any:
    return np.heaviside(right + _ROUNDING * abs(right) - left, 1)


def choose(condition: Any, then: Any, otherwise: Any) -> Any:
    return np.where(condition, then, otherwise) + 0 * condition


def both(first: Any, second: Any) -> Any:
    """False if either is, even where the other is missing."""
    return np.where((first == 0) | (second == 0), 0.0, first * second)


def either(first: Any, second: Any) -> Any:
    """True if either is, even where the other is missing."""
    return np.where((first == 1) | (second == 1), 1.0, first + second)
