"""The sheet of a workbook that holds the patients, with each cell as the sheet shows it."""

import html
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import polars as pl
import python_calamine as calamine

from nephron.runtime.files import unreadable
from nephron.tables.formats.header_rows import TITLE_ROWS, HeaderRows, Rank
from nephron.tables.formats.number_formats import as_shown, is_telling
from nephron.tables.headers import unique_headers
from nephron.tables.mixed import TAG, narrowed
from nephron.tables.scoring import CHUNK_ROWS
from nephron.tables.sources import PATIENT_ID, headers_of

MAX_UNPACKED = 2**30  # a full sheet of twenty columns

# The readers report a damaged file in many ways.
_DAMAGE = (
    *(calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError),
    *(KeyError, OSError, SyntaxError, TypeError, ValueError),
)
_BOOK, _STYLES, _CALCULATIONS = "xl/workbook.xml", "xl/styles.xml", "xl/calcChain.xml"
_OTHER_KIND = "is not a workbook in xlsx format, or has a password; save it as xlsx without one"
_FORMAT = re.compile(rb'numFmtId="(?:9|10)"|formatCode="([^"]*)"')
_PREFIX = re.compile(rb"(</?)\w+:")  # as in <x:f>
# A cell with a formula: its attributes, and its result if it has one.
_FORMULA = re.compile(
    rb"<c\b([^>]*)>\s*<f\b[^>]*?(?:/>|>[^<]*</f>)\s*(?:(<v\s*/>|<v\b[^>]*>)([^<]*)|(<is))?"
)
_TEXT_TYPE = re.compile(rb"""t=["']str""")
_CALCULATE_LATER = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)|calcOnSave=["'](?:0|false)""")
_UNCALCULATED = f"{TAG}="


@dataclass(frozen=True)
class _Candidate:
    sheet: calamine.CalamineSheet
    rank: Rank
    header: int  # its row, counted from the sheet's first


def read_workbook(finder: HeaderRows) -> pl.DataFrame:
    path = finder.path
    try:
        formatted, stale = _inspect(path)
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            found = _choose(book, finder)
        cells = _cells(found.sheet)
        if formatted or stale:
            cells = _as_written(cells, path, found.sheet.name, stale)
    except _DAMAGE as error:
        if "limit exceeded" in str(error):
            raise unreadable(path, "has cells too far apart; delete the stray ones") from None
        raise unreadable(path, "is not a workbook, or is damaged") from None
    cells = _unmerged(cells, found)
    cells = cells.select(pl.nth(at) for at, column in enumerate(cells) if column.count())
    top = [_texts(row) for row in cells.slice(found.header, 2).rows()]
    with_units = finder.with_units(top[0], top[1]) if len(top) > 1 else []
    rows = cells.slice(found.header + 1 + bool(with_units))
    rows.columns = unique_headers(with_units or top[0])
    _check_calculated(rows, finder)
    return pl.DataFrame([narrowed(column) for column in finder.patients_in(rows, top[0])])


def _inspect(path: Path) -> tuple[bool, bool]:
    """What the fast reader does not see: whether number formats say more than the numbers, and
    whether some formulas may never have been calculated."""
    if not zipfile.is_zipfile(path):
        raise unreadable(path, _OTHER_KIND)
    with zipfile.ZipFile(path) as archive:
        if _BOOK not in (names := archive.namelist()):
            raise unreadable(path, _OTHER_KIND)
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
            raise unreadable(path, f"unpacks to over {MAX_UNPACKED >> 30} GB; save it as CSV")
        formats = _FORMAT.findall(archive.read(_STYLES)) if _STYLES in names else []
        asked = bool(_CALCULATE_LATER.search(archive.read(_BOOK)))
        sheets = (archive.read(name) for name in names if name.startswith("xl/worksheets/"))
        return (
            any(is_telling(html.unescape(own.decode()) or "0%") for own in formats),
            any(_is_uncalculated(xml, asked, _CALCULATIONS in names) for xml in sheets),
        )


def _is_uncalculated(sheet: bytes, asked: bool, by_excel: bool) -> bool:
    """Whether a program that does not calculate left a formula's result out, or wrote 0.

    Zeros count if it `asked` for the workbook to be calculated later, or if they are all there is.
    """
    if b"<f" not in sheet and b":f" not in sheet:
        return False
    are_zero = []
    plain = sheet if b"<sheetData" in sheet else _PREFIX.sub(rb"\1", sheet)
    for attributes, opened, result, inline in _FORMULA.findall(plain):
        if not (result.strip() or inline or (opened and _TEXT_TYPE.search(attributes))):
            return True
        are_zero.append(result.strip() in (b"0", b"0.0"))
    return any(are_zero) and (asked or (all(are_zero) and not by_excel))


