"""Keeps text in a CSV file from running as a formula when a spreadsheet opens it."""

import polars as pl

_LIVE = r"(?s)^[\t\r]*(?:=.|[-+].*[\pL\d]|@.*[\d(|!])"
_NUMBER = r"[-+]? ?[\d.,]+(?:[eE][-+]?\d+)?"
_UNIT = r"(?: ?%| [\pL\[][\w/.{}\[\] ]*|[a-zµ]+/[\w/.{}]*)?"
# A signed result, a telephone number, and how some exports keep leading zeros.
_HARMLESS = rf'^(?:{_NUMBER}{_UNIT}|\+\d+ [\d ()]+|="[^"]*")\s*$'


class FormulaGuard:
    """Puts an apostrophe before each formula, and counts them in `guarded`."""

    def __init__(self) -> None:
        self.guarded = 0

    def cells(self, frame: pl.DataFrame) -> pl.DataFrame:
        texts = frame.select(pl.col(pl.String), (pl.selectors.categorical() | pl.selectors.enum()))
        if texts.is_empty():
            return frame
        text = pl.all().cast(pl.String)
        # Comparing is several times faster than matching, and rules out nearly every column.
        suspect = texts.select(((text < ".") | ((text >= "=") & (text < "A"))).any()).row(0)
        return frame.with_columns(
            self.column(cells.cast(pl.String))
            for cells, found in zip(texts, suspect, strict=True)
            if found
        )

    def column(self, cells: pl.Series) -> pl.Series:
        live = (cells.str.contains(_LIVE) & ~cells.str.contains(_HARMLESS)).fill_null(False)
        self.guarded += int(live.sum())
        return ("'" + cells).zip_with(live, cells).alias(cells.name) if live.any() else cells
