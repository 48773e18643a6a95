"""Columns of a sheet or a JSON file, where each cell has a type of its own.

Such cells are first held as text, with a tag before each that was not text. A column whose cells
agree then takes their type. Any other keeps its tags, and has the type MIXED. So the number 1.234
is never taken for a text in doubt, and is written out as a number again.
"""

from collections.abc import Callable

import polars as pl

TAG = "\ufdd0"  # a code point that Unicode sets aside for a program's own use
MIXED = pl.Categorical(pl.Categories("mixed"))
NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?"

_DAY, _TIME = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d:\d\d(?:\.\d+)?"
_TYPES: dict[str, Callable[[pl.Series], pl.Series]] = {
    r"-?\d{1,18}": lambda cells: cells.cast(pl.Int64),
    # A float would round a long whole number.
    r"-?\d{1,15}|-?\d+\.\d+|-?[\d.]+[eE][+-]?\d+": lambda cells: cells.cast(pl.Float64),
    "true|false": lambda cells: cells == "true",
    _DAY: lambda cells: cells.str.to_date("%F"),
    f"{_DAY}(?: {_TIME})?": lambda cells: cells.str.replace(
        f"^{_DAY}$", "$0 00:00:00"
    ).str.to_datetime("%F %T%.f"),
    _TIME: lambda cells: cells.str.to_time("%T%.f"),
}


def narrowed(tagged: pl.Series) -> pl.Series:
    if not tagged.str.starts_with(TAG).any():
        return tagged
    for pattern, convert in _TYPES.items():
        if tagged.str.contains(f"^{TAG}(?:{pattern})$").all():
            return convert(tagged.str.strip_prefix(TAG))
    return tagged.cast(MIXED)


def as_text(cells: pl.Series) -> pl.Series:
    """Any column as plain text with no outer spaces. What has no such form becomes `?`."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration, pl.Object):
        return pl.repeat("?", len(cells), eager=True)
    return cells.cast(pl.String).str.strip_prefix(TAG).str.strip_chars()


def only_where(rows: pl.Series, cells: pl.Series) -> pl.Series:
    """The cells of any type, with null outside `rows`."""
    return pl.select(pl.when(rows).then(cells).alias(cells.name)).to_series()


def untagged(frame: pl.DataFrame, decimal_comma: bool = False) -> pl.DataFrame:
    """Mixed columns as plain text."""
    return frame.with_columns(
        _without_tags(pl.nth(position), kind, decimal_comma)
        for position, kind in enumerate(frame.dtypes)
        if holds_mixed(kind)
    )


def holds_mixed(kind: object) -> bool:
    if isinstance(kind, pl.Struct):
        return any(holds_mixed(field.dtype) for field in kind.fields)
    return holds_mixed(kind.inner) if isinstance(kind, pl.List) else kind == MIXED


def _without_tags(cells: pl.Expr, kind: object, decimal_comma: bool) -> pl.Expr:
    if isinstance(kind, pl.List):
        return cells.list.eval(_without_tags(pl.element(), kind.inner, decimal_comma))
    if isinstance(kind, pl.Struct):
        mixed = [field for field in kind.fields if holds_mixed(field.dtype)]
        return cells.struct.with_fields(
            _without_tags(pl.field(field.name), field.dtype, decimal_comma) for field in mixed
        )
    texts = cells.cast(pl.String)
    if decimal_comma:
        texts = texts.str.replace(rf"^({TAG}-?\d+)\.", "${1},")
    return texts.str.strip_prefix(TAG)
