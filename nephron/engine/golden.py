"""Golden cases: invented patients with a version's answers, replayed whenever it is loaded."""

import json
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, TypedDict

from nephron.contract.spec import Category, Field, Quantity, Series, Spec
from nephron.engine.scorer import ENGINE, Scorer
from nephron.errors import Refusal, UnusableVersionError
from nephron.rows import Row, plain, row_of

CASES = 40
SLOW_CASES = 6
_TRIES = 1000


class Case(TypedDict):
    """One invented patient, with the answer that was recorded for them."""

    inputs: dict[str, Any]
    options: dict[str, Any]
    outputs: dict[str, Any]


def record_cases(scorer: Scorer) -> list[Case]:
    """Scores the spec's example, and variations of it from all over the supported ranges."""
    cases: list[Case] = []
    for inputs, options in invent_patients(scorer.spec):
        (outcome,) = scorer.score_rows([row_of(inputs)], row_of(options))
        if not isinstance(outcome, Refusal):
            # Where inputs cannot vary, as a series does not, only a new output is worth a case.
            known = {name for case in cases if case["inputs"] == inputs for name in case["outputs"]}
            if not outcome.keys() <= known:
                cases.append(Case(inputs=inputs, options=options, outputs=plain(outcome)))
        elif not cases:
            raise UnusableVersionError("bad_example", f"the spec's example is refused: {outcome}")
        if len(cases) == (SLOW_CASES if scorer.spec.slow else CASES):
            break
    return cases


def replay_cases(scorer: Scorer, cases: Sequence[Case]) -> None:
    if not cases:
        raise UnusableVersionError("golden_mismatch", "it has no golden cases")
    # Stored cases may hold fractions of whole quantities, as earlier releases took them.
    scorer, spec = copy(scorer), scorer.spec
    inputs, outputs, choices = map(_with_fractions, (spec.inputs, spec.outputs, spec.options))
    scorer.spec = replace(spec, inputs=inputs, outputs=outputs, options=choices)
    for options, group in groupby(sorted(cases, key=_options), _options):
        together = list(group)  # as one call costs what each alone would
        rows = [row_of(case["inputs"]) for case in together]
        outcomes = scorer.score_rows(rows, row_of(json.loads(options)))
        for case, outcome in zip(together, outcomes, strict=True):
            if not (_holds(scorer, case, outcome) or _holds(scorer, case, _alone(scorer, case))):
                number = cases.index(case) + 1
                message = f"the installed plugin no longer gives the answer of golden case {number}"
                raise UnusableVersionError("golden_mismatch", message)


def _with_fractions(fields: Sequence[Field]) -> list[Field]:
    relaxed = []
    for field in fields:
        if isinstance(kind := field.kind, Series):
            kind = replace(kind, fields=_with_fractions(kind.fields))
        elif isinstance(kind, Quantity) and kind.whole:
            kind = replace(kind, whole=False)
        relaxed.append(replace(field, kind=kind))
    return relaxed


def _options(case: Case) -> str:
    return json.dumps(case["options"])


def _alone(scorer: Scorer, case: Case) -> Row | Refusal:
    """Scores a case alone, as it was recorded. Conformance reports rows that interact."""
    return scorer.score_rows([row_of(case["inputs"])], row_of(case["options"]))[0]


def _holds(scorer: Scorer, case: Case, outcome: Row | Refusal) -> bool:
    if isinstance(outcome, Refusal):
        return False
    return agrees(case["outputs"], plain(outcome), scorer.tolerance)


def agrees(recorded: Any, found: Any, tolerance: float = 1e-9) -> bool:
    """Whether `found` has all that was `recorded`, but for rounding. It may have more."""
    same = partial(agrees, tolerance=tolerance)
    match recorded, found:
        case Mapping(), Mapping():
            return all(same(value, found.get(name)) for name, value in recorded.items())
        case list(), list():
            return len(recorded) == len(found) and all(map(same, recorded, found))
        case float() | int(), float():
            # Single precision loses a small risk's digits, as it rounds near 1 on the way.
            least = tolerance / 10 if tolerance > 1e-9 else 1e-12
            return math.isclose(recorded, found, rel_tol=tolerance, abs_tol=least)
    return bool(recorded == found)


def invent_patients(spec: Spec) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Inputs and options: the example first, and then variations of it."""
    yield dict(spec.example), {}
    draws = random.Random(0)
    offered = [option for option in spec.options if option.name != ENGINE]
    fields = _without_options_stand_ins(spec.inputs)
    for _ in range(_TRIES):
        options = _vary([o for o in offered if draws.random() < 0.25], draws)
        inputs = {**spec.example, **_vary(fields, draws)}
        for field in fields:
            unused = field.when and field.when not in options
            if unused or (not field.required and draws.random() < 0.5):
                inputs.pop(field.name, None)
            elif field.instead_of:
                inputs.pop(field.instead_of, None)
        yield inputs, options


def _without_options_stand_ins(fields: Sequence[Field]) -> list[Field]:
    """Gives an option its own input, such as bsa, so that what stands in for it moves no digest."""
    replaced = {field.instead_of for field in fields if field.when}
    kept = (field for field in fields if not (field.when and field.instead_of))
    return [replace(f, required=True) if f.name in replaced else f for f in kept]


def _vary(fields: Sequence[Field], draws: random.Random) -> dict[str, Any]:
    """New numbers and categories. A series or a text stays as the example has it."""
    values: dict[str, Any] = {}
    for field in fields:
        if isinstance(kind := field.kind, Category):
            values[field.name] = kind.values[int(draws.random() * len(kind.values))]
        elif isinstance(kind, Quantity):
            number = _draw(*field.ends, draws.random())
            text = f"{number:.0f}" if kind.whole else f"{number:.3g}"
            values[field.name] = text + ("" if kind.unit == "1" else f" {kind.unit}")
    return values


def _draw(low: float, high: float, share: float) -> float:
    low, high = max(low, -1e6), min(high, 1e6)
    # Concentrations span decades, and even steps would all land in the top one.
    return low * math.pow(high / low, share) if 0 < 30 * low < high else low + (high - low) * share
