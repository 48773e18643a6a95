"""Writes a table as a workbook, row by row. Text stays text."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from typing import IO, Any

import polars as pl
import xlsxwriter

from nephron.errors import InvalidRequestError
from nephron.runtime.atomic import scratch_folder
from nephron.tables.formats.writing import flatten
from nephron.tables.mixed import MIXED, NUMBER, TAG

MAX_ROWS = 2**20 - 1  # under the header
_MAX_COLUMNS = 2**14
_MAX_CHARACTERS = 2**15 - 1
_EXACT_BELOW = 10**15  # a spreadsheet keeps 15 digits
_FIRST_DAY = date(1900, 3, 1)  # it gets earlier dates wrong
_FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss", int: "0"}


def write_xlsx(frames: Iterator[pl.DataFrame], file: IO[bytes], expected_rows: int = 0) -> None:
    # A CSV file's length is an estimate, so near the limit only counting can tell.
    _check(expected_rows / 1.25, MAX_ROWS, "rows")
    with scratch_folder() as folder:  # the rows wait there
        options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        book = xlsxwriter.Workbook(file, options | {"remove_timezone": True})
        sheet, done = book.add_worksheet(), 0
        formats = {kind: book.add_format({"num_format": form}) for kind, form in _FORMATS.items()}
        for position, frame in enumerate(frames):
            _check(done + frame.height - 1, MAX_ROWS, "rows")
            _check(frame.width, _MAX_COLUMNS, "columns")
            rows = list(zip(*map(_cells, frame), strict=True))
            if not position:
                sheet.set_column(0, frame.width - 1, 19)  # or a date shows as ####
                rows.insert(0, tuple(frame.columns))
            for row in rows:
                for column, cell in enumerate(row):
                    _write(sheet, done, column, cell, formats.get(type(cell)))
                done += 1
        book.close()


def _check(count: float, limit: int, things: str) -> None:
    if count > limit:
        message = f"a sheet holds at most {limit:,} {things}; write .csv or .parquet"
        raise InvalidRequestError("too_large", message)


def _cells(column: pl.Series) -> list[Any]:
    if column.dtype == MIXED:
        return list(map(_typed, column.to_list()))
    if column.dtype == pl.Float32 or getattr(column.dtype, "time_zone", None):
        column = column.cast(pl.String).cast(pl.Float64 if column.dtype.is_float() else pl.String)
    return flatten(column.to_frame()).to_series().to_list()


def _typed(cell: str | None) -> Any:
    if cell is None or not cell.startswith(TAG):
        return cell
    text = cell.removeprefix(TAG)
    if re.fullmatch(NUMBER, text):
        return int(text) if text.isdigit() and len(text) < 16 else Decimal(text)
    if re.fullmatch(r"\d{4}-\d\d-\d\d(?: [\d:.]+)?", text):
        return datetime.fromisoformat(text) if " " in text else date.fromisoformat(text)
    return {"true": True, "false": False}.get(text, text)


def _write(sheet: Any, row: int, column: int, cell: Any, form: Any) -> None:
    match cell:
        case None:
            pass
        case bool():
            sheet.write_boolean(row, column, cell)
        case int() | float() | Decimal() if abs(float(cell)) < _EXACT_BELOW:
            sheet.write_number(row, column, cell, form)
        case time():
            sheet.write_datetime(row, column, cell, form)
        case date() if cell.toordinal() >= _FIRST_DAY.toordinal():
            sheet.write_datetime(row, column, cell, form)
        case _:
            text = str(cell)
            _check(len(text), _MAX_CHARACTERS, "characters in a cell")
            if text.startswith("<r>") and text.endswith("</r>"):  # the library takes it for markup
                sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:])
            else:
                sheet.write_string(row, column, text)
