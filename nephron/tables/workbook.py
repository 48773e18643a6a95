"""The sheet of a workbook that holds the patients, with each cell as the sheet shows it."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
import python_calamine as calamine

from nephron.tables.header_rows import TITLE_ROWS, HeaderRows, Rank, unreadable
from nephron.tables.headers import unique_headers
from nephron.tables.mixed import TAG, narrowed
from nephron.tables.scoring import CHUNK_ROWS

MAX_UNPACKED = 2**30  # a full sheet of twenty columns

# The readers report a damaged file in many ways.
_DAMAGE = (
    *(calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError),
    *(KeyError, OSError, SyntaxError, TypeError, ValueError),
)
_STYLES = "xl/styles.xml"
_TELLING_FORMAT = re.compile(rb'numFmtId="(?:9|10)"|formatCode="(?:[^"]*%|00)')
# A formula with no result. One whose result is the empty text has the type "str".
_UNCALCULATED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')
_PADDED = re.compile(r"00[0 -]*")


@dataclass(frozen=True)
class _Candidate:
    sheet: calamine.CalamineSheet
    rank: Rank
    header: int  # its row, counted from the sheet's first


def read_workbook(finder: HeaderRows) -> pl.DataFrame:
    path = finder.path
    try:
        formatted = _has_telling_formats(path)
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            found = _choose(book, finder)
        cells = _cells(found.sheet)
        if formatted:
            cells = _formatted(cells, path, found.sheet.name)
    except calamine.PasswordError:
        raise unreadable(path, "has a password; save a copy without one") from None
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
    return pl.DataFrame([narrowed(column) for column in finder.patients_in(rows, top[0])])


def _has_telling_formats(path: Path) -> bool:
    """Whether number formats matter, which the fast reader does not see. Refuses a workbook
    that it would misread."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
            raise unreadable(path, f"unpacks to over {MAX_UNPACKED >> 30} GB; save it as CSV")
        names = archive.namelist()
        for xml in (archive.read(name) for name in names if name.startswith("xl/worksheets/")):
            if b"</f>" in xml and (found := _UNCALCULATED.search(xml)):
                fault = f"has a formula in {found[1].decode()} that was never calculated"
                raise unreadable(path, f"{fault}; open it in a spreadsheet, and save it")
        return _STYLES in names and bool(_TELLING_FORMAT.search(archive.read(_STYLES)))


def _choose(book: calamine.CalamineWorkbook, finder: HeaderRows) -> _Candidate:
    """The one named, or the only one in sight that has the inputs."""
    path, named = finder.path, finder.layout.sheet
    sheets = [s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
    names = [s.name for s in sheets if s.visible == calamine.SheetVisibleEnum.Visible]
    if named:
        names = [s.name for s in sheets if s.name.casefold() == named.casefold()]
        if not names:
            raise unreadable(path, f"has no sheet {named!r} among its {len(sheets)}")
    found = list(filter(None, (_header_in(_sheet(book, name), finder) for name in names)))
    if not found:
        raise unreadable(path, f"has nothing in {named!r}" if named else "is empty")
    if (complete := sum(candidate.rank[0] for candidate in found)) > 1:
        # A sheet's name may be a patient's.
        raise unreadable(path, f"has {complete} sheets with the inputs; name one with --sheet NAME")
    return max(found, key=lambda candidate: candidate.rank)


def _sheet(book: calamine.CalamineWorkbook, name: str) -> calamine.CalamineSheet:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except calamine.MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _header_in(sheet: calamine.CalamineSheet, finder: HeaderRows) -> _Candidate | None:
    top = enumerate(map(_texts, islice(_rows(sheet), (sheet.start or [0])[0] + TITLE_ROWS)))
    found = (_Candidate(sheet, finder.rank(cells, row), row) for row, cells in top if any(cells))
    return max(found, key=lambda candidate: candidate.rank, default=None)


def _rows(sheet: calamine.CalamineSheet) -> Iterator[list[str | None]]:
    """From cell A1."""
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


def _formatted(cells: pl.DataFrame, path: Path, name: str) -> pl.DataFrame:
    """123 shown as 00123 is an identifier, and 0.065 shown as 6.5% has a unit."""
    import openpyxl

    columns = [column.to_list() for column in cells]
    with path.open("rb") as file:
        sheet: Any = openpyxl.load_workbook(file, read_only=True, data_only=True)[name]
        for row, found in enumerate(sheet.iter_rows(max_row=cells.height, max_col=cells.width)):
            for column, cell in zip(columns, found, strict=False):
                if cell.value is not None and cell.number_format != "General":
                    column[row] = _as_shown(column[row], cell.number_format)
    return pl.DataFrame(columns, cells.schema, orient="col")


def _as_shown(cell: str | None, number_format: str) -> str | None:
    if not cell or not re.fullmatch(rf"{TAG}-?[\d.]+(?:e[+-]\d+)?", cell):
        return cell
    number, pattern = cell.removeprefix(TAG), number_format.partition(";")[0]
    if "%" in _LITERAL.sub("", pattern):
        return f"{TAG}{float(number) * 100:.15g}%"
    pattern = re.sub(r'[\\"]', "", pattern)
    if number.isdigit() and _PADDED.fullmatch(pattern) and len(number) <= pattern.count("0"):
        digits = iter(number.zfill(pattern.count("0")))
        return "".join(next(digits) if mark == "0" else mark for mark in pattern)
    return cell


def _unmerged(cells: pl.DataFrame, found: _Candidate) -> pl.DataFrame:
    """A cell merged down several patients' rows holds for each of them."""
    try:
        merged = found.sheet.merged_cell_ranges
    except (calamine.MergedCellsNotLoaded, calamine.MergedCellsNotSupported):
        return cells
    sources: dict[int, list[int]] = {}
    for (top, left), (bottom, _) in merged:
        if found.header < top < bottom and left < cells.width:
            rows = sources.get(left) or sources.setdefault(left, list(range(cells.height)))
            rows[top : bottom + 1] = [top] * len(rows[top : bottom + 1])
    return cells.with_columns(cells[:, left].gather(rows) for left, rows in sources.items())
