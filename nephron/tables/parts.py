"""A table's patients, in parts that are ready for intake."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import polars as pl

from nephron.columns import Column, Table
from nephron.errors import InvalidRequestError, Reason, Refusal
from nephron.intake import first_lacking
from nephron.refusals import Refusals
from nephron.tables.cells import read_inputs, repeated_values
from nephron.tables.headers import Layout, Source, find_sources
from nephron.tables.samples import group_lines, series_in_lines
from nephron.v1.model_pb2 import Model


@dataclass(frozen=True)
class Part:
    model: Model
    sources: Mapping[str, Source]
    layout: Layout
    patients: pl.DataFrame  # the table's own columns, one row for each patient
    # Where samples came on lines of their own: the series, and which inputs differ between lines.
    series: pl.DataFrame = field(default_factory=pl.DataFrame)
    differing: pl.DataFrame = field(default_factory=pl.DataFrame)

    def __len__(self) -> int:
        return self.patients.height

    def split(self, rows: int) -> Iterator["Part"]:
        for start in range(0, len(self) or 1, rows):
            frames = (f.slice(start, rows) for f in (self.patients, self.series, self.differing))
            yield Part(self.model, self.sources, self.layout, *frames)

    def columns(self) -> dict[str, Column]:
        frame = self.patients.hstack(self.series)
        given = read_inputs(frame, self.model.inputs, self.sources, self.layout)
        columns = given | repeated_values(self.layout, len(self))
        outer = {f.name for f in self.model.inputs}
        for series in (f for f in self.model.inputs if f.name in self.series):
            # A value for every row is one for every sample, if only the series has that field.
            names = {f.name for f in series.series.fields} & self.layout.values.keys() - outer
            own = replace(self.layout, values={name: self.layout.values[name] for name in names})
            table = columns[series.name].values
            samples = table.columns | repeated_values(own, int(table.lengths.sum()))
            columns = {name: column for name, column in columns.items() if name not in names}
            columns[series.name] = Column(table=Table(table.lengths, samples))
        return columns

    def conflicts(self) -> Refusals:
        refusals = Refusals(len(self))
        for differs in self.differing:
            message = f"{differs.name} differs between this patient's lines"
            refusal = Refusal(Reason.CONFLICTING_VALUES.value, differs.name, message)
            refusals.add(np.flatnonzero(differs.to_numpy()), refusal)
        return refusals


def read_parts(model: Model, frames: Iterable[pl.DataFrame], layout: Layout) -> Iterator[Part]:
    """`frames` are the parts of one table. There is at least one, which may be empty."""
    frames = iter(frames)
    first = next(frames)
    sources = find_sources(model, first.columns, layout)
    series = series_in_lines(model, sources)
    outer = {f.name for f in model.inputs}
    for unread in (f for f in model.inputs if f.name not in sources and f not in series):
        # A column that only a series has would otherwise be passed over in silence.
        for name in sorted({f.name for f in unread.series.fields} & sources.keys() - outer):
            lacking = first_lacking(unread.series.fields, sources) or ""
            message = f"the column for {name} needs one for {lacking} beside it"
            raise InvalidRequestError("missing_column", message, lacking)
    if absent := first_lacking(model.inputs, {*sources, *layout.values, *(f.name for f in series)}):
        message = (
            f"there is no column for {absent}; name one with --column {absent}=HEADER, "
            f"or give {absent}=VALUE for every row"
        )
        raise InvalidRequestError("missing_column", message, absent)
    if series:
        lines = pl.concat([first, *frames])  # a patient's lines may lie anywhere
        grouped = group_lines(lines, model, sources, layout)
        sources = {n: source for n, source in sources.items() if source.header in grouped[0]}
        sources |= {f.name: Source(f, f.name, "", None) for f in series}
        yield Part(model, sources, layout, *grouped)
    else:
        yield from (Part(model, sources, layout, frame) for frame in chain([first], frames))
