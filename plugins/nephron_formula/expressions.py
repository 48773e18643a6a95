"""Turns an arithmetic expression into a function of columns. It is parsed, and never run."""

import ast
from dataclasses import dataclass, field
from functools import reduce
from operator import itemgetter
from typing import Any

import numpy as np

from nephron import Category
from nephron_formula.terms import (
    ByWord,
    Compute,
    Term,
    apply,
    as_function,
    at_most,
    both,
    choose,
    either,
    power,
    product,
)

MAX_LENGTH, MAX_DEPTH = 20_000, 200

_OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Div: np.divide,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_OF_ONE = {"ln": np.log, "log": np.log, "log10": np.log10, "log2": np.log2, "exp": np.exp}
_OF_ONE |= {"log1p": np.log1p, "sqrt": np.sqrt, "abs": np.abs}
_OF_SEVERAL = {"min": np.minimum, "max": np.maximum}
FUNCTIONS = (*_OF_ONE, *_OF_SEVERAL, "given")
_ADVICE: dict[type, str] = {
    ast.BitXor: "write a power as **, not ^",
    ast.Tuple: "write decimals with a point, and no comma between thousands",
    ast.Attribute: "a name has no dot in it",
}


_COMPARISONS: dict[type, Any] = {
    ast.LtE: at_most,
    ast.GtE: lambda left, right: at_most(-left, -right),
    ast.Gt: lambda left, right: 1 - at_most(left, right),
    ast.Lt: lambda left, right: 1 - at_most(-left, -right),
    ast.Eq: lambda left, right: at_most(left, right) * at_most(-left, -right),
    ast.NotEq: lambda left, right: 1 - at_most(left, right) * at_most(-left, -right),
}


@dataclass
class Scope:
    """The names that expressions may use, each with its category if it is one."""

    names: dict[str, Category | None]
    used: set[str] = field(default_factory=set)
    conditions: set[str] = field(default_factory=set)
    _known: dict[str, Term] = field(default_factory=dict)  # steps that were worked out at once

    def define(self, name: str, text: str) -> Compute:
        """Compiles `text`, and lets later expressions use it as `name`."""
        if name in self.names or name in FUNCTIONS:
            raise ValueError("this name is taken")
        term = self._term(tree := _parse(text))
        self.names[name] = None
        if isinstance(term, ByWord | np.float64):
            self._known[name] = term
        if self._is_condition(tree):
            self.conditions.add(name)
        return as_function(term)

    def condition(self, text: str) -> Compute:
        """Compiles `text`, which must be true or false."""
        return as_function(self._condition(_parse(text)))

    def _term(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                return apply(np.float64, str(number))  # as text, a huge integer is infinite
            case ast.Name(name):
                if category := self._find(name):
                    raise ValueError(f"compare it with a word, as in {_sample(category)}")
                return self._known.get(name, itemgetter(name))
            case ast.BinOp(left, ast.Pow(), right):
                return power(self._term(left), self._term(right))
            case ast.BinOp(left, ast.Mult(), right):
                return product(self._term(left), self._term(right))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return apply(_OPERATORS[type(operator)], self._term(left), self._term(right))
            case ast.UnaryOp(ast.Not(), operand):
                return apply(np.subtract, np.float64(1), self._condition(operand))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return apply(_OPERATORS[type(sign)], self._term(operand))
            case ast.IfExp(test, then, otherwise):
                return apply(choose, self._condition(test), *map(self._term, (then, otherwise)))
            case ast.BoolOp(joiner, parts):
                join = both if isinstance(joiner, ast.And) else either
                return apply(lambda *each: reduce(join, each), *map(self._condition, parts))
            case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq() as test], [word]) if (
                category := self._find(name)
            ):
                return _is_word(category, word, isinstance(test, ast.Eq))
            case ast.Compare(left, tests, rights) if {*map(type, tests)} <= _COMPARISONS.keys():
                sides = list(map(self._term, (left, *rights)))
                pairs = zip(tests, sides, sides[1:], strict=False)
                each = [apply(_COMPARISONS[type(test)], a, b) for test, a, b in pairs]
                return reduce(lambda first, second: apply(both, first, second), each)
            case ast.Call(ast.Name(name), arguments, []) if name in FUNCTIONS:
                return self._call(name, arguments)
            case ast.Call():
                raise ValueError(f"{_quoted(node.func)} is not one of {', '.join(FUNCTIONS)}")
        advice = _ADVICE.get(type(getattr(node, "op", node)))
        raise ValueError(f"{_quoted(node)} is not arithmetic" + (f"; {advice}" if advice else ""))

    def _call(self, name: str, arguments: list[ast.expr]) -> Any:
        match name, arguments:
            case "given", [ast.Name(given)]:
                if self._find(given):
                    return lambda values: (values[given] != "").astype(float)
                return lambda values: 1.0 - np.isnan(values[given])
            case _, [argument] if name in _OF_ONE:
                return apply(_OF_ONE[name], self._term(argument))
            case _, [_, _, *_] if name in _OF_SEVERAL:
                terms = map(self._term, arguments)
                return apply(lambda *each: reduce(_OF_SEVERAL[name], each), *terms)
        wanted = "one value" if name in _OF_ONE else "two values or more"
        raise ValueError(f"{name} takes {'one name' if name == 'given' else wanted}")

    def _condition(self, node: ast.expr) -> Any:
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


def _is_word(category: Category, node: ast.expr, equal: bool) -> Compute:
    word = node.value if isinstance(node, ast.Constant) else None
    if not isinstance(word, str) or (position := category.positions.get(word.casefold())) is None:
        words = " or ".join(category.values)
        raise ValueError(f"{category.name} is {words}, in quotes, as in {_sample(category)}")
    answers = [(place == position) == equal for place in range(len(category.values))]
    return ByWord(category.name, category.values, np.array(answers, float))


def _sample(category: Category) -> str:
    return f"{category.name} == {category.values[-1]!r}"


def _quoted(node: ast.expr) -> str:
    return repr(ast.unparse(node)[:60])
