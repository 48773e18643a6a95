"""Many patients' values, held by column. Every interface reads into these and writes from them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Labels:
    """Strings, held as `codes`, which are positions in `levels`. The empty string means missing.

    If `closed`, `levels` holds every possible value, and comparing with another raises KeyError.
    """

    levels: Sequence[str]
    codes: Indices
    closed: bool = False

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        positions: dict[str, int] = {}
        codes = [positions.setdefault(text, len(positions)) for text in texts]
        return cls(list(positions), np.array(codes, np.intp))

    def __len__(self) -> int:
        return len(self.codes)

    def __eq__(self, level: str) -> Mask:  # type: ignore[override]
        if self.closed and level not in self.levels:
            raise KeyError(level)  # a misspelt category would quietly match nobody
        return self.expand([own == level for own in self.levels], bool)

    def __ne__(self, level: str) -> Mask:  # type: ignore[override]
        return ~(self == level)

    def pick(self, choices: Mapping[str, float]) -> Floats:
        """Each row's entry in `choices`, or NaN."""
        return self.expand([choices.get(level, np.nan) for level in self.levels], np.float64)

    def expand(self, per_level: Sequence[Any], dtype: type) -> NDArray[Any]:
        """Turns one value for each level into one for each row."""
        return np.array(per_level, dtype).take(self.codes)

    def tolist(self) -> list[str]:
        return [self.levels[code] for code in self.codes.tolist()]


@dataclass(frozen=True, eq=False)
class Table:
    """Every patient's series, end to end in `columns`: patient i owns `lengths[i]` samples."""

    lengths: Indices
    columns: Mapping[str, "Column"]

    @classmethod
    def of(cls, lengths: Sequence[int] | Indices, **values: Any) -> Self:
        columns = {name: Column.of(samples) for name, samples in values.items()}
        return cls(np.asarray(lengths, np.intp), columns)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, name: str) -> Any:
        return self.columns[name].values

    def slices(self) -> Iterator[slice]:
        """Where each patient's samples lie."""
        ends = np.cumsum(self.lengths).tolist()
        return map(slice, [0, *ends], ends)


@dataclass(eq=False, slots=True)
class Column:
    """One field. Before intake it may mix numbers, texts and units; after, it holds one kind."""

    numbers: Floats | None = None  # NaN means missing
    texts: Labels | None = None
    table: Table | None = None
    unit: str = ""
    units: Labels | None = None

    @classmethod
    def of(cls, values: Any) -> Self:
        """Wraps what a plugin returns."""
        if isinstance(values, Table):
            return cls(table=values)
        if isinstance(values, Labels):
            return cls(texts=values)
        array = np.asarray(values)
        if array.ndim != 1:
            raise ValueError("an output needs one value for each patient")
        if array.dtype.kind in "UO":
            return cls(texts=Labels.of(array.tolist()))
        return cls(array.astype(np.float64, copy=False))

    @property
    def values(self) -> Any:
        """What a plugin sees: an array, Labels or a Table."""
        if self.numbers is not None:
            return self.numbers
        return self.table if self.texts is None else self.texts

    def __len__(self) -> int:
        values = self.values
        return 0 if values is None else len(values)

    def take(self, rows: Indices) -> "Column":
        """These rows of a clean column, in this order."""
        if self.numbers is not None:
            return Column(self.numbers.take(rows), unit=self.unit)
        if self.texts is not None:
            return Column(texts=replace(self.texts, codes=self.texts.codes.take(rows)))
        if self.table is None:  # a field of a series that has no samples, read from the wire
            return self
        lengths = self.table.lengths.take(rows)
        shifts = np.cumsum(self.table.lengths).take(rows) - np.cumsum(lengths)
        samples = np.arange(lengths.sum()) + np.repeat(shifts, lengths)
        return Column(table=Table(lengths, take(self.table.columns, samples)))

    def spread(self, rows: Mask) -> "Column":
        """Puts a clean column in the given rows, with missing values in the others."""
        if self.numbers is not None:
            return Column(spread(self.numbers, rows, np.nan), unit=self.unit)
        if self.texts is not None:
            levels = self.texts.levels
            codes = spread(self.texts.codes, rows, len(levels))
            return Column(texts=replace(self.texts, levels=[*levels, ""], codes=codes))
        assert self.table is not None
        return Column(table=Table(spread(self.table.lengths, rows, 0), self.table.columns))


Columns: TypeAlias = Mapping[str, Column]


def take(columns: Columns, rows: Indices) -> dict[str, Column]:
    return {name: column.take(rows) for name, column in columns.items()}


def keep(columns: Columns, rows: Mask) -> dict[str, Column]:
    return take(columns, np.flatnonzero(rows))


def join(parts: Sequence[Columns]) -> dict[str, Column]:
    """Clean columns of the same fields, end to end."""
    return {name: _join([part[name] for part in parts]) for name in parts[0]}


def _join(columns: Sequence[Column]) -> Column:
    # On the wire, a column of no values has no kind.
    columns = [column for column in columns if len(column)] or columns[:1]
    values = [column.values for column in columns]
    match values[0]:
        case Table():
            lengths = np.concatenate([table.lengths for table in values])
            return Column(table=Table(lengths, join([table.columns for table in values])))
        case Labels():
            return Column(texts=Labels.of([text for each in values for text in each.tolist()]))
        case None:
            return columns[0]
    return Column(np.concatenate(values), unit=columns[0].unit)


def spread(values: NDArray[Any], rows: Mask, filler: float) -> NDArray[Any]:
    whole = np.full(len(rows), filler)
    whole[rows] = values
    return whole


def spans(rows: range, size: int) -> Iterator[range]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def slice_columns(columns: Columns, rows: range) -> dict[str, Column]:
    sliced, own = {}, slice(rows.start, rows.stop)
    for name, column in columns.items():
        sliced[name] = part = Column(unit=column.unit)
        part.numbers = None if column.numbers is None else column.numbers[own]
        part.texts, part.units = (t and _some(t, own) for t in (column.texts, column.units))
        if (table := column.table) is not None:
            samples = range(table.lengths[: rows.start].sum(), table.lengths[: rows.stop].sum())
            part.table = Table(table.lengths[own], slice_columns(table.columns, samples))
    return sliced


def _some(labels: Labels, rows: slice) -> Labels:
    """These rows' labels, without the others' texts, which intake would read for every piece."""
    used, codes = np.unique(labels.codes[rows], return_inverse=True)
    return Labels([labels.levels[code] for code in used.tolist()], codes)
