"""Patients with known outcomes, from a file or a data frame, read through the one intake."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nephron.contract.columns import Column, Indices, Labels, Mask
from nephron.contract.refusals import Refusals
from nephron.contract.spec import Field, Target, Text
from nephron.engine.intake import Shape, validate
from nephron.engine.scorer import Batch, Scorer, in_use
from nephron.engine.version import Evidence
from nephron.errors import InvalidRequestError
from nephron.outcomes import Outcome, find_outcome
from nephron.protocol.description import Description
from nephron.quantities import AGE, EGFR, SEX, SIMULATED
from nephron.tables.formats.reading import open_table
from nephron.tables.frames import as_polars
from nephron.tables.headers import name_of
from nephron.tables.layout import Layout
from nephron.tables.parts import Part, read_parts
from nephron.tables.sources import names_taken
from nephron.validation.identities import written_rows
from nephron.validation.labelling import label

_NUMERIC_ID = re.compile(r"^0*(\d+?)(?:\.0+)?$")
PATIENT_ID = Field(Text("patient_id", "Keeps one patient's rows together"), required=False)
_SIMULATED = Field(SIMULATED, required=False)
_ENTRY_HEADERS = ("index_date", "index_year", "collection_date", "year")


@dataclass(frozen=True)
class _Table:
    source: Any  # in a base class, so that it comes before the options


@dataclass(frozen=True)
class Cohort(Layout, _Table):
    """A file's path, or a pandas, polars or Arrow table, and then `Layout`'s options to read it."""

    def read(
        self, target: Target, needed: Sequence[Field], wanted: Iterable[Field] = ()
    ) -> "Records":
        """The rows, with one target's outcomes. `wanted` are read if they are there."""
        return label(self.open([target], needed, wanted), target, needed)

    def open(
        self, targets: Sequence[Target], needed: Iterable[Field], wanted: Iterable[Field] = ()
    ) -> "Records":
        """The rows, ready for `label`. Only the columns of every target must be there."""
        needed, wanted = in_use([*needed], {}), in_use([*wanted], {})
        # A model that lacks an optional input would still be scored, and judged on less.
        scored = {f.name for f in needed} | {f.name for f in wanted if not f.required}
        columns = [find_outcome(target).columns for target in targets]
        shared = [f for f in columns[0] if all(f in others for others in columns)]
        context = [Field(AGE), Field(SEX), *(Field(EGFR) for target in targets if target.years)]
        extras = [*wanted, *context, *chain(*columns), PATIENT_ID, _SIMULATED]
        fields = {f.name: replace(f, required=False, instead_of="") for f in extras}
        fields |= {f.name: f for f in (*needed, *shared)}
        model = Description.of_inputs(fields.values(), "the model")
        layout: Layout = self.narrowed(names_taken(model))
        if isinstance(self.source, str | Path):
            file = open_table(Path(self.source), model, layout)
            frame, layout = pl.concat(file.frames), file.layout
        else:
            frame = as_polars(self.source, model, layout)
        (part,) = read_parts(model, [frame], layout, fields.keys() - scored)
        records = Records(part)
        Shape(list(fields.values())).check_columns(records.columns)
        return records


