"""Dates as people write them. Whether the day or the month comes first is never guessed."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date

import polars as pl

from nephron.errors import InvalidRequestError
from nephron.tables.headers import order_in
from nephron.tables.layout import DATE_ORDERS
from nephron.tables.mixed import MIXED, TAG, as_text

_CLOCK = r"(\d{1,2}:\d\d(?::\d\d)?)(?:[.,]\d+)?\s*([AP]M)?"
_TIME = rf"(?i)(?:T|,?\s+|:){_CLOCK}\s*(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?$"
_ISO = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[0-9]{2}(?::[0-9.]+)?)?$"
_DAY_MS = 86_400_000  # pandas writes a day in 1976 as 199411200000, which is not in 1994
_NO_DAY = pl.lit(None, pl.Date)
_WORD = "[a-z]{3,}"
# Each shape, once its parts are joined with hyphens, and the order that it implies.
_PLAIN = {
    r"\d{4}-\d\d?-\d\d?": "%Y-%m-%d",
    r"(?:18|19|20)\d{6}": "%Y%m%d",
    rf"\d{{4}}-{_WORD}-\d\d?": "%Y-%B-%d",
    rf"\d\d?-{_WORD}-\d{{4}}": "%d-%B-%Y",
    rf"\d\d?-{_WORD}-\d\d": "%d-%B-%y",
    rf"{_WORD}-\d\d?-\d{{4}}": "%B-%d-%Y",
    rf"{_WORD}-\d\d?-\d\d": "%B-%d-%y",
}
_LONG, _SHORT = r"\d\d?-\d\d?-\d{4}", r"\d\d?-\d\d?-\d\d"
_ORDERED = {
    "dmy": {_LONG: "%d-%m-%Y", _SHORT: "%d-%m-%y"},
    "mdy": {_LONG: "%m-%d-%Y", _SHORT: "%m-%d-%y"},
    "ymd": {r"\d\d-\d\d-\d\d": "%y-%m-%d"},
}
# The 31 in 31/02/24 is a slip, and no sign that the year comes first. Nor is 24-02-30 in 2030.
_MONTH_END = r"^(?:(?:29|30|31)\D+\d\d?\D+[0-2]\d|[0-2]\d\D+\d\d?\D+(?:29|30|31))\b"
MAX_WAITING = 500_000  # rows
_ADVICE = f"say which with --date-order {' or '.join(DATE_ORDERS)}"


def readings(cells: pl.Series) -> pl.DataFrame:
    """Each cell's day under each order, or null, and whether its century is `unstated`."""
    texts = as_text(cells).alias("text")
    if texts.str.contains(_ISO).all():  # the usual case, several times faster
        day = texts.str.head(10).str.to_date("%F", strict=False, cache=False)
        return texts.to_frame().with_columns(unstated=False, **dict.fromkeys(DATE_ORDERS, day))
    timed = texts.str.contains(":", literal=True).any()
    written = texts.str.replace(_TIME, "") if timed else texts
    distinct = written.unique()
    parts = _parts(distinct)
    plain = [] if parts.str.contains(f"^{_LONG}$").all() else _parsed(parts, _PLAIN)
    found = distinct.to_frame("day").with_columns(
        unstated=parts.str.contains(rf"^(?:{_SHORT}|\d\d?-{_WORD}-\d\d|{_WORD}-\d\d?-\d\d)$"),
        **{o: pl.coalesce(_NO_DAY, *plain, *_parsed(parts, own)) for o, own in _ORDERED.items()},
    )
    return pl.select(texts, day=written).join(found, "day", "left", maintain_order="left")


