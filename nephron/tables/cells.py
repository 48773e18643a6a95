"""Polars columns as Nephron's, and back."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from nephron.contract.columns import Column, Labels, Table
from nephron.contract.spec import Field
from nephron.contract.units import unit_key
from nephron.errors import InvalidRequestError
from nephron.protocol.description import Description
from nephron.rows import row_of, stack
from nephron.tables.codes import decoded, without_missing
from nephron.tables.companion_cells import is_limit, row_units
from nephron.tables.companions import Companions
from nephron.tables.decimal_marks import Seen, settle_marks
from nephron.tables.headers import header_for
from nephron.tables.layout import Layout
from nephron.tables.lookalikes import Lookalikes
from nephron.tables.mixed import MIXED, TAG
from nephron.tables.sources import Source, find_sources

_COMPANION = re.compile("_(?:unit|comparator)$")
_WITH_UNIT = r"^[0-9]+(?:\.[0-9]+)? [a-zA-Zµμ%][!-~]*$"


def read_inputs(
    frame: pl.DataFrame,
    fields: Sequence[Field],
    sources: Mapping[str, Source],
    layout: Layout,
    marks: Seen,
) -> dict[str, Column]:
    found = [sources[field.name] for field in fields if field.name in sources]
    # Two inputs may be read from one column.
    measured = dict.fromkeys(s.header for s in found if s.field.quantity)
    frame = frame.with_columns(_joined(frame[header]) for header in measured)
    for source in found:
        kind, name = frame[source.header].dtype, source.field.name
        untextual = kind.is_nested() or kind in (pl.Duration, pl.Binary, pl.Object)
        if untextual and not source.field.series:
            raise InvalidRequestError("wrong_type", f"{name} must hold numbers or text", name)
    coded = {s.header: s.codes for s in found if s.codes and s.header in measured}
    frame = frame.with_columns(without_missing(frame[h], own, layout) for h, own in coded.items())
    texts = [frame[h].cast(pl.String) for h in measured if not frame[h].dtype.is_numeric()]
    mixed = [cells.name for cells in frame if cells.dtype == MIXED]
    frame = frame.with_columns(settle_marks(texts, layout, marks))
    # Only now, as their tags keep typed numbers out of any doubt about marks.
    frame = frame.with_columns(frame[h].cast(pl.String).str.strip_prefix(TAG) for h in mixed)
    return {source.field.name: _read_column(frame, source, layout, marks) for source in found}


def _joined(cells: pl.Series) -> pl.Series:
    """`{"number": 106, "unit": "umol/L"}` as one cell."""
    if cells.dtype != pl.Struct or set(cells.struct.fields) != {"number", "unit"}:
        return cells
    number, unit = (cells.struct[name].cast(pl.String) for name in ("number", "unit"))
    text = TAG + number.str.strip_prefix(TAG) + " " + unit.fill_null("")
    return text.cast(MIXED).alias(cells.name)


def _read_column(frame: pl.DataFrame, source: Source, layout: Layout, marks: Seen) -> Column:
    cells, field = frame[source.header], source.field
    if field.series:
        return Column(table=_read_table(cells, source, layout, marks))
    if not field.quantity:
        labels = _labels(cells)
        return Column(texts=decoded(labels, source.codes) if source.codes else labels)
    cells, units = _with_companions(frame, source)
    numbers = cells.cast(pl.Float64, strict=False)
    if units is None and numbers.null_count() > cells.null_count():
        # Intake would read these alike, but one distinct text at a time.
        usual = cells.set(~cells.str.contains(_WITH_UNIT), None).str.splitn(" ", 2).struct
        if usual[0].count():
            numbers, units = numbers.fill_null(usual[0].cast(pl.Float64)), _labels(usual[1])
    column = Column(numbers.to_numpy(), unit=source.unit, units=units)
    if numbers.null_count() > cells.null_count():
        column.texts = _labels(cells.set(numbers.is_not_null(), None))
    return column


def _with_companions(frame: pl.DataFrame, source: Source) -> tuple[pl.Series, Labels | None]:
    """A value's cells and units. A comparator, or a second unit, is put in the cell for intake."""
    cells, units = frame[source.header], None
    for stated in row_units(frame, source):
        units = stated if units is None else units.fill_null(stated)
        if not units.equals(stated):
            keys = {unit: unit_key(unit) for unit in (*units.unique(), *stated.unique()) if unit}
            differs = (units.replace(keys) != stated.replace(keys)).fill_null(False)
            cells = _rewritten(cells, differs, cells.cast(pl.String) + " " + stated)
    if source.comparators:
        limits = pl.repeat("<0", len(cells), eager=True)  # which limit it is does not matter
        cells = _rewritten(cells, is_limit(frame, source), limits)
    return cells, None if units is None else _labels(units)


