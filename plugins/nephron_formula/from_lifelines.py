"""Imports a lifelines Cox model as a formula: risk = 1 - exp(-H0(horizon) x exp(sum of terms))."""

import ast
import re
from typing import Any

import numpy as np

from nephron import Features, FollowUp, Parameters, Target
from nephron.arrays import Floats, Mask
from nephron_formula.expressions import FUNCTIONS

_PER_YEAR = {"years": 1, "months": 12, "weeks": 365.25 / 7, "days": 365.25}
_SAME_UNIT = 1.25  # how far the model's mean follow-up may be from the cohort's, as a ratio
_SAME_RATE = 1.5  # and its share of patients with an event
_LEVEL = re.compile(r"(?:C\((?P<wrapped>[^,]+?)(?:,.*)?\)|(?P<bare>.+?))\[(?:T\.)?(?P<level>.*)\]")
_NUMPY = {"minimum": "min", "maximum": "max"}
_COMPETING = (
    "A Cox model treats whatever else ends follow-up, such as death, as a loss. It so overstates "
    "the risk of patients who are likely to die first."
)


class CoxModel:
    """A fitted `CoxPHFitter`, with or without a formula and strata."""

    def __init__(self, fitted: Any, followup: FollowUp) -> None:
        if fitted.baseline_estimation_method != "breslow":
            raise ValueError("only a Cox model with the default, Breslow, baseline is taken")
        self._fitted, strata = fitted, fitted.strata or []
        self._strata = [strata] if isinstance(strata, str) else list(strata)
        self._terms = {
            term: _factors(term) if fitted.formula else [term] for term in fitted.params_.index
        }
        names = _names_in(self._terms) if fitted.formula else self._terms
        self.columns = list(dict.fromkeys([*names, *self._strata]))
        # The model does not know its own unit of time, but its patients' follow-up shows it.
        ratio = np.mean(fitted.durations) / np.mean(followup.time)
        units = [u for u, count in _PER_YEAR.items() if 1 / _SAME_UNIT < ratio / count < _SAME_UNIT]
        if not units:
            raise ValueError(
                "its durations are not the follow-up of fitted_on, in years, months, weeks or days"
            )
        self._unit = units[0]
        _check_events(np.asarray(fitted.event_observed, bool), followup)

    def __str__(self) -> str:
        return f"a lifelines Cox model, fitted on follow-up in {self._unit}"

    def predict(self, frame: Any, target: Target) -> Floats:
        frame = frame.reset_index(drop=True)
        known = frame.dropna()
        curves = self._fitted.predict_survival_function(known, times=[self._time(target)])
        return np.asarray(1 - curves.iloc[0].reindex(frame.index), float)

    def convert(self, declared: Parameters, features: Features) -> Parameters:
        means = self._fitted._norm_mean
        steps = {}
        for number, (term, factors) in enumerate(self._terms.items(), 1):
            product = " * ".join(_expression(factor, features) for factor in factors)
            beta, mean = float(self._fitted.params_[term]), float(means[term])
            steps[f"term_{number}"] = f"{beta!r} * ({product} - {mean!r})"
        steps["hazard_ratio"] = f"exp({' + '.join(steps)})"
        outputs = {
            name: {
                **output,
                "formula": f"1 - exp(-({self._baseline(output, features)}) * hazard_ratio)",
            }
            for name, output in declared["outputs"].items()
        }
        return {**declared, "steps": steps, "outputs": outputs, "notes": [_COMPETING]}

    def _time(self, target: Target) -> float:
        if (time := target.years * _PER_YEAR[self._unit]) > np.max(self._fitted.durations):
            raise ValueError(f"none of its patients was followed for {target.years:g} years")
        return time

    def _baseline(self, output: Parameters, features: Features) -> str:
        """The cumulative hazard at the horizon, of whichever stratum a patient is in."""
        time, parts = self._time(target := Target.parse(output["target"])), []
        for stratum, curve in self._fitted.baseline_cumulative_hazard_.items():
            levels = stratum if isinstance(stratum, tuple) else [stratum]
            tests = [
                _is_level(c, str(n), features) for c, n in zip(self._strata, levels, strict=False)
            ]
            own = (features.frame[self._strata] == list(levels)).all(axis=1) if tests else []
            if tests and not (features.followup[own] >= target.years).any():
                where = " and ".join(tests)
                raise ValueError(f"no patient with {where} was followed for {target.years:g} years")
            parts.append((tests, float(np.interp(time, curve.index, curve))))
        if not self._strata:
            return repr(parts[0][1])
        # A mix of strata that the model never saw has no baseline, and so gets no risk.
        choices = [f"{hazard!r} if {' and '.join(tests)} else" for tests, hazard in parts]
        return " ".join([*choices, f"ln(-({' + '.join(parts[0][0])}) - 1)"])


def _check_events(fitted: Mask, followup: FollowUp) -> None:
    """The model's events must be the target's, but for patients whom one side has left out."""
    events = followup.ending == followup.cause
    is_subset = abs(int(fitted.sum()) - int(events.sum())) <= abs(len(fitted) - len(events))
    if not (is_subset and events.mean() / _SAME_RATE < fitted.mean() < events.mean() * _SAME_RATE):
        raise ValueError(
            f"it was fitted on {fitted.sum():,} events in {len(fitted):,} patients, and fitted_on "
            f"has {events.sum():,} of {followup.cause} in {len(events):,}; check the target"
        )


def _factors(term: str) -> list[str]:
    """Splits an interaction, such as `age:sex[T.M]`, at its colons outside brackets."""
    return re.split(r":(?![^(\[]*[)\]])", term)


def _names_in(terms: dict[str, list[str]]) -> list[str]:
    names = []
    for factor in (factor for factors in terms.values() for factor in factors):
        level = _LEVEL.fullmatch(factor)
        tree = _parsed(level["wrapped"] or level["bare"] if level else factor)
        called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
        if level and not isinstance(tree, ast.Name):
            raise _unknown(factor)
        names += [n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n not in called]
    return names


def _parsed(factor: str) -> ast.expr:
    """A factor as arithmetic: `np.log(x)` becomes `log(x)`, and `I(x)` becomes `(x)`."""
    text = re.sub(r"\b(?:np|numpy)\.(\w+)", lambda found: _NUMPY.get(found[1], found[1]), factor)
    try:
        tree = ast.parse(re.sub(r"\bI\(", "(", text), mode="eval").body
    except SyntaxError:
        raise _unknown(factor) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") not in FUNCTIONS:
            raise _unknown(factor)
    return tree


def _unknown(factor: str) -> ValueError:
    return ValueError(f"term {factor!r}: it is neither a category nor plain arithmetic")


def _expression(factor: str, features: Features) -> str:
    """A factor in terms of Nephron's inputs."""
    if factor in features.frame:
        return _number(factor, features)
    if level := _LEVEL.fullmatch(factor):
        return _is_level(level["wrapped"] or level["bare"], level["level"], features)
    tree = _parsed(factor)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in features.frame:
            node.id = _number(node.id, features)
    return f"({ast.unparse(tree)})"


def _number(column: str, features: Features) -> str:
    name = features.input_of(column)
    if not (codes := features.codes.get(name)):
        return name
    return f"({' + '.join(f'{float(n)!r} * ({name} == {word!r})' for word, n in codes.items())})"


def _is_level(column: str, level: str, features: Features) -> str:
    name = features.input_of(column)
    for word, value in features.codes.get(name, {}).items():
        if str(value).removesuffix(".0") == level.removesuffix(".0"):
            return f"({name} == {word!r})"
    raise ValueError(f"term {column!r}: the model has a category that the input {name} has not")