def _parts(days: pl.Series) -> pl.Series:
    """The numbers and words in each date, joined with hyphens."""
    if days.str.contains(r"^[0-9]+[-/.][0-9]+[-/.][0-9]+$").all():  # also several times faster
        return days.str.replace_many(["/", "."], ["-", "-"])
    in_milliseconds = days.cast(pl.Int64, strict=False) % _DAY_MS == 0
    return (
        days.set(in_milliseconds, None)
        .str.to_lowercase()
        # As HL7 writes it, or as pandas writes 20241231 in a column with gaps.
        .str.replace(r"^(\d{8})(?:(?:\d{4}|\d{6})(?:[+-]\d{4})?|\.0)$", "$1")
        .str.replace(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*", "")
        .str.replace(r"(\d)(?:st|nd|rd|th)\b", "$1")
        .str.replace(r"sept\b", "sep")
        .str.extract_all(r"\d+|\p{L}+")
        .list.join("-")
    )


def _parsed(parts: pl.Series, shapes: dict[str, str]) -> list[pl.Series]:
    """The days that each shape gives, for the shapes that occur."""
    return [
        parts.set(~fits, None).str.to_date(form, strict=False, cache=False)
        for shape, form in shapes.items()
        if (fits := parts.str.contains(f"^{shape}$")).any()
    ]


def days(found: pl.DataFrame, order: str, latest: pl.Series | None = None) -> pl.Series:
    """The dates in one order. A two-digit year is the last up to `latest`, or to this year."""
    if not found["unstated"].any():
        return found[order]
    day, limit = pl.col(order), date(date.today().year, 12, 31) if latest is None else latest
    centuries = (day.dt.offset_by(shift) for shift in ("100y", "0y", "-100y", "-200y"))
    recent = pl.coalesce(pl.when(shifted <= limit).then(shifted) for shifted in centuries)
    return found.select(pl.when("unstated").then(recent).otherwise(day)).to_series()


def in_iso(cells: pl.Series, order: str) -> pl.Series:
    """Rewrites dates and times as ISO 8601. Other text is left for the model to refuse."""
    found = readings(cells)
    text = pl.col("text")
    clock = text.str.extract_groups(_TIME).struct
    written = pl.concat_str(clock[0].str.replace(r"^\d+:\d+$", "$0:00"), clock[1].fill_null(""))
    time = pl.coalesce(written.str.to_time(form, strict=False) for form in ("%T", "%I:%M:%S%p"))
    iso = pl.concat_str(pl.lit(days(found, order)), time, separator="T", ignore_nulls=True)
    rewritten = pl.when(pl.col(order).is_not_null()).then(iso).otherwise(text)
    return found.select(rewritten.alias(cells.name)).to_series()


def with_order(
    frames: Iterable[pl.DataFrame], headers: Sequence[str], stated: str
) -> Iterator[tuple[pl.DataFrame, str]]:
    """Each frame, with an order that fits every date in the table.

    Frames wait while that is in doubt, so that it cannot matter where one ends. Only so many
    may, so that memory stays flat.
    """
    if stated or not headers:
        yield from ((frame, stated or DATE_ORDERS[0]) for frame in frames)
        return
    possible = [o for o in DATE_ORDERS if all(order_in(h) in ("", o) for h in headers)]
    doubts, waiting = pl.DataFrame(), []
    for frame in frames:
        found = pl.concat(_evidence(frame[header]) for header in headers)
        possible = [order for order in possible if not found[order].has_nulls()]
        if not possible:
            raise _ambiguous(headers, "put the day first in some rows and not in others")
        differs = pl.any_horizontal(pl.col(order) != pl.col(possible[0]) for order in possible)
        doubts = pl.concat([doubts, found], how="diagonal").filter(differs).unique()
        waiting.append(frame)
        if doubts.is_empty():
            yield from ((settled, possible[0]) for settled in waiting)
            waiting = []
        elif sum(map(len, waiting)) > MAX_WAITING:
            break
    if waiting:
        raise _ambiguous(headers, "could be read with day, month and year in more than one order")


def _evidence(cells: pl.Series) -> pl.DataFrame:
    found = readings(cells.unique())
    if cells.dtype == MIXED:
        _check_not_swapped(cells, found)
    dated = found.filter(pl.any_horizontal(pl.col(*DATE_ORDERS).is_not_null()))
    if found["unstated"].any():
        one_way = pl.col("dmy").is_null() != pl.col("ymd").is_null()
        slip = one_way & pl.col("mdy").is_null() & pl.col("text").str.contains(_MONTH_END)
        dated = dated.filter(~slip)
    return dated.select(DATE_ORDERS)


def _check_not_swapped(cells: pl.Series, found: pl.DataFrame) -> None:
    """Raises if a spreadsheet seems to have made 2 January of 01/02, and left 13/02 as text."""
    typed = cells.cast(pl.String).str.extract(rf"^{TAG}\d{{4}}-\d\d-(\d\d)").cast(int).drop_nulls()
    is_left = found["dmy"].is_null() != found["mdy"].is_null()
    if len(typed) and (typed <= 12).all() and is_left.any():
        fault = "are partly text, so a spreadsheet may have swapped day and month in the rest"
        message = f"the dates in {cells.name!r} {fault}; check them, then give --date-order"
        raise InvalidRequestError("ambiguous_date", message, cells.name)


def _ambiguous(headers: Sequence[str], fault: str) -> InvalidRequestError:
    message = f"the dates in {' and '.join(map(repr, headers))} {fault}; {_ADVICE}"
    return InvalidRequestError("ambiguous_date", message, headers[0])