def _rewritten(cells: pl.Series, rows: pl.Series, texts: pl.Series) -> pl.Series:
    return texts.zip_with(rows, cells.cast(pl.String)) if rows.any() else cells


def _read_table(cells: pl.Series, source: Source, layout: Layout, marks: Seen) -> Table:
    series, lengths = source.field, np.zeros(len(cells), np.intp)
    if cells.null_count() == len(cells) or cells.dtype == pl.List(pl.Null):
        return Table(lengths, {})
    if not (isinstance(cells.dtype, pl.List) and cells.dtype.inner == pl.Struct):
        message = f"{series.name} must be a list of samples"
        raise InvalidRequestError("wrong_type", message, series.name)
    lengths[:] = cells.list.len().fill_null(0).to_numpy()
    samples = cells.filter(pl.Series(lengths > 0)).explode().struct.unnest()
    names = {field.name for field in series.fields}
    inner = replace(
        layout,
        columns={n: h for n, h in layout.columns.items() if _COMPANION.sub("", n) in names},
        units={name: unit for name, unit in layout.units.items() if name in names},
        codes={name: codes for name, codes in layout.codes.items() if name in names},
        values={},
    )
    if (sources := source.samples) is None:
        model = Description.of_inputs(series.fields)
        sources = find_sources(model, samples.columns, inner)
        sources = Companions(samples.columns, sources, inner).place(samples)
        Lookalikes(model, samples.columns, sources, inner).check(samples, sources)
    return Table(lengths, read_inputs(samples, series.fields, sources, inner, marks))


def _labels(cells: pl.Series) -> Labels:
    texts = cells.cast(pl.String).fill_null("")
    levels = texts.unique(maintain_order=True)
    codes = texts.cast(pl.Enum(levels)).to_physical().to_numpy()
    return Labels(levels.to_list(), codes.astype(np.intp))


def repeated_values(layout: Layout, size: int) -> dict[str, Column]:
    """The values that apply to every row."""
    columns: dict[str, Column] = {}
    for name, (value, unit) in row_of(layout.values).items():
        if isinstance(value, list):
            columns |= stack([{name: (value, unit)}] * size)
        else:
            texts, units = (Labels([text], np.zeros(size, np.intp)) for text in (str(value), unit))
            columns[name] = Column(texts=texts, units=units, unit=layout.units.get(name, ""))
    return columns


def write_output(column: Column, field: Field) -> pl.Series:
    """An output as a column, with nulls for gaps. Its type depends on the field alone."""
    header = header_for(field)
    if field.series:
        table: Table = column.values
        samples = pl.DataFrame([write_output(table.columns[f.name], f) for f in field.fields])
        rows = samples.to_struct()
        own = [rows[part] for part in table.slices()]
        return pl.Series(header, own, pl.List(rows.dtype))
    if field.quantity:
        numbers = pl.Series(header, column.numbers, pl.Float64, nan_to_null=True)
        return numbers.cast(pl.Int64) if field.quantity.whole else numbers
    return write_labels(header, column.texts or Labels.of([]))


def write_labels(header: str, labels: Labels) -> pl.Series:
    levels = pl.Series(header, [level or None for level in labels.levels], pl.String)
    if len(levels) == 1:  # polars then holds it once
        return levels.new_from_index(0, len(labels))
    return levels.gather(labels.codes)
