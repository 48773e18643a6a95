"""Settles whether `1,234` and `1.234` are about one or over a thousand, from their own column.

Other columns prove nothing, as another program may have written them. Intake reads a point as
decimal and refuses `1,234`. So a number that stays in doubt is left with, or given, a comma.
"""

from collections import defaultdict
from contextlib import suppress
from typing import TypeAlias

import polars as pl

from nephron.tables.layout import Layout
from nephron.tables.mixed import MIXED

Seen: TypeAlias = defaultdict[str, set[str]]  # by column, in this part and the earlier ones

_OTHER = {",": ".", ".": ","}
_IN_DOUBT = r"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}(?:[^\d.,]|$)"
_FRACTION = r"^([+-]?\d*)[{mark}](\d+(?:[^\d.,]|$))"
_GROUPED = r"^([+-]?[1-9]\d{{0,2}})[{mark}](\d{{3}})(?:[{mark}](\d{{3}}))?([^\d{mark}]|$)"


def settle_marks(columns: list[pl.Series], layout: Layout, seen: Seen) -> list[pl.Series]:
    """Rewrites columns of numbers that are held as text."""

    def points_assumed() -> bool:
        return layout.point_likely and not any("," in seen[cells.name] for cells in columns)

    if layout.decimal == "." or (not layout.decimal and points_assumed()):
        with suppress(pl.exceptions.InvalidOperationError):  # unless all are plain numbers
            return [cells.cast(pl.Float64) for cells in columns]
    columns = [cells.str.strip_chars() for cells in columns]
    if layout.decimal:
        return [_as_stated(cells, layout.decimal) for cells in columns]
    if points_assumed() and not any(c.str.contains(",", literal=True).any() for c in columns):
        return columns
    for cells in columns:
        seen[cells.name] |= _marks_seen(cells)
    assumed = {"."} if points_assumed() else set()
    return [_as_seen(cells, seen[cells.name] or assumed) for cells in columns]


def doubtful_columns(frame: pl.DataFrame) -> list[str]:
    """The columns with a text such as `1.234`, and no sign that its point is decimal."""
    texts = (cells.cast(pl.String) for cells in frame if cells.dtype in (pl.String, MIXED))
    # Comparing is several times faster than matching, and rules out every column of words.
    numeric = (cells for cells in texts if (cells < ":").any())
    pointed = (cells for cells in numeric if cells.str.contains(".", literal=True).any())
    doubted = (cells for cells in pointed if cells.str.contains(_IN_DOUBT.format(mark=".")).any())
    return [cells.name for cells in doubted if not _marks_seen(cells)]


def _marks_seen(cells: pl.Series) -> set[str]:
    def is_surely_decimal(mark: str) -> pl.Series:
        fraction = cells.str.contains(_FRACTION.format(mark=mark))
        return fraction & ~cells.str.contains(_IN_DOUBT.format(mark=mark))

    return {mark for mark in _OTHER if is_surely_decimal(mark).any()}


def _as_seen(cells: pl.Series, marks: set[str]) -> pl.Series:
    if marks == {"."}:
        return cells
    in_doubt = cells.str.contains(_IN_DOUBT.format(mark=".")).fill_null(False)
    doubted = cells.str.replace(".", ",", literal=True)
    return doubted.zip_with(in_doubt, _with_point(cells) if marks == {","} else cells)


def _as_stated(cells: pl.Series, decimal: str) -> pl.Series:
    """Ungroups thousands and millions. Any other grouping is left for intake to refuse."""
    return _with_point(cells.str.replace(_GROUPED.format(mark=_OTHER[decimal]), "$1$2$3$4"))


def _with_point(cells: pl.Series) -> pl.Series:
    return cells.str.replace(_FRACTION.format(mark=","), "${1}.${2}")
