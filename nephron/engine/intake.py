"""The one path for every value: convert by the stated unit, check, and refuse row by row."""

import difflib
import math
from collections.abc import Container, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from nephron.contract.columns import Column, Columns, Floats, Labels, Mask, Table
from nephron.contract.refusals import Refusals
from nephron.contract.spec import Category, Field, Quantity, Series
from nephron.engine.notation import is_blank, read_result
from nephron.errors import InvalidRequestError, Reason
from nephron.rows import Row

_UNKNOWN = -1  # as a unit's factor, or as a category's position
_ROUNDING = 1e-12  # how far converting a unit may take a whole number from itself


class Shape:
    """Checks the field names of a request. A wrong one fails the request, not one patient."""

    def __init__(self, fields: Sequence[Field], ignored: Iterable[str] = ()) -> None:
        self._fields = fields
        self._series = {f.name: Shape(f.fields) for f in fields if f.series}
        self._scalars = {*ignored, *(field.name for field in fields)} - self._series.keys()

    def check_row(self, row: Row) -> None:
        for name, (value, _) in row.items():
            if isinstance(value, list):
                shape = self._series.get(name) or self._reject(name)
                for sample in value:
                    shape.check_row(sample)
            elif name not in self._scalars and not (value == "" and name in self._series):
                self._reject(name)

    def check_columns(self, columns: Columns) -> None:
        for name, column in columns.items():
            if column.table is not None:
                (self._series.get(name) or self._reject(name)).check_columns(column.table.columns)
            elif name not in self._scalars and (len(column) or name not in self._series):
                self._reject(name)

    def check_required(self, columns: Columns) -> None:
        if name := first_lacking(self._fields, columns):
            raise InvalidRequestError("missing_column", f"there is no column for {name}", name)

    def _reject(self, name: str) -> NoReturn:
        if name in self._series or name in self._scalars:
            form = "a series of samples" if name in self._series else "a single value"
            raise InvalidRequestError("wrong_type", f"{name} must be {form}", name)
        name, known = name[:60], [field.name for field in self._fields]
        close = difflib.get_close_matches(name.casefold(), known, n=1)
        advice = f"did you mean {close[0]}?" if close else f"allowed: {', '.join(known) or 'none'}"
        raise InvalidRequestError("unknown_field", f"unknown field {name!r}; {advice}", name)


def first_lacking(fields: Sequence[Field], given: Container[str]) -> str | None:
    """A required input that is not among those given."""
    covered = {field.instead_of for field in fields if field.name in given}
    needed = (field.name for field in fields if field.required and not field.when)
    return next((name for name in needed if name not in given and name not in covered), None)


@np.errstate(over="ignore")  # an infinite value is refused
def validate(
    fields: Sequence[Field], columns: Columns, size: int
) -> tuple[dict[str, Column], Refusals]:
    """Converts columns to the fields' units, and says who is refused. Their rows hold rubbish."""
    refusals = Refusals(size)
    clean = {}
    for field in fields:
        if field.instead_of:
            continue
        clean[field.name], absent = _read(field, columns.get(field.name), refusals)
        for stand_in in fields:
            if stand_in.instead_of == field.name:
                absent = np.zeros(size, bool) if absent is None else absent
                faults = Refusals(size)
                column, lacking = _read(stand_in, columns.get(stand_in.name), faults)
                for refusal, rows in faults.groups():
                    refusals.add(rows[absent[rows]], refusal)
                clean[stand_in.name] = column.take(np.flatnonzero(absent)).spread(absent)
                if field.required:  # one is enough; an optional input's may be needed together
                    absent = None if lacking is None else absent & lacking
        if field.required and absent is not None:
            refusals.add_missing(
                absent, field, [f.name for f in fields if f.instead_of == field.name]
            )
    return clean, refusals


def _read(field: Field, column: Column | None, refusals: Refusals) -> tuple[Column, Mask | None]:
    """One clean column, and who has no value in it, if any might. Invalid is not absent."""
    if column is None or not len(column):
        return _nothing(field, refusals.size), np.ones(refusals.size, bool)
    match field.kind:
        case Quantity() as quantity:
            return _read_quantity(field, quantity, column, refusals)
        case Category() as category:
            return _read_category(field, category, _as_text(column), refusals)
        case Series() as series:
            if (table := column.table) is None:
                return _nothing(field, refusals.size), np.ones(refusals.size, bool)
            samples, faults = validate(series.fields, table.columns, int(table.lengths.sum()))
            refusals.absorb(faults, np.repeat(np.arange(refusals.size), table.lengths))
            return Column(table=Table(table.lengths, samples)), table.lengths == 0
    texts = _as_text(column)
    stripped = Labels.of(["" if is_blank(level) else level.strip() for level in texts.levels])
    labels = Labels(stripped.levels, stripped.codes.take(texts.codes))
    return Column(texts=labels), labels.expand([not level for level in labels.levels], bool)


