"""A CSV file as people save it: finds its header, and stops where rows may have slipped."""

import csv
import re
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import charset_normalizer
import polars as pl
import pyarrow as pa
import pyarrow.csv

from nephron.errors import InvalidRequestError
from nephron.intake import first_lacking
from nephron.notation import is_blank
from nephron.tables.headers import (
    Layout,
    all_fields,
    headers_of,
    is_unit_of,
    name_of,
    unique_headers,
    unit_in,
)
from nephron.units import unit_key
from nephron.v1.model_pb2 import Field, Model

_SEPARATORS = ",;\t|"
_TITLE_LINES = 30
_BLOCK_BYTES = 2**20
_OPEN_QUOTE = "has a quote that is never closed, or is closed only in a later row"


def unreadable(path: Path, fault: str) -> InvalidRequestError:
    return InvalidRequestError("unreadable_file", f"{path.name} {fault}")


class CsvFile:
    def __init__(self, path: Path, model: Model, layout: Layout, encoding: str | None) -> None:
        self._path, self._model, self._layout = path, model, layout
        with path.open("rb") as file:
            start = file.read(_BLOCK_BYTES)
        self._encoding = encoding or _encoding_of(start)
        try:
            text = start.decode(self._encoding, "replace").lstrip("\ufeff")
        except LookupError:
            raise unreadable(path, f"cannot be read: there is no encoding {encoding}") from None
        lines = [] if "\0" in text else re.split(r"\r\n?|\n", text)
        self._skipped, self.separator, self._written = self._find_header(lines[:_TITLE_LINES])
        if not self._written:
            raise unreadable(path, "is neither CSV nor Parquet" if text.strip() else "is empty")
        self._headers = self._written
        if with_units := self._with_units(lines[self._skipped :][:1]):
            self._skipped, self._headers = self._skipped + 1, with_units
        self.estimated_rows = (len(lines) - self._skipped) * path.stat().st_size // len(start)
        self.decimal_comma = self.separator != "," and bool(re.search(r"\d,\d\d?(?!\d)", text))

    def frames(self) -> Iterator[pl.DataFrame]:
        """Every cell is read as text, so that identifiers come out as they went in."""
        headers = unique_headers(self._headers)
        yield pl.DataFrame(schema=dict.fromkeys(headers, pl.String))
        for frame in map(pl.DataFrame, self._batches(headers)):
            self._check_quotes(frame)
            filled = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
            yield self._without_repeated_headers(filled)

    def _inputs_in(self, cells: Sequence[str]) -> list[tuple[Field, str]]:
        fields = all_fields(self._model.inputs)
        return [(field, h) for field in fields for h in headers_of(field, cells, self._layout)]

    def _find_header(self, lines: list[str]) -> tuple[int, str, list[str]]:
        """The first line that names every required input, or else the one that names most.

        Returns how many lines it ends after, the separator, and the headers.
        """
        best, best_rank = (0, ",", list[str]()), (False, -1, 0)
        for separator in _SEPARATORS:
            text = (f"{line}\n" for line in lines)
            reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):  # the wrong separator can make an endless cell
                for cells in filter(None, reader):
                    named = {field.name for field, _ in self._inputs_in(cells)}
                    lacking = first_lacking(self._model.inputs, {*named, *self._layout.values})
                    complete = bool(named) and not lacking
                    order = (-reader.line_num, len(named))
                    rank = (complete, *(order if complete else order[::-1]))
                    if rank > best_rank:
                        best, best_rank = (reader.line_num, separator, cells), rank
        return best

    def _with_units(self, below: list[str]) -> list[str]:
        """If the line under the header holds units, the headers with those units."""
        row = next(csv.reader((line[:10_000] for line in below), delimiter=self.separator), [])
        cells = dict(zip(self._written, map(str.strip, row), strict=False))
        found = [
            (field, header)
            for field, header in self._inputs_in(self._written)
            if field.HasField("quantity") and not is_blank(cells.get(header, ""))
        ]
        is_a_patient = any(cells[header][0].isdigit() for _, header in found)
        if is_a_patient or not any(is_unit_of(field, cells[header]) for field, header in found):
            return []
        new = {h for field, h in found if unit_key(cells[h]) != unit_key(unit_in(h, field))}
        return [f"{h} [{cells[h]}]" if h in new else h for h in self._written]

    def _batches(self, headers: list[str]) -> Iterator[Any]:
        ragged: list[Any] = []

        def on_ragged_row(row: Any) -> str:
            if not row.text.strip(self.separator + " \t\x1a"):
                return "skip"
            ragged.append(row)
            return "error"

        reading = pyarrow.csv.ReadOptions(
            use_threads=False,  # or a bad row has no number
            block_size=_BLOCK_BYTES,
            skip_rows=self._skipped,
            column_names=headers,
            encoding=self._encoding,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_ragged_row
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(headers, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        )
        released = threading.Event()
        weakref.finalize(on_ragged_row, released.set)
        try:
            yield from pyarrow.csv.open_csv(self._path, reading, parsing, converting)
        except (pa.ArrowInvalid, UnicodeError) as error:
            # The library's own message quotes the row.
            if ragged:
                fault = (
                    f"has {ragged[0].actual_columns} cells in row {ragged[0].number}, under a "
                    f"header of {len(headers)}; a cell that holds {self.separator!r} needs quotes"
                )
            elif isinstance(error, UnicodeError) or "UTF8" in str(error):
                fault = f"is not all {self._encoding} text; name its encoding with --encoding"
            elif "Empty CSV" in str(error):
                return
            else:
                fault = _OPEN_QUOTE
            raise unreadable(self._path, fault) from None
        finally:
            # If Arrow's thread drops the handler while Python exits, the process aborts.
            del parsing, on_ragged_row
            released.wait(1)

    def _check_quotes(self, frame: pl.DataFrame) -> None:
        """A stray quote makes one cell of whole rows, and puts one patient's values on another."""
        for cells in frame:
            broken = cells.filter(cells.str.contains(r"[\r\n]")).str.strip_chars_end("\r\n")
            rows = broken.str.count_matches(r"[\r\n]+")
            separators = broken.str.count_matches(self.separator, literal=True)
            if ((rows > 0) & (separators == rows * (frame.width - 1))).any():
                raise unreadable(self._path, _OPEN_QUOTE)

    def _without_repeated_headers(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Exports get joined end to end. A header that differs changes what lies below it."""
        inputs = [header for _, header in self._inputs_in(self._headers)]
        if not inputs:
            return frame
        starts = "|".join(name_of(header).partition("_")[0] for header in inputs)
        suspect = frame[:, self._headers.index(inputs[0])].str.contains(rf"(?i)^\W*(?:{starts})")
        repeats = []
        for position in suspect.arg_true():
            cells = [(cell or "").strip("\ufeff ") for cell in frame.row(position)]
            if cells == [header.strip() for header in self._written]:
                repeats.append(position)
            elif len(self._inputs_in(cells)) >= min(2, len(inputs)):
                raise unreadable(
                    self._path, "has a second header that differs; split the file there"
                )
        return frame.filter(~pl.int_range(pl.len()).is_in(repeats)) if repeats else frame


def _encoding_of(start: bytes) -> str:
    whole = start.rstrip(bytes(range(128, 256))) if len(start) == _BLOCK_BYTES else start  # uncut
    candidates = ["utf_8", "utf_16", "cp1252"]
    guess = charset_normalizer.from_bytes(whole, cp_isolation=candidates, threshold=1.0).best()
    return guess.encoding if guess else "utf_8"
