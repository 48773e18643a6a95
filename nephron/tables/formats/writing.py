"""Writes a table, part by part, as CSV, JSON or JSON Lines."""

import json
import re
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from itertools import chain, islice
from typing import IO, Any

import polars as pl

from nephron.errors import InvalidRequestError
from nephron.tables.decimal_marks import doubtful_columns
from nephron.tables.formats.csv_escaping import FormulaGuard
from nephron.tables.headers import unique_headers
from nephron.tables.mixed import NUMBER, TAG, holds_mixed, untagged

_TAGGED_LITERAL = re.compile(f'(?<!\\\\)"{TAG}({NUMBER}|true|false)"')


@dataclass(frozen=True)
class CsvStyle:
    """How to write CSV so that the numbers carried through from the input keep their meaning."""

    separator: str = ","
    decimal_comma: bool = False
    points_in_doubt: bool = False  # whether a text such as 1.234 may be over a thousand


def write_csv(
    style: CsvStyle, guard: FormulaGuard | None, frames: Iterator[pl.DataFrame], file: IO[bytes]
) -> None:
    """Writes CSV. Text such as `1.234` in doubt gets semicolons, as commas would settle it."""
    separator, decimal_comma, points_in_doubt = astuple(style)
    start = list(islice(frames, 2 * points_in_doubt))  # the first may be empty
    if points_in_doubt and separator == "," and any(map(doubtful_columns, start)):
        separator = ";"
    for position, frame in enumerate(chain(start, frames)):
        if points_in_doubt and separator == "," and (doubtful := doubtful_columns(frame)):
            message = f"{doubtful[0]!r} holds text whose point could be decimal or separate "
            message += "thousands; say which with --decimal, or write another format than CSV"
            raise InvalidRequestError("ambiguous_number", message, doubtful[0])
        frame = flatten(untagged(frame, decimal_comma))
        if guard:
            frame = guard.cells(frame)
            if not position:
                frame.columns = unique_headers(guard.column(pl.Series(frame.columns)).to_list())
        frame.write_csv(
            file, include_header=position == 0, separator=separator, decimal_comma=decimal_comma
        )


def flatten(frame: pl.DataFrame, keep_nested: bool = False) -> pl.DataFrame:
    """Turns what a text file cannot hold into text. A series becomes JSON in its cell."""
    frame = frame if keep_nested else untagged(frame)
    return frame.with_columns(
        pl.Series(cells.name, list(map(_as_text, cells.to_list())), pl.String)
        for cells in frame
        if cells.dtype in (pl.Binary, pl.Duration) or (cells.dtype.is_nested() and not keep_nested)
    )


def _as_text(cell: Any) -> str | None:
    if isinstance(cell, list | dict):
        return json.dumps(cell, default=_as_text)
    return None if cell is None else cell.hex() if isinstance(cell, bytes) else str(cell)


def write_json(frames: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    """One array, with one row a line."""
    file.write(b"[")
    for position, frame in enumerate(frame for frame in frames if frame.height):
        rows = _json_lines(frame).rstrip("\n").replace("\n", ",\n")
        file.write(f"{',' if position else ''}\n{rows}".encode())
    file.write(b"\n]\n")


def write_json_lines(frames: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    for frame in frames:
        file.write(_json_lines(frame).encode())


def _json_lines(frame: pl.DataFrame) -> str:
    lines = flatten(frame, keep_nested=True).write_ndjson()
    if any(map(holds_mixed, frame.dtypes)):
        return _TAGGED_LITERAL.sub(r"\1", lines).replace(f'"{TAG}', '"')
    return lines
