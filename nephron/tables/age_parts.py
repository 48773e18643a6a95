"""Notices a child's age that is split over columns, as in `age` 2 beside `months` 11.

Such a column may as well hold a time in follow-up, so it is never added on a guess.
"""

from collections.abc import Mapping, Sequence

import polars as pl

from nephron.engine.ages import ADULT
from nephron.errors import InvalidRequestError
from nephron.quantities import AGE
from nephron.tables.codes import numbers_in
from nephron.tables.headers import words_of
from nephron.tables.layout import Layout
from nephron.tables.mixed import as_text
from nephron.tables.sources import AGE_PART, Source

_FILLERS = {"age", "in", "of", "old", "and", "plus", "extra", "additional", "remaining", "part"}
_CALENDAR = {"year", "yr", "month", "week", "day", "a", "y", "d"}  # alone, a date's part or a visit
_BELOW = 1000  # more is a calendar year or a code


def age_parts(headers: Sequence[str], layout: Layout) -> dict[str, float]:
    """The headers that name only a unit of age, each with that unit in years."""
    found = {}
    for header in headers if AGE_PART not in layout.columns else ():
        words = words_of(header)
        unit = " ".join(word for word in words if word not in _FILLERS)
        if unit and ("age" in words or unit not in _CALENDAR):
            found[header] = AGE.factor("mo" if "age" in words and unit in ("m", "mn") else unit)
    return {header: years for header, years in found.items() if years}


def check_age_parts(frame: pl.DataFrame, sources: Mapping[str, Source], layout: Layout) -> None:
    """Raises if a column that is not read could add to a child's age."""
    if (age := sources.get(AGE.name)) is None:
        return
    own, read = AGE.factor(age.unit or AGE.unit) or 1, {s.header for s in sources.values()}
    for header, years in age_parts([h for h in frame.columns if h not in read], layout).items():
        whole, part = (numbers_in(as_text(frame[h])) for h in (age.header, header))
        # Months add nothing to an adult's years, and years nothing to 12 months or more.
        is_short = (whole % 1 == 0) & (whole * own < (years if years > own else ADULT))
        if years != own and (is_short & (part > 0) & (part < _BELOW)).any():
            message = (
                f"{header!r} looks like part of a child's age, beside {age.header!r}; if it is, "
                f"give the whole age in one column, and if not, --column {AGE_PART}="
            )
            raise InvalidRequestError("unplaced_column", message, AGE.name)
