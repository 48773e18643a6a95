"""A CSV file as people save it: finds its header, and stops where rows may have slipped."""

import csv
import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.csv

from nephron.errors import InvalidRequestError
from nephron.runtime.files import unreadable
from nephron.runtime.text import Decoded, decode
from nephron.tables.formats.header_rows import TITLE_ROWS, HeaderRows
from nephron.tables.headers import unique_headers

_SEPARATORS = ",;\t|"
BLOCK_BYTES = 2**20
_UNKNOWN = "is not CSV, TSV, xlsx, Parquet or JSON"
_OPEN_QUOTE = "has a quote that is never closed, or is closed only in a later row"


class CsvFile:
    """A CSV file's separator, header and rows."""

    def __init__(self, finder: HeaderRows, text: str, encoding: str) -> None:
        """`text` is the file's first block."""
        path = finder.path
        self._path, self._finder, self._encoding = path, finder, encoding
        if "\0" in text:
            advice = "for UTF-16 with no byte-order mark, give --encoding utf-16-le"
            raise unreadable(path, f"holds a NUL character, so it {_UNKNOWN}; {advice}")
        lines = re.split(r"\r\n?|\n", text)
        self._skipped, self.separator, self._written = self._find_header(lines[:TITLE_ROWS])
        if not self._written:
            raise unreadable(path, _UNKNOWN if text.strip() else "is empty")
        below = (line[:10_000] for line in lines[self._skipped :][:1])
        row = next(csv.reader(below, delimiter=self.separator), [])
        with_units = finder.with_units(self._written, row)
        self._skipped += bool(with_units)
        self._headers = unique_headers(with_units or self._written)
        blocks = max(1, path.stat().st_size / BLOCK_BYTES)
        self.estimated_rows = int((len(lines) - self._skipped) * blocks)
        self.decimal_comma = self.separator != "," and bool(re.search(r"\d,\d\d?(?!\d)", text))

    def frames(self) -> Iterator[pl.DataFrame]:
        """The file's parts. Every cell is text, so that identifiers come out as they went in."""
        yield pl.DataFrame(schema=dict.fromkeys(self._headers, pl.String))
        for batch in self._batches(self._headers):
            frame = pl.DataFrame(batch)
            self._check_quotes(frame[:, list(map(_has_line_break, batch.columns))], frame.width)
            yield self._finder.patients_in(frame, self._written)

    def _find_header(self, lines: list[str]) -> tuple[int, str, list[str]]:
        """How many lines the header ends after, the separator, and the headers."""
        best, best_rank = (0, ",", list[str]()), (False, -1, 0)
        for separator in _SEPARATORS:
            text = (f"{line}\n" for line in lines)
            reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):  # the wrong separator can make an endless cell
                for cells in filter(None, reader):
                    if (rank := self._finder.rank(cells, reader.line_num)) > best_rank:
                        best, best_rank = (reader.line_num, separator, cells), rank
        return best

    def _batches(self, headers: list[str]) -> Iterator[Any]:
        ragged: list[Any] = []

        def on_ragged_row(row: Any) -> str:
            if not row.text.strip(self.separator + " \t\x1a"):
                return "skip"
            ragged.append(row)
            return "error"

        reading = pyarrow.csv.ReadOptions(
            use_threads=False,  # or a bad row has no number
            block_size=BLOCK_BYTES,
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
                raise not_text(self._path, self._encoding) from None
            elif "Empty CSV" in str(error):
                return
            else:
                fault = _OPEN_QUOTE
            raise unreadable(self._path, fault) from None
        finally:
            # If Arrow's thread drops the handler while Python exits, the process aborts.
            del parsing, on_ragged_row
            released.wait(1)

    def _check_quotes(self, frame: pl.DataFrame, width: int) -> None:
        """Raises if a stray quote has joined rows, which mixes up patients' values."""
        for cells in frame:
            broken = cells.filter(cells.str.contains(r"[\r\n]")).str.strip_chars_end("\r\n")
            rows = broken.str.count_matches(r"[\r\n]+")
            separators = broken.str.count_matches(self.separator, literal=True)
            if ((rows > 0) & (separators == rows * (width - 1))).any():
                raise unreadable(self._path, _OPEN_QUOTE)


def _has_line_break(cells: Any) -> bool:
    """Whether any cell has one. Searching Arrow's buffer is far faster than each cell."""
    text = bytes(cells.buffers()[-1] or b"")
    return b"\n" in text or b"\r" in text


def first_block(path: Path, encoding: str | None) -> Decoded:
    """The start of a file that may be too large to read whole, and its encoding.

    ASCII fits several encodings, so the first block that holds anything else is decoded with it.
    """
    with path.open("rb") as file:
        blocks = iter(partial(_read_block, file), b"")
        start = next(blocks, b"")
        later = (block for block in blocks if not block.isascii())
        telling = next(later, b"") if start.isascii() and not encoding else b""
    try:
        text, encoding = decode(start + telling, encoding)
    except UnicodeError:
        raise not_text(path, encoding) from None
    except LookupError:
        raise unreadable(path, f"cannot be read: there is no encoding {encoding}") from None
    return Decoded(text[: len(start)], encoding)


def not_text(path: Path, encoding: str | None) -> InvalidRequestError:
    fault = f"is not all {encoding} text" if encoding else f"{_UNKNOWN} in a usual encoding"
    return unreadable(path, f"{fault}; name its encoding with --encoding")


def _read_block(file: IO[bytes]) -> bytes:
    """Reads on to two ASCII bytes, so that no character is cut in half."""
    block = bytearray(file.read(BLOCK_BYTES))
    while not block[-2:].isascii() and (more := file.read(2)):
        block += more
    return bytes(block)
