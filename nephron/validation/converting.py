"""Turns a model that was fitted with another library into a version that answers as it does."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from nephron.conformance import failures
from nephron.contract.columns import Column, Floats, Indices, Labels
from nephron.contract.foreign import Features, Foreign
from nephron.contract.horizons import Horizon
from nephron.contract.plugin import installed_plugins
from nephron.contract.spec import Field, Target
from nephron.declared import SHARED, Declaration, Output
from nephron.engine.scorer import Scorer
from nephron.engine.version import Evidence, Version
from nephron.errors import InvalidRequestError, cause_of
from nephron.gfr import MEASURED_GFR
from nephron.outcomes import find_outcome
from nephron.quantities import EGFR, KRT
from nephron.validation.cohort import Cohort, Records
from nephron.validation.declaring import ModelInput
from nephron.validation.identities import digest_of
from nephron.validation.sample import check_faults

PARITY = 1e-5
_MOST_TRIED, _RECOMBINED, _BLANKED = 50_000, 2_000, 0.2  # patients, patients and a share
_MOST_SWAPPED, _BETTER_ORDER = 20, 0.1  # inputs; and the gain in correlation with the outcome
_MOST_IMPOSSIBLE, _MOST_BIAS = 0.1, 1.5  # a share of its answers; and a ratio to the measurements


def convert(
    fitted: Any,
    name: str,
    inputs: Mapping[str, Any],
    estimated: Sequence[str],
    cohort: Cohort,
    origin: str = "",
) -> tuple[Version, Cohort]:
    """The version of a `fitted` object, and its `cohort` with the units that `inputs` state.

    Raises InvalidRequestError if it cannot be converted, or would then give other answers.
    """
    targets = _targets(estimated)
    own = [ModelInput(key, stated) for key, stated in inputs.items()]
    for each in own:
        if each.unit and each.field.quantity:
            cohort = replace(cohort, units={each.name: each.unit, **cohort.units})
            each.check_unit(cohort.units[each.name])
    outputs = dict(map(_output, targets))
    records = cohort.read(targets[0], [each.field for each in own])
    for each in own:
        each.learn(records, cohort.source)
    try:
        with warnings.catch_warnings(action="ignore"):
            plugin, foreign = _recognise(fitted, records)
            own = _in_order(own, foreign)
            _require_what_it_needs(foreign, own, targets[0])
            declaration = Declaration(
                title=name,
                population=origin or "Patients like those that it was fitted on",
                citation=f"A site's own model, imported from {foreign}",
                inputs={each.name: each.declared for each in own},
                outputs={key: Output(**keys) for key, keys in outputs.items()},
                example={each.name: each.example for each in own},
            )
            trial = _Trial(records, own, list(declaration.fields().values()))
            expected = {target: foreign.predict(trial.features.frame, target) for target in targets}
            if len({each.tobytes() for each in expected.values()}) < len(targets):
                raise ValueError("it gives one answer, so it has one target")
            trial.check_sense(foreign, targets[0], expected[targets[0]])
            parameters = foreign.convert(
                declaration.model_dump(exclude_defaults=True), trial.features
            )
    except ValueError as error:
        raise _refused(cause_of(error)) from None
    data = digest_of(records.identities(trial.fields, digits=12))[:19]
    count = records.count_patients(np.ones(records.size, bool))
    provenance = f"Imported from {foreign}, fitted on {count:,} {records.who} (data {data})"
    evidence = Evidence.SIMULATED if records.simulated else Evidence.IMPORTED
    provenance += f"; {origin}." if origin else "."
    version = Version.create(plugin, parameters, evidence, provenance)
    trial.check_parity(version.load(), expected)
    for failure in failures(name, version):
        raise _refused(failure)
    return version, cohort


def _targets(texts: Sequence[str]) -> list[Target]:
    try:
        targets = list(dict.fromkeys(map(Target.parse, texts)))
        if len({target.name for target in targets}) != 1:
            raise ValueError("give one target, or several horizons of one event")
    except ValueError as error:
        raise InvalidRequestError("no_target", str(error), "target") from None
    return targets


def _refused(cause: str) -> InvalidRequestError:
    return InvalidRequestError("not_imported", f"the model is not imported: {cause}", "model")


def _output(target: Target) -> tuple[str, dict[str, Any]]:
    """The name and declaration of the output that estimates a target."""
    outcome, declared = find_outcome(target), dict[str, Any](target=str(target))
    if target.years:
        count, unit = str(Horizon.of(target.years)).replace(".", "_").split()
        name = f"{'risk' if target.name == KRT.name else target.name}_{count}{unit[0]}"
        return name, declared | {"description": f"Risk of {outcome}"}
    if target == MEASURED_GFR:
        return EGFR.name, declared
    (measured,) = outcome.columns
    if measured.name not in SHARED:
        low, high = measured.ends
        declared |= {"description": measured.description, "at_least": low, "at_most": high}
    return measured.name, declared | {"unit": measured.unit}


def _recognise(fitted: Any, records: Records) -> tuple[str, Foreign]:
    observed = records.observed[records.unlabelled.accepted]
    for name, plugin in installed_plugins().items():
        if foreign := plugin.recognise(fitted, observed):
            return name, foreign
    raise ValueError(f"no installed plugin takes a {type(fitted).__name__}; save it as ONNX")


def _in_order(inputs: list[ModelInput], foreign: Foreign) -> list[ModelInput]:
    """The inputs in the order of the model's columns, or as they were given if it names none."""
    by_header = {each.cells.name: each for each in inputs}
    for header in (header for header in foreign.columns if header not in by_header):
        raise ValueError(f"it reads the column {header!r}, which is that of none of the inputs")
    for each in (e for e in inputs if foreign.columns and e.cells.name not in foreign.columns):
        raise ValueError(f"it does not read {each.cells.name!r}, the column of {each.name}")
    return [by_header[header] for header in foreign.columns] or inputs


