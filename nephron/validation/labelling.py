"""Reads what happened to a cohort's patients, for one target."""

import copy
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nephron.contract.spec import Field, Target
from nephron.errors import InvalidRequestError
from nephron.outcomes import Outcome, find_outcome
from nephron.quantities import ACR, AGE, DEATH, EGFR
from nephron.statistics.influence import weighted_mean

if TYPE_CHECKING:
    from nephron.validation.cohort import Records

_DEATH_HEADER = re.compile(r"death|died|(?<![a-z])dead(?![a-z])|deceas|mortal|vital.?status", re.I)
_MOST_WITHOUT_DEATH = 200  # patients; in more, a column of nothing but no was not filled in
_BANDS = ((EGFR, (15, 30, 45, 60)), (AGE, (65, 80)), (ACR, (30, 300)))
_MATTERS, _STANDARD_ERRORS = 0.03, 3  # of the observed risk; and of the change in it


def label(rows: "Records", target: Target, inputs: Sequence[Field] = ()) -> "Records":
    """The same rows with this target's outcomes. Losses are weighed within `inputs`' strata."""
    outcome, records = find_outcome(target), copy.copy(rows)
    for name in (f.name for f in outcome.columns if f.required and not rows.has(f.name)):
        message = f"there is no column for {name}; name one with --column {name}=HEADER"
        raise InvalidRequestError("missing_column", message, name)
    records.outcome = outcome = outcome.as_recorded(_recorded(rows, outcome))
    strata = np.zeros(rows.size, np.intp)
    for chooser in (rows.values(f) for f in inputs if f.stratifies):
        strata = strata * len(chooser.levels) + chooser.codes
    # Each column apart, so that a fault in one does not blank a row's others.
    columns = {f.name: rows.validate([f]).spread()[f.name] for f in outcome.columns}
    records.unlabelled = rows.validate(outcome.columns).refusals
    records.observed = outcome.observe(columns, records.unlabelled, strata)
    if outcome.years:
        _weigh_by_bands(records)
    return records


def _recorded(rows: "Records", outcome: Outcome[Any]) -> set[str]:
    """The columns that say anything. Raises if deaths seem to be under another header."""
    if Field(DEATH, required=False) not in outcome.columns:
        return set(rows.columns)
    if rows.has(DEATH.name):
        is_unused = rows.size > _MOST_WITHOUT_DEATH and (rows.values(Field(DEATH)) == "no").all()
        return set(rows.columns) - ({DEATH.name} if is_unused else set())
    for header in filter(_DEATH_HEADER.search, rows.table.columns):
        message = (
            f"there is no column for death, but there is {header!r}; if that says whether "
            f'follow-up ended in death, give --column death="{header}", or else add one'
        )
        raise InvalidRequestError("missing_column", message, DEATH.name)
    return set(rows.columns)


def _weigh_by_bands(records: "Records") -> None:
    """Splits the strata by any bands lost at different rates, as when the well are discharged."""
    known, strata = records.unlabelled.accepted, records.observed.strata.copy()
    followup = records.observed[known]
    for quantity, cuts in _BANDS if followup.lost.any() else ():
        own = records.values(Field(quantity))[known]
        band = np.where(np.isnan(own), len(cuts) + 1, np.digitize(own, cuts))
        split = replace(followup, strata=followup.strata * (len(cuts) + 2) + band)
        change = weighted_mean(split.event, split) - weighted_mean(followup.event, followup)
        if abs(change.value) > max(_MATTERS * followup.risk, _STANDARD_ERRORS * change.error):
            followup, records.lost_by = split, [*records.lost_by, quantity.name]
    strata[known] = followup.strata
    records.observed = replace(records.observed, strata=strata)
