"""JSON and JSON Lines: one object for each row."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.json

from nephron.runtime.files import json_documents, unreadable
from nephron.runtime.text import decode
from nephron.tables.formats.csv import not_text
from nephron.tables.formats.header_rows import HeaderRows
from nephron.tables.mixed import TAG, narrowed, only_where

MAX_BYTES = 2**28  # of a file that is read whole

_BLOCK_BYTES = 2**22


def stream_lines(path: Path) -> tuple[int, Iterator[pl.DataFrame]] | None:
    """Reads JSON Lines in parts, if each key keeps one type. None for any other file."""
    try:
        schema = pl.scan_ndjson(path, infer_schema_length=None).collect_schema()
        empty = pl.DataFrame(schema=schema)
        parsing = pyarrow.json.ParseOptions(explicit_schema=empty.to_arrow().schema)
        reading = pyarrow.json.ReadOptions(block_size=_BLOCK_BYTES)
        # Arrow rejects what polars would pass over: a key given twice, or with two types.
        rows = 0
        for frame in map(pl.DataFrame, pyarrow.json.open_json(path, reading, parsing)):
            rows += frame.height
            if any((cells.abs() >= 2**53).any() for cells in frame if cells.dtype.is_float()):
                return None  # a long whole number may have been rounded
    except (pl.exceptions.PolarsError, pa.ArrowException):
        return None

    def frames() -> Iterator[pl.DataFrame]:
        yield empty
        for batch in pyarrow.json.open_json(path, reading, parsing):
            yield pl.DataFrame(batch).filter(pl.any_horizontal(pl.all().is_not_null()))

    return (rows, frames()) if rows > 1 and empty.width else None


def read_json(finder: HeaderRows, encoding: str) -> pl.DataFrame:
    path = finder.path
    if path.stat().st_size > MAX_BYTES:
        advice = "save it as CSV, or as JSON Lines in UTF-8 with one type for each key"
        raise unreadable(path, f"is over {MAX_BYTES >> 20} MB; {advice}")
    try:
        documents = list(_documents(decode(path.read_bytes(), encoding).text, path))
        rows = _rows_in(documents[0], finder) if len(documents) == 1 else documents
        if not all(isinstance(row, dict) for row in rows):
            raise unreadable(path, "must hold one object for each row")
        filled = [row for row in rows if any(value is not None for value in row.values())]
        if not (columns := _columns(filled)):
            raise unreadable(path, "is empty")
    except json.JSONDecodeError as error:
        raise unreadable(path, f"is not JSON at line {error.lineno}: {error.msg}") from None
    except UnicodeError:
        raise not_text(path, encoding) from None
    except RecursionError:
        raise unreadable(path, "is nested too deeply") from None
    return pl.DataFrame({column.name: column for column in columns})


def _documents(text: str, path: Path) -> Iterator[Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs) and any(found[key] != value for key, value in pairs):
            raise unreadable(path, "has an object that gives one key two values")
        return found

    decoder = json.JSONDecoder(
        object_pairs_hook=without_repeats,
        parse_int=TAG.__add__,
        parse_float=TAG.__add__,
        parse_constant=lambda name: None if name == "NaN" else name,
    )
    return json_documents(text, decoder)


def _rows_in(document: Any, finder: HeaderRows) -> list[Any]:
    """An array, one patient, or an object that only wraps the array."""
    if isinstance(document, list):
        return document
    if isinstance(document, dict) and not finder.inputs_in(list(document)):
        arrays = [v for v in document.values() if isinstance(v, list) and v and type(v[0]) is dict]
        if len(arrays) == 1:
            return arrays[0]
    return [document]


def _columns(rows: list[dict[str, Any]]) -> list[pl.Series]:
    keys = dict.fromkeys(chain.from_iterable(rows))
    return [_column([row.get(key) for row in rows]).alias(key) for key in keys]


def _column(values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {list}:
        items = _column([item for value in values for item in value or []])
        ends = accumulate(len(value or []) for value in values)
        own = [
            None if value is None else items[end - len(value) : end]
            for value, end in zip(values, ends, strict=True)
        ]
        return pl.Series(own, dtype=pl.List(items.dtype))
    if kinds == {dict} and any(values):
        present = pl.Series([value is not None for value in values])
        fields = pl.DataFrame(_columns([value or {} for value in values])).to_struct()
        return only_where(present, fields)
    if not kinds:
        return pl.Series(values, dtype=pl.Null)
    return narrowed(pl.Series(values if kinds == {str} else map(_as_text, values), dtype=pl.String))


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    text = json.dumps(value, ensure_ascii=False)
    return TAG + text if isinstance(value, bool) else re.sub(f'"{TAG}([^"]*)"', r"\1", text)