class Records:
    """Every row of a cohort. Masks and arrays here have one entry for each, usable or not."""

    # `label` sets these.
    outcome: Outcome[Any]
    observed: Any  # measurements, or a FollowUp
    unlabelled: Refusals  # the rows whose outcome is not known
    lost_by: Sequence[str] = ()  # the quantities in whose bands losses are weighed

    def __init__(self, part: Part) -> None:
        self.size, self._differing, self.table = len(part), part.differing.columns, part.patients
        self.columns, self._faults = part.read()
        self.headers = {name: source.header for name, source in part.sources.items()}
        self._identities: dict[tuple[str, int], list[bytes]] = {}
        for refusal, _ in validate([_SIMULATED], self.columns, self.size)[1].groups():
            raise InvalidRequestError(refusal.reason, refusal.message, refusal.field)
        self.simulated = bool((self.values(_SIMULATED) == "yes").any())
        self.evidence = Evidence.SIMULATED if self.simulated else Evidence.REFIT  # of a fit on them
        self.who = "simulated patients" if self.simulated else "patients"
        # A spreadsheet drops an identifier's leading zeros, and pandas may add ".0".
        given = self.values(PATIENT_ID)
        names = Labels.of(
            [_NUMERIC_ID.sub(itemgetter(1), name).casefold() for name in given.levels]
        )
        ids = Labels(names.levels, names.codes.take(given.codes))
        self.patient_ids = ids.tolist()
        # A number for each patient. A row without an identifier is a patient of its own.
        self.patients = np.where(ids == "", len(ids.levels) + np.arange(self.size), ids.codes)

    def strata(self, inputs: Sequence[Field]) -> Iterator[tuple[str, Mask]]:
        """The rows with each word of each input that picks among a model's calibrations."""
        for chooser in (f for f in inputs if f.stratifies):
            words = self.values(chooser)
            yield from ((f"{chooser.name}={word}", words == word) for word in words.levels if word)

    def entry_years(self, rows: Mask) -> str:
        """The first and last year in which the patients entered, if a column says so."""
        headers = {name_of(header): header for header in self.table.columns}
        for header in (headers[name] for name in _ENTRY_HEADERS if name in headers):
            texts = self.table[header].filter(rows).cast(pl.String)
            years = texts.str.extract(r"(?:^|\D)((?:19|20)\d\d)(?:\D|$|[01]\d[0-3]\d$)")
            if not years.null_count():
                return " to ".join(dict.fromkeys(map(str, (years.min(), years.max()))))
        return ""

    def has(self, name: str) -> bool:
        return name in self.columns

    def validate(self, fields: Sequence[Field]) -> Batch:
        valid = Batch.without_refused(*validate(fields, self.columns, self.size))
        return valid.also(self._refused(fields))

    def values(self, field: Field) -> Any:
        """One field's clean values, missing where refused."""
        return self.validate([field]).spread()[field.name].values

    def score(self, scorer: Scorer, assumed: Mapping[str, str] | None = None) -> Batch:
        """Scores every row. `assumed` has the word to use for each column that is not there."""
        columns, first = dict(self.columns), np.zeros(self.size, np.intp)
        columns |= {name: Column(texts=Labels([w], first)) for name, w in (assumed or {}).items()}
        refused = self._refused(in_use(scorer.spec.inputs, {}))
        return scorer.score(columns, self.size, {}).also(refused)

    def _refused(self, fields: Sequence[Field]) -> Refusals:
        """The rows that the table's reader refused, for these fields or for contradicting lines."""
        refusals, names = Refusals(self.size), {*(f.name for f in fields), *self._differing}
        for refusal, rows in self._faults.groups():
            if refusal.field in names:
                refusals.add(rows, refusal)
        return refusals

    def identities(
        self, inputs: Sequence[Field], digits: int = 3, without: str = ""
    ) -> list[bytes]:
        """Each row's inputs and outcome as bytes, the same in any file, unit or order.

        Three digits survive a conversion of units or a spreadsheet's rounding, most of the time.
        """
        used = [f for f in (*inputs, *self.outcome.identifying) if not f.when and f.name != without]
        used.sort(key=lambda f: f.name)
        if (key := (repr(used), digits)) not in self._identities:
            self._identities[key] = written_rows(validate(used, self.columns, self.size)[0], digits)
        return self._identities[key]

    def count_patients(self, rows: Mask) -> int:
        return int(np.count_nonzero(np.bincount(self.patients[rows])))

    def one_each(self, rows: Mask) -> Mask:
        """One of each patient's `rows`. More would pass for more evidence."""
        if self.count_patients(rows) == rows.sum():
            return rows
        order = np.random.default_rng(0).permutation(self.size)[::-1]
        chosen = np.zeros(self.size, bool)
        chosen[self.first_of_each(order[rows[order]])] = True
        return chosen

    def first_of_each(self, order: Indices) -> Indices:
        """Each patient's first row in this order; or, for a risk, their earliest.

        Any later one would overstate the risk, as those with an event have the fewest rows.
        """
        places = np.arange(len(order))
        if self.outcome.years:
            places = np.argsort(-self.observed.time[order], kind="stable")
        return order[np.sort(places[np.unique(self.patients[order[places]], return_index=True)[1]])]
