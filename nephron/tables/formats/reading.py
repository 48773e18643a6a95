"""Opens a file of any format, to be read in parts, so that memory stays flat where it can."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
import pyarrow.parquet

from nephron.errors import InvalidRequestError
from nephron.runtime.files import unreadable
from nephron.tables.formats.csv import CsvFile, first_block
from nephron.tables.formats.header_rows import HeaderRows
from nephron.tables.layout import Layout
from nephron.tables.scoring import CHUNK_ROWS
from nephron.v1.model_pb2 import Model

_PARQUET = (".parquet", ".pq")
_OTHER_TABLES = (".csv", ".tsv", ".xlsx")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON = re.compile(r'\s*(?:\[\s*(?:[{\[]|]\s*$)|\{\s*["}])')
_SIGNATURE_BYTES = 4096
# Formats that are not read, by how they start.
_OTHER_FORMATS = {
    "FHIR in XML": rb"(?s)\W*<.*xmlns=.http://hl7\.org/fhir",
    "a web page": rb"(?is)\W*<(?:.*<)?(?:html|table)\b",
    "a Stata file": rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\0",
    "XML": rb"(?:\xef\xbb\xbf)?\s*<(?:\?xml|!--|[\w:]+(?:\s+[\w:]+=|>\s*<))|\xff\xfe<\0\?\0",
    "CDISC Dataset-JSON": rb'(?s)\W*\{.*"(?:datasetJSONVersion|itemGroupData|itemGroupOID)"',
    "a SAS transport file": rb"HEADER RECORD\*{7}LIB",
    "a SAS data set": rb"\0{12}\xc2\xea\x81\x60",
    "an SPSS file": rb"\$FL[23]",
    "an Arrow or Feather file": rb"ARROW1|FEA1",
    "an SQLite database": rb"SQLite format 3",
    "a PDF": rb"%PDF-",
    "compressed": rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf",
}
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class TableFile:
    frames: Iterator[pl.DataFrame]
    estimated_rows: int
    layout: Layout
    # How to write CSV so that the numbers carried through keep their meaning.
    separator: str = ","
    decimal_comma: bool = False


def open_table(path: Path, model: Model, layout: Layout) -> TableFile:
    """Opens a file, or a folder of Parquet. Raises `InvalidRequestError` if it cannot be read."""
    if not (path.is_file() or path.is_dir()):
        raise InvalidRequestError("unreadable_file", f"there is no file {path}")
    if path.is_dir():
        file = _typed(*_open_folder(path), layout)
    else:
        file = _open_file(HeaderRows(path, model, layout))
    if layout.decimal == ",":
        return replace(file, separator=file.separator.replace(",", ";"), decimal_comma=True)
    return replace(file, decimal_comma=False) if layout.decimal else file


def _open_file(finder: HeaderRows) -> TableFile:
    """By what it holds, as exports are often misnamed."""
    path, layout = finder.path, finder.layout
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_BYTES)
    if start.startswith(_WORKBOOKS):
        from nephron.tables.formats.workbook import read_workbook

        return _whole(read_workbook(finder), layout)
    if layout.sheet:
        raise unreadable(path, "is not a workbook, so it has no sheets")
    if _is_parquet(path):
        return _typed(*_open_parquet(path), layout)
    if name := next((name for name, mark in _OTHER_FORMATS.items() if re.match(mark, start)), ""):
        advice = {"FHIR in XML": "ask for it as JSON", "compressed": "unpack it first"}
        advised = advice.get(name, "save it as CSV, xlsx or Parquet")
        raise unreadable(path, f"is {name}, which is not read; {advised}")
    text, encoding = first_block(path, layout.encoding)
    if _JSON.match(text) or path.suffix.lower() in _JSON_SUFFIXES:
        from nephron.tables.formats.json import read_json, stream_lines

        if text.startswith("{") and (lines := stream_lines(path)):
            return _typed(*lines, layout)
        return _whole(read_json(finder, encoding), layout)
    csv = CsvFile(finder, text, encoding)
    layout = replace(layout, point_likely=csv.separator == ",")
    return TableFile(csv.frames(), csv.estimated_rows, layout, csv.separator, csv.decimal_comma)


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() in _PARQUET or file.read(5) == b"PAR1\x15"


def _typed(rows: int, frames: Iterator[pl.DataFrame], layout: Layout) -> TableFile:
    """Where numbers have a type, one that is held as text may have either decimal mark."""
    return TableFile(frames, rows, replace(layout, point_likely=False))


def _whole(frame: pl.DataFrame, layout: Layout) -> TableFile:
    return _typed(frame.height, iter([frame]), layout)


def _open_parquet(path: Path) -> tuple[int, Iterator[pl.DataFrame]]:
    """The first frame is empty. The file is open only while the others are read."""

    def frames() -> Iterator[pl.DataFrame]:
        yield empty
        read = 0
        with _parquet(path, "is damaged") as file:
            for batch in file.iter_batches(CHUNK_ROWS):
                batch.validate(full=True)  # polars trusts what it is given
                read += len(batch)
                yield pl.DataFrame(batch)
        if read != rows:
            raise unreadable(path, "is damaged")

    with _parquet(path, "is not a Parquet file, or is damaged") as opened:
        rows, empty = opened.metadata.num_rows, pl.DataFrame(opened.schema_arrow.empty_table())
    return rows, frames()


@contextmanager
def _parquet(path: Path, fault: str) -> Iterator[Any]:
    try:
        with pyarrow.parquet.ParquetFile(path, page_checksum_verification=True) as file:
            yield file
    except PermissionError:
        raise
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError, ValueError):
        raise unreadable(path, fault) from None


def _open_folder(folder: Path) -> tuple[int, Iterator[pl.DataFrame]]:
    """One table, in the order of the files' names. Spark marks unfinished parts with . or _."""
    found = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    if not (paths := list(filter(_is_parquet, found))):
        raise unreadable(folder, "holds no Parquet file")
    for path in (path for path in found if path.suffix.lower() in _OTHER_TABLES):
        raise unreadable(path, "is a table that would be left out; move it, and score it apart")
    counts, files = zip(*map(_open_parquet, paths), strict=True)
    files = tuple(map(_with_partitions, (path.relative_to(folder) for path in paths), files))
    empties = [next(frames) for frames in files]
    for path, empty in zip(paths, empties, strict=True):
        if set(empty.columns) != set(empties[0].columns):  # a header holds the unit
            raise unreadable(path, f"has other columns than {paths[0].name}; score it apart")
    try:
        first = pl.concat(empties, how="diagonal_relaxed")
    except pl.exceptions.PolarsError:
        raise unreadable(folder, "has files whose columns differ in type") from None
    rest = (pl.concat([first, frame], how="diagonal_relaxed") for frame in chain(*files))
    return sum(counts), chain([first], rest)


def _with_partitions(path: Path, frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """A subfolder named like `sex=F` stands for a column."""
    pairs = [[*map(unquote, part.split("=", 1))] for part in path.parent.parts if "=" in part]
    for frame in frames:
        yield frame.with_columns(
            pl.lit(None if value == _NO_PARTITION else value, pl.String).alias(name)
            for name, value in pairs
            if name not in frame.columns
        )
