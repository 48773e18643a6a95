"""A table's patients, in parts that are ready for intake."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import polars as pl

from nephron.contract.columns import Column, Columns, Mask, Table
from nephron.contract.refusals import Refusals
from nephron.contract.spec import Field, Text
from nephron.engine.intake import first_lacking
from nephron.errors import InvalidRequestError, Reason, Refusal
from nephron.protocol.description import Description
from nephron.quantities import DEATH, KRT
from nephron.tables.age_parts import check_age_parts
from nephron.tables.birth_dates import BirthDates
from nephron.tables.cells import read_inputs, repeated_values
from nephron.tables.codes import check_coding, check_deaths, numbered_sexes
from nephron.tables.companions import Companions
from nephron.tables.dates import in_iso, with_order
from nephron.tables.decimal_marks import Seen
from nephron.tables.layout import Layout
from nephron.tables.lookalikes import Lookalikes, missing_columns
from nephron.tables.samples import group_lines, series_in_lines
from nephron.tables.sources import BIRTH_DATE, COLLECTION_DATE, Source, all_fields, find_sources


@dataclass(frozen=True)
class Part:
    """Some of a table's patients, and where their inputs stand."""

    model: Description
    sources: Mapping[str, Source]
    layout: Layout
    patients: pl.DataFrame  # the table's own columns, one row for each patient
    # Where samples came on lines of their own: the series, and which inputs differ between lines.
    series: pl.DataFrame = field(default_factory=pl.DataFrame)
    differing: pl.DataFrame = field(default_factory=pl.DataFrame)
    born: BirthDates | None = None
    date_order: str = "dmy"  # one that fits the dates that are read
    codes_seen: Seen = field(default_factory=lambda: defaultdict(set))
    marks_seen: Seen = field(default_factory=lambda: defaultdict(set))

    def __len__(self) -> int:
        return self.patients.height

    def split(self, rows: int) -> Iterator["Part"]:
        for start in range(0, len(self) or 1, rows):
            frames = {name: getattr(self, name) for name in ("patients", "series", "differing")}
            yield replace(self, **{name: f.slice(start, rows) for name, f in frames.items()})

    def read(self) -> tuple[dict[str, Column], Refusals]:
        """The inputs, and who is refused for causes that only the table shows."""
        columns, faults = self._columns(), dict[Refusal, Mask]()
        for differs in self.differing:
            message = f"{differs.name} differs between this patient's lines"
            refusal = Refusal(Reason.CONFLICTING_VALUES.value, differs.name, message)
            faults[refusal] = differs.to_numpy()
        if self.born and not self.born.checking:
            ages, undated = self.born.ages(self.patients, self.date_order)
            columns["age"] = Column(ages, unit="a")
            faults |= undated
        elif self.born and "age" in columns:
            faults |= self.born.check(self.patients, columns["age"], self.layout.date_order)
        self._check_codings(self.sources, columns)
        for wanted in self.model.inputs:
            if wanted.name in self.sources and (labels := columns[wanted.name].texts):
                faults |= numbered_sexes(labels, wanted)
        refusals = Refusals(len(self))
        for refusal, rows in faults.items():
            refusals.add(np.flatnonzero(rows), refusal)
        return columns, refusals

    def _check_codings(self, sources: Mapping[str, Source], columns: Columns) -> None:
        for name, column in columns.items():
            if (source := sources.get(name)) is None:
                continue
            if column.table is not None:
                codes = self.layout.codes
                nested = {
                    f.name: Source(f, f.name, codes=codes.get(f.name, {}))
                    for f in source.field.fields
                }
                self._check_codings(source.samples or nested, column.table.columns)
            elif column.texts is not None and source.field.category:
                check_coding(column.texts, source, sources.values(), self.codes_seen[name])
                if name == KRT.name and DEATH.name not in {*columns, *self.layout.columns}:
                    check_deaths(column.texts, source)

    def _columns(self) -> dict[str, Column]:
        frame = self.patients.hstack(self.series)
        dated = _dated(self.model.inputs, self.sources)
        frame = frame.with_columns(in_iso(frame[h], self.date_order) for h in dated)
        given = read_inputs(frame, self.model.inputs, self.sources, self.layout, self.marks_seen)
        columns = given | repeated_values(self.layout, len(self))
        outer = {f.name for f in self.model.inputs}
        for series in (f for f in self.model.inputs if f.name in self.series):
            # A value for every row is one for every sample, if only the series has that field.
            names = {f.name for f in series.fields} & self.layout.values.keys() - outer
            own = replace(self.layout, values={name: self.layout.values[name] for name in names})
            table = columns[series.name].values
            samples = table.columns | repeated_values(own, int(table.lengths.sum()))
            columns = {name: column for name, column in columns.items() if name not in names}
            columns[series.name] = Column(table=Table(table.lengths, samples))
        return columns