def _require_what_it_needs(foreign: Foreign, inputs: list[ModelInput], target: Target) -> None:
    """An input stays optional only if the model answers without it."""
    complete = pd.concat(
        [each.cells.dropna()[:1].reset_index(drop=True) for each in inputs], axis=1
    )
    pair = complete.iloc[[0, 0]].reset_index(drop=True)
    for each in (each for each in inputs if not each.required):
        without = pair.assign(**{each.cells.name: pair[each.cells.name].mask([True, False])})
        try:
            answers = bool(np.isfinite(foreign.predict(without, target)).all())
        except (ValueError, TypeError):
            answers = False
        if not answers:
            each.require()


class _Trial:
    """The cohort's patients, and more who are mixed from their values, in the form of each side.

    Mixed ones reach branches of a model, and patterns of missing values, that no real one does.
    """

    def __init__(self, records: Records, inputs: list[ModelInput], fields: list[Field]) -> None:
        self.fields, draws = fields, np.random.default_rng(0)
        refusals = records.validate(fields).refusals
        check_faults(records, refusals)
        rows = draws.permutation(np.flatnonzero(refusals.accepted))[:_MOST_TRIED]
        self._labelled = np.flatnonzero(records.unlabelled.accepted[rows])
        observed = records.observed[rows[self._labelled]]
        self._outcomes = np.asarray(getattr(observed, "event", observed), float)
        self._size, self._real = len(rows) + 2 * _RECOMBINED, len(rows)
        self._columns, cells = dict[str, Column](), []
        for each, field in zip(inputs, fields, strict=True):
            valid = records.validate([field])
            clean = valid.spread()[field.name]
            mixed = _mixed(np.flatnonzero(valid.refusals.accepted), clean.texts, draws)
            chosen = np.concatenate([rows, mixed, draws.permutation(mixed)])
            blank = np.zeros(self._size, bool)
            blank[-_RECOMBINED:] = (draws.random(_RECOMBINED) < _BLANKED) & (not field.required)
            self._columns[field.name] = clean.take(chosen[~blank]).spread(~blank)
            cells.append(each.cells.iloc[chosen].reset_index(drop=True).mask(blank))
        codes = {each.name: each.codes for each in inputs if each.codes}
        self.features = Features(pd.concat(cells, axis=1), [each.name for each in inputs], codes)

    def check_sense(self, foreign: Foreign, target: Target, expected: Floats) -> None:
        """Raises ValueError for a model that cannot be of this target, on its own patients."""
        own = expected[self._labelled]
        if target.years and ((own < 0) | (own > 1)).mean() > _MOST_IMPOSSIBLE:
            raise ValueError("its answers are not probabilities from 0 to 1")
        if not foreign.columns and len(self.fields) <= _MOST_SWAPPED:
            self._check_order(lambda frame: foreign.predict(frame, target))
        if not _correlation(own, self._outcomes) > 0:
            raise ValueError(
                f"on its own patients its answers do not rise with {find_outcome(target)}; check "
                "the target, the order of the inputs, and that its second class is the event"
            )
        ratio = np.nanmean(own) / self._outcomes.mean()
        if not target.years and not 1 / _MOST_BIAS < ratio < _MOST_BIAS:
            raise ValueError(
                f"its answers are {ratio:.2g} times its own patients' {target}; if it was fitted "
                "on a logarithm or in another unit, make it undo that"
            )

    def _check_order(self, predict: Callable[[Any], Floats]) -> None:
        """A model that names no columns may have been given its inputs in another order."""
        frame = self.features.frame.iloc[self._labelled[: 5 * _RECOMBINED]]
        outcomes, names = self._outcomes[: len(frame)], self.features.inputs
        least = abs(_correlation(predict(frame), outcomes)) + _BETTER_ORDER
        for first, second in combinations(range(len(names)), 2):
            order = list(range(len(names)))
            order[first], order[second] = second, first
            try:
                swapped = _correlation(predict(frame.iloc[:, order]), outcomes)
            except (ValueError, TypeError):
                continue
            if swapped > least:
                raise ValueError(
                    f"it fits its own patients far better with {names[first]} and {names[second]} "
                    "swapped; give the inputs in the order of its columns"
                )

    def check_parity(self, scorer: Scorer, expected: Mapping[Target, Floats]) -> None:
        """Raises InvalidRequestError unless the version answers as the original does."""
        answers = scorer.score(self._columns, self._size, {})
        outputs = {f.target: f for f in scorer.spec.outputs if f.target}
        possible = np.all([outputs[t].ends[0] <= theirs for t, theirs in expected.items()], axis=0)
        possible &= np.all([theirs <= outputs[t].ends[1] for t, theirs in expected.items()], axis=0)
        for target, theirs in expected.items():
            ours = answers.spread()[outputs[target].name].values
            same = np.where(
                possible, abs(ours - theirs) <= PARITY * np.fmax(1, theirs), ours != ours
            )
            if differing := np.count_nonzero(~same):
                raise _refused(
                    f"once converted, its {outputs[target].name} differs by over {PARITY:g} for "
                    f"{differing:,} of {self._size:,} trial patients"
                )


def _mixed(rows: Indices, words: Labels | None, draws: np.random.Generator) -> Indices:
    """Some of `rows` in a random order, with one for each of a category's `words` among them."""
    firsts = rows[:0] if words is None else rows[np.unique(words.codes[rows], True)[1]]
    return draws.permutation(
        np.concatenate([firsts, draws.choice(rows, _RECOMBINED - len(firsts))])
    )


def _correlation(estimates: Floats, outcomes: Floats) -> float:
    known = np.isfinite(estimates)
    return float(np.nan_to_num(np.corrcoef(estimates[known], outcomes[known])[0, 1]))