def _check_calculated(rows: pl.DataFrame, finder: HeaderRows) -> None:
    """Raises if a column that is read holds a formula with no result."""
    read = [header for _, header in finder.inputs_in(rows.columns)]
    for header in (*read, *headers_of(PATIENT_ID, rows.columns, finder.layout)):
        if rows[header].str.starts_with(_UNCALCULATED).any():
            fault = f"has a formula under {header!r} that was never calculated"
            advice = "recalculate it in a spreadsheet and save it, or paste it as values"
            raise unreadable(finder.path, f"{fault}; {advice}")


def _choose(book: calamine.CalamineWorkbook, finder: HeaderRows) -> _Candidate:
    """The one named, or the only one in sight that has the inputs."""
    path, named = finder.path, finder.layout.sheet
    sheets = [s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
    names = [s.name for s in sheets if s.visible == calamine.SheetVisibleEnum.Visible]
    if named:
        names = [s.name for s in sheets if s.name.casefold() == named.casefold()]
        if not names:
            raise unreadable(path, f"has no sheet {named!r} among its {len(sheets)}")
    read = (book.get_sheet_by_name(name, load_merged_cells=True) for name in names)
    found = list(filter(None, (_header_in(sheet, finder) for sheet in read)))
    if not found:
        raise unreadable(path, f"has nothing in {named!r}" if named else "is empty")
    if (complete := sum(candidate.rank[0] for candidate in found)) > 1:
        # A sheet's name may be a patient's.
        raise unreadable(path, f"has {complete} sheets with the inputs; name one with --sheet NAME")
    return max(found, key=lambda candidate: candidate.rank)


def _header_in(sheet: calamine.CalamineSheet, finder: HeaderRows) -> _Candidate | None:
    top = enumerate(map(_texts, islice(_rows(sheet), (sheet.start or [0])[0] + TITLE_ROWS)))
    found = (_Candidate(sheet, finder.rank(cells, row), row) for row, cells in top if any(cells))
    return max(found, key=lambda candidate: candidate.rank, default=None)


def _rows(sheet: calamine.CalamineSheet) -> Iterator[list[str | None]]:
    """The sheet's rows as tagged text, from cell A1."""
    if sheet.end is not None:
        for row in sheet.iter_rows(preserve_errors=True):
            yield [*[None] * (sheet.end[1] + 1 - len(row)), *map(_tagged, row)]


def _cells(sheet: calamine.CalamineSheet) -> pl.DataFrame:
    rows, parts = _rows(sheet), []
    while part := list(islice(rows, CHUNK_ROWS)):
        schema = dict.fromkeys(map(str, range(len(part[0]))), pl.String)
        parts.append(pl.DataFrame(part, schema, orient="row"))
    return pl.concat(parts)


def _tagged(cell: Any) -> str | None:
    match cell:
        case str():
            return cell or None
        case float() if cell.is_integer():
            return f"{TAG}{cell:.0f}"
        case bool():
            return TAG + str(cell).lower()
        case calamine.CellError():
            return cell.value
    return f"{TAG}{cell}"


def _texts(row: Any) -> list[str]:
    return [(cell or "").removeprefix(TAG) for cell in row]


def _as_written(cells: pl.DataFrame, path: Path, name: str, stale: bool) -> pl.DataFrame:
    """Adds number formats, and formulas with no result, which only the slow reader sees."""
    import openpyxl

    columns = [column.to_list() for column in cells]
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # they quote cells
        sheet: Any = openpyxl.load_workbook(file, read_only=True)[name]
        sheet.reset_dimensions()  # some programs state them wrongly
        for row, found in enumerate(sheet.iter_rows(max_col=cells.width)):
            for column, cell in zip(columns, found, strict=False):
                if cell.value is None:
                    continue
                column += [None] * (row + 1 - len(column))  # the fast reader saw nothing there
                if stale and cell.data_type == "f" and column[row] in (None, f"{TAG}0"):
                    column[row] = TAG + (getattr(cell.value, "text", cell.value) or "=")
                else:
                    column[row] = as_shown(column[row], cell.number_format)
    return pl.DataFrame(list(zip_longest(*columns)), cells.schema, orient="row")


def _unmerged(cells: pl.DataFrame, found: _Candidate) -> pl.DataFrame:
    """Copies a cell that is merged down several patients' rows into each of them."""
    sources: dict[int, list[int]] = {}
    for (top, left), (bottom, _) in found.sheet.merged_cell_ranges:
        if found.header < top < bottom and left < cells.width:
            rows = sources.get(left) or sources.setdefault(left, list(range(cells.height)))
            rows[top : bottom + 1] = [top] * len(rows[top : bottom + 1])
    return cells.with_columns(cells[:, left].gather(rows) for left, rows in sources.items())
