"""Turns an arithmetic expression into a function of columns. Python parses it, and never runs it.

A condition is a column of 1 and 0. A missing value is NaN, and so is all that depends on it.
"""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from nephron import Category

MAX_LENGTH, MAX_DEPTH, MAX_POWER = 20_000, 200, 100
_ROUNDING = 1e-12  # how far arithmetic, or converting a unit, may move a value from a threshold

Compute: TypeAlias = Callable[[Mapping[str, Any]], Any]
_Term: TypeAlias = Compute | np.float64  # a constant is worked out at once

_OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_OF_ONE = {"ln": np.log, "log": np.log, "log10": np.log10, "log2": np.log2, "exp": np.exp}
_OF_ONE |= {"sqrt": np.sqrt, "abs": np.abs}
_OF_SEVERAL = {"min": np.minimum, "max": np.maximum}
FUNCTIONS = (*_OF_ONE, *_OF_SEVERAL, "given")
_ADVICE: dict[type, str] = {
    ast.BitXor: "write a power as **, not ^",
    ast.Tuple: "write decimals with a point, and no comma between thousands",
    ast.Attribute: "a name has no dot in it",
}


def _at_most(left: Any, right: Any) -> Any:
    return np.heaviside(right + _ROUNDING * abs(right) - left, 1)


_COMPARISONS: dict[type, Any] = {
    ast.LtE: _at_most,
    ast.GtE: lambda left, right: _at_most(-left, -right),
    ast.Gt: lambda left, right: 1 - _at_most(left, right),
    ast.Lt: lambda left, right: 1 - _at_most(-left, -right),
    ast.Eq: lambda left, right: _at_most(left, right) * _at_most(-left, -right),
    ast.NotEq: lambda left, right: 1 - _at_most(left, right) * _at_most(-left, -right),
}


def _choose(condition: Any, then: Any, otherwise: Any) -> Any:
    return np.where(condition, then, otherwise) + 0 * condition


def _both(first: Any, second: Any) -> Any:
    return _choose(first, second, 0.0)


def _either(first: Any, second: Any) -> Any:
    return _choose(first, 1.0, second)


def _power(base: Any, exponent: Any) -> Any:
    return base**exponent + 0 * (base + exponent)  # or 1 ** NaN and NaN ** 0 would be 1


