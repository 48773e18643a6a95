"""Opens a file of any format, to be read in parts, so that memory stays flat where it can."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from nephron.errors import InvalidRequestError
from nephron.protocol.description import Description
from nephron.runtime.files import unreadable
from nephron.tables.formats.csv import CsvFile, first_block
from nephron.tables.formats.header_rows import HeaderRows
from nephron.tables.formats.parquet import is_parquet, open_folder, open_parquet
from nephron.tables.formats.writing import CsvStyle
from nephron.tables.layout import Layout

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


@dataclass(frozen=True)
class TableFile:
    """An opened table: its parts, and the layout with what the file itself shows."""

    frames: Iterator[pl.DataFrame]
    estimated_rows: int
    layout: Layout
    style: CsvStyle  # for an output made from it


def open_table(path: Path, model: Description, layout: Layout) -> TableFile:
    """Opens a folder of Parquet, or a file by what it holds, as exports are often misnamed."""
    if not (path.is_file() or path.is_dir()):
        raise InvalidRequestError("unreadable_file", f"there is no file {path}")
    if path.is_dir():
        return _typed(*open_folder(path), layout)
    finder = HeaderRows(path, model, layout)
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_BYTES)
    if start.startswith(_WORKBOOKS):
        from nephron.tables.formats.workbook import read_workbook

        return _whole(read_workbook(finder), layout)
    if layout.sheet:
        raise unreadable(path, "is not a workbook, so it has no sheets")
    if is_parquet(path):
        return _typed(*open_parquet(path), layout)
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
    style = _style(layout, csv.separator, csv.decimal_comma)
    return TableFile(csv.frames(), csv.estimated_rows, layout, style)


def _style(layout: Layout, separator: str = ",", decimal_comma: bool = False) -> CsvStyle:
    """The input's own style, unless a decimal mark was stated."""
    if layout.decimal == ",":
        return CsvStyle(separator.replace(",", ";"), decimal_comma=True)
    if layout.decimal:
        return CsvStyle(separator)
    return CsvStyle(separator, decimal_comma, points_in_doubt=not layout.point_likely)


def _typed(rows: int, frames: Iterator[pl.DataFrame], layout: Layout) -> TableFile:
    """A table with typed cells, where a number held as text may have either decimal mark."""
    layout = replace(layout, point_likely=False)
    return TableFile(frames, rows, layout, _style(layout))


def _whole(frame: pl.DataFrame, layout: Layout) -> TableFile:
    return _typed(frame.height, iter([frame]), layout)
