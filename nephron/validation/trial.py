"""Tries a model that is being imported on its own patients, before and after conversion."""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from nephron.contract.columns import Column, Floats, Indices, Labels
from nephron.contract.foreign import Features, Foreign
from nephron.contract.spec import Field, Quantity, Range, Target
from nephron.engine.scorer import Scorer
from nephron.outcomes import find_outcome
from nephron.validation.cohort import Records
from nephron.validation.declaring import ModelInput
from nephron.validation.sample import check_faults

PARITY = 1e-5
_MOST_TRIED, _RECOMBINED, _BLANKED = 50_000, 2_000, 0.2  # patients, patients and a share
_MOST_SWAPPED, _BETTER_ORDER = 20, 0.1  # inputs; and the gain in correlation with the outcome
_MOST_IMPOSSIBLE, _MOST_BIAS = 0.1, 1.5  # a share of its answers; and a ratio to the measurements
PREDICTION = Field(
    Quantity("prediction", "The original's own answer", "1", Range(-1e15, 1e15), unit_implied=True)
)


class Trial:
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
        self._size, self._given = len(rows) + 2 * _RECOMBINED, records.values(PREDICTION)[rows]
        self._columns, cells = dict[str, Column](), []
        for each, field in zip(inputs, fields, strict=True):
            valid = records.validate([field])
            clean = valid.spread()[field.name]
            mixed = _mixed(np.flatnonzero(valid.refusals.accepted), clean.texts, draws)
            chosen = np.concatenate([rows, mixed, draws.permutation(mixed)])
            blank = np.zeros(self._size, bool)
            blank[-_RECOMBINED:] = (draws.random(_RECOMBINED) < _BLANKED) & (not field.required)
            self._columns[field.name] = clean.take(chosen[~blank]).spread(~blank)
            # As the cohort writes a missing value, since an encoder tells None from NaN.
            if len(missing := np.flatnonzero(each.cells.isna())):
                chosen, blank = np.where(blank, missing[0], chosen), np.zeros(self._size, bool)
            cells.append(each.cells.iloc[chosen].reset_index(drop=True).mask(blank))
        codes = {each.name: each.codes for each in inputs if each.codes}
        years = np.full(self._size, np.nan)
        years[self._labelled] = getattr(observed, "time", np.nan)
        frame, names = pd.concat(cells, axis=1), [each.name for each in inputs]
        self.features = Features(frame, names, codes, years)

    def check_sense(self, foreign: Foreign, target: Target, expected: Floats) -> None:
        """Raises ValueError for a model that cannot be of this target, on its own patients."""
        own, theirs = expected[self._labelled], expected[: len(self._given)]
        if differing := np.count_nonzero(abs(theirs - self._given) > PARITY * np.fmax(1, theirs)):
            raise ValueError(
                f"it differs from the column {PREDICTION.name} by over {PARITY:g} for "
                f"{differing:,} patients; check the order of the inputs, and the categories' codes"
            )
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
        """Raises ValueError unless the version answers as the original does."""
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
                raise ValueError(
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