@dataclass
class Scope:
    """The names that expressions may use, each with its category if it is one."""

    names: dict[str, Category | None]
    used: set[str] = field(default_factory=set)
    conditions: set[str] = field(default_factory=set)

    def define(self, name: str, text: str) -> Compute:
        """Compiles `text`, and lets later expressions use it as `name`."""
        if name in self.names or name in FUNCTIONS:
            raise ValueError("this name is taken")
        term = self._term(tree := _parse(text))
        self.names[name] = None
        if self._is_condition(tree):
            self.conditions.add(name)
        return _as_function(term)

    def condition(self, text: str) -> Compute:
        """Compiles `text`, which must be true or false."""
        return _as_function(self._condition(_parse(text)))

    def _term(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                return _apply(np.float64, str(number))  # as text, a huge integer is infinite
            case ast.Name(name):
                if category := self._find(name):
                    raise ValueError(f"compare it with a word, as in {_sample(category)}")
                return lambda values: values[name]
            case ast.BinOp(left, ast.Pow(), right):
                return self._raised(self._term(left), self._term(right))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _apply(_OPERATORS[type(operator)], self._term(left), self._term(right))
            case ast.UnaryOp(ast.Not(), operand):
                return _apply(np.subtract, np.float64(1), self._condition(operand))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _apply(_OPERATORS[type(sign)], self._term(operand))
            case ast.IfExp(test, then, otherwise):
                return _apply(_choose, self._condition(test), *map(self._term, (then, otherwise)))
            case ast.BoolOp(joiner, parts):
                join = _both if isinstance(joiner, ast.And) else _either
                return _apply(lambda *each: reduce(join, each), *map(self._condition, parts))
            case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq() as test], [word]) if (
                category := self._find(name)
            ):
                return _is_word(category, word, isinstance(test, ast.Eq))
            case ast.Compare(left, tests, rights) if {*map(type, tests)} <= _COMPARISONS.keys():
                sides = list(map(self._term, (left, *rights)))
                pairs = zip(tests, sides, sides[1:], strict=False)
                each = [_apply(_COMPARISONS[type(test)], a, b) for test, a, b in pairs]
                return reduce(lambda first, second: _apply(_both, first, second), each)
            case ast.Call(ast.Name(name), arguments, []) if name in FUNCTIONS:
                return self._call(name, arguments)
            case ast.Call():
                raise ValueError(f"{_quoted(node.func)} is not one of {', '.join(FUNCTIONS)}")
        advice = _ADVICE.get(type(getattr(node, "op", node)))
        raise ValueError(f"{_quoted(node)} is not arithmetic" + (f"; {advice}" if advice else ""))

    def _raised(self, base: _Term, exponent: _Term) -> _Term:
        if callable(exponent):
            is_plain = not callable(base) and base != 1
            return _apply(np.power if is_plain else _power, base, exponent)
        if abs(exponent) > MAX_POWER:
            raise ValueError(f"a power must be from -{MAX_POWER} to {MAX_POWER}")
        return _apply(np.power if exponent else _power, base, exponent)

    def _call(self, name: str, arguments: list[ast.expr]) -> _Term:
        match name, arguments:
            case "given", [ast.Name(given)]:
                if self._find(given):
                    return lambda values: (values[given] != "").astype(float)
                return lambda values: 1.0 - np.isnan(values[given])
            case _, [argument] if name in _OF_ONE:
                return _apply(_OF_ONE[name], self._term(argument))
            case _, [_, _, *_] if name in _OF_SEVERAL:
                terms = map(self._term, arguments)
                return _apply(lambda *each: reduce(_OF_SEVERAL[name], each), *terms)
        wanted = "one value" if name in _OF_ONE else "two values or more"
        raise ValueError(f"{name} takes {'one name' if name == 'given' else wanted}")

    def _condition(self, node: ast.expr) -> _Term:
        term = self._term(node)
        if not self._is_condition(node):
            raise ValueError(f"{_quoted(node)} is a number, where a comparison is needed")
        return term

    def _is_condition(self, node: ast.expr) -> bool:
        match node:
            case (
                ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()) | ast.Call(ast.Name("given"))
            ):
                return True
        return isinstance(node, ast.Name) and node.id in self.conditions

    def _find(self, name: str) -> Category | None:
        if name not in self.names:
            raise ValueError(
                f"{name} is no input or earlier step; there is {', '.join(self.names)}"
            )
        self.used.add(name)
        return self.names[name]


def _parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is over {MAX_LENGTH:,} characters long")
    if "#" in text:
        raise ValueError("put comments outside the quotes")
    try:
        tree = ast.parse(" ".join(text.strip().splitlines()), mode="eval").body
    except SyntaxError as error:
        raise ValueError(f"{error.msg}, at character {error.offset or len(text)}") from None
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise _too_deep()
    return tree


def _too_deep() -> ValueError:
    return ValueError(f"it is over {MAX_DEPTH} operations deep; split it into steps")


def _apply(function: Callable[..., Any], *terms: Any) -> _Term:
    if not any(map(callable, terms)):
        with np.errstate(all="ignore"):
            if not np.isfinite(constant := np.float64(function(*terms))):
                raise ValueError("some of its numbers give no finite result")
        return constant
    match terms:  # the usual cases apart, as a lone patient's time goes on calls
        case [only]:
            return lambda values: function(only(values))
        case [left, right] if not callable(left):
            return lambda values: function(left, right(values))
        case [left, right] if not callable(right):
            return lambda values: function(left(values), right)
    functions = list(map(_as_function, terms))
    return lambda values: function(*[each(values) for each in functions])


def _as_function(term: _Term) -> Compute:
    return term if callable(term) else lambda _: term


def _is_word(category: Category, node: ast.expr, equal: bool) -> Compute:
    word = node.value if isinstance(node, ast.Constant) else None
    if not isinstance(word, str) or (position := category.positions.get(word.casefold())) is None:
        words = " or ".join(category.values)
        raise ValueError(f"{category.name} is {words}, in quotes, as in {_sample(category)}")
    answers = {each: float((n == position) == equal) for n, each in enumerate(category.values)}
    return lambda values: values[category.name].pick(answers)


def _sample(category: Category) -> str:
    return f"{category.name} == {category.values[-1]!r}"


def _quoted(node: ast.expr) -> str:
    return repr(ast.unparse(node)[:60])
