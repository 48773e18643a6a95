"""Writes a table, part by part, as CSV, JSON or Parquet."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

import polars as pl
import pyarrow.parquet

_ROW_GROUP_BYTES = 16 * 2**20


def write_csv(
    frames: Iterator[pl.DataFrame],
    file: IO[bytes],
    separator: str = ",",
    decimal_comma: bool = False,
) -> None:
    for position, frame in enumerate(frames):
        flatten(frame).write_csv(
            file, include_header=position == 0, separator=separator, decimal_comma=decimal_comma
        )


def flatten(frame: pl.DataFrame, keep_nested: bool = False) -> pl.DataFrame:
    """Turns what a text file cannot hold into text. A series becomes JSON in its cell."""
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
        rows = flatten(frame, keep_nested=True).write_ndjson().rstrip("\n").replace("\n", ",\n")
        file.write(f"{',' if position else ''}\n{rows}".encode())
    file.write(b"\n]\n")


def write_parquet(frames: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    tables = (frame.to_arrow() for frame in _row_groups(frames))
    first = next(tables)
    # Measurements seldom repeat, and finding that out takes most of the writer's time.
    repeating = [f.name for f in first.schema if not pyarrow.types.is_floating(f.type)]
    with pyarrow.parquet.ParquetWriter(file, first.schema, use_dictionary=repeating) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _row_groups(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The writer keeps every group's statistics until the end, so there should be few."""
    group, size = [], 0.0
    for frame in frames:
        group.append(frame)
        if (size := size + frame.estimated_size()) >= _ROW_GROUP_BYTES:
            yield pl.concat(group)
            group, size = [], 0
    if group:
        yield pl.concat(group)
