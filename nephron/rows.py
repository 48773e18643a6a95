"""One patient's values, and the way between such rows and columns."""

import math
from collections.abc import Mapping, Sequence
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from nephron.contract.columns import Column, Columns, Labels, Table
from nephron.errors import InvalidRequestError

# A value and its unit. A missing value is left out of its row, or is the empty string.
Cell: TypeAlias = tuple["float | str | list[Row]", str]
Row: TypeAlias = dict[str, Cell]

MISSING: Cell = ("", "")


def row_of(values: Mapping[str, Any]) -> Row:
    """Makes a Row, which pairs each value with its unit, from plain Python or JSON values.

    Args:
        values: By field name: a number, a text such as "106 umol/L", a bool, a date, None,
            `{"number": 106, "unit": "umol/L"}`, or for a series a list of such mappings.

    Raises:
        InvalidRequestError: A value has another type. Intake checks the values themselves later.
    """
    return {name: _cell(name, value) for name, value in values.items()}


def _cell(name: str, value: Any) -> Cell:
    match value:
        case str():
            return value, ""
        case float():
            return float(value), ""
        case None:
            return MISSING
        case bool() | np.bool_():
            return "yes" if value else "no", ""
        case date():
            return value.isoformat(), ""
        case _ if type(value).__name__ == "NAType":  # of pandas, which need not be loaded
            return MISSING
        case Real() | Decimal() if not isinstance(value, np.timedelta64):
            # Through text, so that an integer too large for a float becomes infinite.
            return float(Decimal(value)) if isinstance(value, int) else float(value), ""
        case {"number": x, "unit": str(unit), **rest} if not rest and not isinstance(x, Mapping):
            return _cell(name, x)[0], unit
        case [*samples] if all(isinstance(sample, Mapping) for sample in samples):
            return [row_of(sample) for sample in samples], ""
    message = f"{name} must be a number, a text, a number with its unit, or a list of samples"
    raise InvalidRequestError("wrong_type", message, name)


def plain(row: Row) -> dict[str, Any]:
    """Returns a Row's values by name, without their units. A series becomes a list of dicts."""
    return {
        name: [plain(sample) for sample in value] if isinstance(value, list) else value
        for name, (value, _) in row.items()
    }


def stack(rows: Sequence[Row]) -> dict[str, Column]:
    """Turns rows into columns. A value that a row lacks is missing in its column."""
    names = set[str]().union(*rows)
    return {name: _column([row.get(name, MISSING) for row in rows]) for name in names}


def _column(cells: list[Cell]) -> Column:
    values: tuple[Any, ...]
    values, units = zip(*cells, strict=True)
    types = set(map(type, values))
    if list in types:
        lengths = np.array([len(samples) for samples in values])
        return Column(table=Table(lengths, stack([row for rows in values for row in rows])))
    column = Column(unit=units[0]) if len(set(units)) == 1 else Column(units=Labels.of(units))
    if float in types:
        column.numbers = np.array([math.nan if type(v) is str else v for v in values])
    if str in types:
        column.texts = Labels.of([v if type(v) is str else "" for v in values])
    return column


def unstack(columns: Columns, size: int) -> list[Row]:
    """Turns validated columns into `size` rows, leaving out missing values."""
    rows: list[Row] = [{} for _ in range(size)]
    for name, column in columns.items():
        if (table := column.table) is not None:
            samples = unstack(table.columns, int(table.lengths.sum()))
            values: list[Any] = [samples[own] for own in table.slices()]
        else:
            values = column.values.tolist() if size else []
        for row, value in zip(rows, values, strict=True):
            if value == value and value != "":  # NaN differs from itself
                row[name] = value, column.unit
    return rows