def read_parts(
    model: Description,
    frames: Iterable[pl.DataFrame],
    layout: Layout,
    context: Collection[str] = (),
) -> Iterator[Part]:
    """Finds the inputs in one table's frames, of which there is at least one, and yields its parts.

    `context` names inputs that only describe the patients, so that no number depends on them.
    """
    frames = iter(frames)
    first = next(frames)
    sources = find_sources(model, first.columns, layout)
    born = BirthDates.find(model, first.columns, sources, layout, context)
    companions = Companions(first.columns, sources, layout)
    excused = [*context, *(["age"] if born else [])]
    lookalikes = Lookalikes(model, first.columns, sources, layout, excused)
    layout = without_dates(layout, model)
    series = series_in_lines(model, sources)
    outer = {f.name for f in model.inputs}
    for unread in (f for f in model.inputs if f.name not in sources and f not in series):
        # A column that only a series has would otherwise be passed over in silence.
        for name in sorted({f.name for f in unread.fields} & sources.keys() - outer):
            lacking = first_lacking(unread.fields, sources) or ""
            message = f"the column for {name} needs one for {lacking} beside it"
            raise InvalidRequestError("missing_column", message, lacking)
    given = {*sources, *layout.values, *(f.name for f in series), *(["age"] if born else [])}
    lacking_fields: dict[str, list[Field]] = {}
    while absent := first_lacking(model.inputs, {*given, *lacking_fields}):
        lacking_fields[absent] = [f for f in model.inputs if absent in (f.name, f.instead_of)]
    if lacking_fields:
        read = {source.header for source in sources.values()}
        raise missing_columns(lacking_fields, [h for h in first.columns if h not in read])
    births = born.sources if born else {}
    dated = _dated([*all_fields(model.inputs), BIRTH_DATE, COLLECTION_DATE], sources | births)

    def placed(frame: pl.DataFrame) -> dict[str, Source]:
        found = companions.place(frame)
        lookalikes.check(frame, found)
        if "age" not in context:
            check_age_parts(frame, found, layout)
        return found | births

    frames = chain([first], frames)
    if series:
        lines = pl.concat(frames)  # a patient's lines may lie anywhere
        sources = placed(lines)
        ((_, order),) = with_order([lines], dated, layout.date_order)
        of_samples = _dated([inner for f in series for inner in f.fields], sources)
        lines = lines.with_columns(in_iso(lines[header], order) for header in of_samples)
        grouped = group_lines(lines, model, sources, layout)
        own = {n: source for n, source in sources.items() if source.header in grouped[0]}
        own |= {f.name: Source(f, f.name, samples=sources) for f in series}
        yield Part(model, own, layout, *grouped, born, order)
    else:
        whole = Part(model, sources, layout, first, born=born)
        for frame, order in with_order(frames, dated, layout.date_order):
            yield replace(whole, sources=placed(frame), patients=frame, date_order=order)


def without_dates(layout: Layout, model: Description) -> Layout:
    """The layout without the date values that only serve to compute age."""
    spent = {BIRTH_DATE.name, COLLECTION_DATE.name} - {f.name for f in model.inputs}
    return replace(layout, values={n: v for n, v in layout.values.items() if n not in spent})


def _dated(fields: Iterable[Field], sources: Mapping[str, Source]) -> list[str]:
    """The headers of the text inputs named like `index_date`."""
    texts = (f.name for f in fields if isinstance(f.kind, Text) and f.name.endswith("_date"))
    return list(dict.fromkeys(sources[name].header for name in texts if name in sources))