def _nothing(field: Field, size: int) -> Column:
    """A column of missing values that takes no memory, as a model may have dozens."""
    if field.quantity:
        return Column(_repeated(np.float64(np.nan), size), unit=field.unit)
    if field.series:
        return Column(table=Table(np.zeros(size, np.intp), validate(field.fields, {}, 0)[0]))
    words = field.values
    return Column(texts=Labels([*words, ""], _repeated(np.intp(len(words)), size), bool(words)))


def _repeated(value: np.generic, size: int) -> Any:
    """As np.broadcast_to, at under half its cost."""
    return np.ndarray(size, value.dtype, value.tobytes(), strides=(0,))


def _read_quantity(
    field: Field, quantity: Quantity, column: Column, refusals: Refusals
) -> tuple[Column, Mask | None]:
    values = np.full(refusals.size, np.nan) if column.numbers is None else column.numbers
    factor = _factor(quantity, column.unit)
    if math.isnan(factor) and quantity.unit_implied and not (column.texts or column.units):
        factor = 1
    if factor > 0 and refusals.size and not (column.texts or column.units or quantity.offsets):
        # The usual case, in two passes: all there and all in range. A NaN fails both tests.
        converted = values if factor == 1 else values * factor
        low, high = field.ends
        inside = low <= converted[converted.argmin()] and converted[converted.argmax()] <= high
        if inside and not (quantity.whole and np.count_nonzero(converted != np.rint(converted))):
            return Column(converted, unit=quantity.unit), None

    absent = np.isnan(values)
    stated = [] if column.units is None else [column.units]
    if (texts := column.texts) is not None:
        numbers, units, faults = zip(*map(read_result, texts.levels), strict=True)
        values = np.where(absent, texts.expand(numbers, float), values)
        absent = np.isnan(values)
        for reason in filter(None, set(faults)):
            faulty = texts.expand([fault is reason for fault in faults], bool)
            refusals.add_where(faulty, field, reason)
            absent &= ~faulty
        if any(units):
            stated.append(Labels(units, texts.codes))

    factors = _row_factors(field, quantity, factor, stated, ~absent, refusals)
    values = values * factors
    for unit, offset in quantity.offsets.items():
        values += offset * (factors == quantity.conversions[unit])
    if quantity.whole:
        nearest = np.rint(values)
        values = np.where(np.isclose(values, nearest, _ROUNDING, _ROUNDING), nearest, values)
    refusals.add_where(quantity.plausible.excludes(values), field, Reason.IMPLAUSIBLE)
    if quantity.whole:
        refusals.add_where(values > np.floor(values), field, Reason.NOT_WHOLE)
    if field.supported:
        refusals.add_where(field.supported.excludes(values), field, Reason.UNSUPPORTED)
    return Column(values, unit=quantity.unit), absent


def _factor(quantity: Quantity, unit: str) -> float:
    """The factor to the quantity's own unit: NaN if none is stated, or `_UNKNOWN`."""
    return quantity.factor(unit) or (math.nan if is_blank(unit) else _UNKNOWN)


def _row_factors(
    field: Field,
    quantity: Quantity,
    shared: float,
    stated: list[Labels],
    present: Mask,
    refusals: Refusals,
) -> Floats:
    """Each row's factor. Units on the column, beside the value and in its text must agree."""
    lowest = highest = np.full(refusals.size, shared)
    for units in stated:
        factors = units.expand([_factor(quantity, unit) for unit in units.levels], float)
        lowest, highest = np.fmin(lowest, factors), np.fmax(highest, factors)
    refusals.add_where(present & (lowest == _UNKNOWN), field, Reason.UNKNOWN_UNIT)
    refusals.add_where(present & (lowest < highest), field, Reason.CONFLICTING_UNITS)
    unstated = np.isnan(lowest)
    if quantity.unit_implied:
        return np.where(unstated, 1.0, lowest)
    refusals.add_where(present & unstated, field, Reason.MISSING_UNIT)
    return lowest


def _read_category(
    field: Field, category: Category, texts: Labels, refusals: Refusals
) -> tuple[Column, Mask | None]:
    missing = len(category.values)
    positions = [
        category.positions.get(level.strip().casefold(), missing if is_blank(level) else _UNKNOWN)
        for level in texts.levels
    ]
    codes = texts.expand(positions, np.intp)
    if _UNKNOWN in positions:
        refusals.add_where(codes == _UNKNOWN, field, Reason.UNKNOWN_CATEGORY)
    absent = codes == missing if missing in positions else None
    return Column(texts=Labels([*category.values, ""], codes, closed=True)), absent


def _as_text(column: Column) -> Labels:
    """Reads numbers, such as a flag's 0 and 1, as the text that they stand for."""
    if column.numbers is None:
        assert column.texts is not None
        return column.texts
    distinct, codes = np.unique(column.numbers, return_inverse=True)
    levels = [f"{number:.15g}" for number in distinct]
    if column.texts is None:
        return Labels(levels, codes)
    codes = np.where(np.isnan(column.numbers), column.texts.codes + len(levels), codes)
    return Labels([*levels, *column.texts.levels], codes)
