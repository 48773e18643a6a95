"""Fits a plugin's model on a cohort. The same patients and seed give the same version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nephron.contract.columns import Columns, Indices, Mask, take
from nephron.contract.plugin import Options, Patients, Trainer, find_plugin
from nephron.contract.spec import Field
from nephron.engine.scorer import Batch, read_choices
from nephron.engine.version import Version
from nephron.errors import InvalidRequestError
from nephron.outcomes import Estimates
from nephron.rows import plain, row_of
from nephron.validation.cohort import Records
from nephron.validation.sample import HOLDOUT, Split, draw_split


@dataclass(frozen=True)
class Fit:
    """A new version, with the rows and settings that gave it."""

    version: Version
    sample: Split
    settings: Mapping[str, Any] = field(default_factory=dict)
    # Of a recalibration, by label: the estimates before it and, cross-validated, after.
    estimates: Mapping[str, Estimates] = field(default_factory=dict, repr=False)


def find_trainer(plugin: str, settings: Mapping[str, Any]) -> tuple[Trainer, Options]:
    if not (trainer := find_plugin(plugin).trainer):
        message = f"plugin {plugin} has no trainer; its models can be recalibrated instead"
        raise InvalidRequestError("no_trainer", message, "plugin")
    return trainer, read_settings(trainer.settings, settings)


def read_settings(declared: Sequence[Field], given: Mapping[str, Any]) -> Options:
    return plain(read_choices(declared, row_of(given), "setting"))


def train(
    plugin: str,
    records: Records,
    settings: Mapping[str, Any],
    seed: int = 0,
    holdout: float = HOLDOUT,
    origin: str = "",
    also: Sequence[Field] = (),
) -> Fit:
    """Fits `plugin` on `records`, less the share `holdout`. Raises InvalidRequestError.

    `origin` says who the patients were. Those who lack any of `also` are left out too.
    """
    trainer, chosen = find_trainer(plugin, settings)
    inputs = list({field.name: field for field in (*also, *trainer.inputs(chosen))}.values())
    valid = records.validate(inputs)
    screened = Patients(valid.columns, valid.size, chosen)
    trainer.screen(screened)
    valid = valid.then(Batch.without_refused(valid.columns, screened.refusals))
    clean = valid.spread()
    least = (trainer.min_patients, trainer.min_events)
    sample = draw_split(records, inputs, valid.refusals, seed, holdout, least)

    order = in_order(records, inputs, sample.fitted)
    patients, outcomes = to_fit(records, clean, order, chosen, trainer.takes_followup)
    with threadpool_limits(1):  # threads would add in another order each time
        parameters = trainer.fit(patients, outcomes, seed)
    provenance = f"Fitted {describe_fit(records, sample, seed, origin)}"
    version = Version.create(plugin, parameters, records.evidence, provenance)
    return Fit(version, sample, {**chosen, "seed": seed, "holdout": holdout})


def in_order(records: Records, inputs: Sequence[Field], rows: Mask) -> Indices:
    """These rows, sorted by their values, so that the order of the file cannot change a fit."""
    exact = records.identities(inputs, digits=12)
    return np.array(sorted(np.flatnonzero(rows), key=exact.__getitem__))


def to_fit(
    records: Records, columns: Columns, rows: Indices, settings: Options, takes_followup: bool
) -> tuple[Patients, Any]:
    """The patients of `rows` that a plugin's `fit` gets, and their outcomes in its own form."""
    outcomes = records.observed[rows]
    if not takes_followup:
        outcomes, known = records.outcome.plain(outcomes)
        rows, outcomes = rows[known], outcomes[known]
    return Patients(take(columns, rows), len(rows), settings), outcomes


def describe_fit(records: Records, sample: Split, seed: int, origin: str) -> str:
    source = f"; {origin}" if origin else ""
    count = records.count_patients(sample.fitted)
    data = f"data {sample.digest[:19]}, seed {seed}"
    return f"on {count:,} {records.who} ({data}){source}. {records.outcome.caution}".strip()
