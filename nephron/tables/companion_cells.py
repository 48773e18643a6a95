"""Reads the cells of a value's unit and comparator columns."""

import re
from collections.abc import Iterator

import polars as pl

from nephron.engine.notation import is_blank
from nephron.errors import InvalidRequestError
from nephron.tables.headers import letters_of
from nephron.tables.mixed import as_text
from nephron.tables.sources import Source

# These match a header's letters alone.
COMPARATOR = (
    "compar(?:ator|ison)|operator|inequality|relation(?:al)?(?:operator)?|"
    "qualifier|modifier|prefix|sign|symbol|op|oper|cmp|comp|ltgt|gtlt"
)
CENSORED = (
    "(?:is)?cens(?:ored|or)?|blq|bl?loq|bql|bdl|(?:lod|loq)flag|"
    "(?:below|above|lt|gt)(?:ll?od|ll?oq|uloq|limit|detection(?:limit)?)"
)
# A yes or no for a limit. Only a value's name may come first: `adult` and `HIV undetectable` pass.
FLAG = re.compile(
    f"(?:is)?(?:{CENSORED}|(?<!resu)lte?|gte?|(?:less|greater|more)than|ll?od|[lu]?loq|"
    "undetect(?:able|ed)|no[nt]detect(?:able|ed)?)(?:flag|fl|ind|yn)?$"
)
FORM = r"(?:name|code|cd|text|desc|label|id|sourcevalue|conceptid|conceptname)?\d*"
ANY_COMPARATOR = re.compile(f".*(?:{COMPARATOR}|{CENSORED}){FORM}")
_OMOP_UNITS = {
    **{"0": "", "8840": "mg/dL", "8749": "umol/L", "8753": "mmol/L", "8751": "mg/L"},
    **{"8713": "g/dL", "8636": "g/L", "8723": "mg/g", "8554": "%", "8582": "cm", "9529": "kg"},
}

# These match a cell. The numbers are OMOP's concepts for <, <=, > and >=, and for =.
BEYOND = r"(?i)^(?:[<>] ?)?(?:blq|bl?loq|bql|bdl|blod|alq|aloq|aql|ll?od|[lu]?loq)$"
_LIMIT = (
    r"(?i)^(?:(?:result|value) (?:is )?)?"
    r"(?:[<>≤≥\uff1c\uff1e]|=[<>]|&[lg]t;|(?:less|greater|more)[ _]?than|(?:below|above)(?:\b|_)"
    r"|undetect|no[nt][ _-]?detect|(?:(?:left|right)[ _-]?)?censored"
    rf"|(?:[lg](?:t|e|te)|4171756|4171754|4172704|4171755)$)|{BEYOND}"
)
_EXACT = (
    r"(?i)^(?:==?|eq|equals?(?: to)?|exact|4172703|0|no?|f|false|[hl]{1,2}|high|low|normal|\+"
    r"|uncensored|observed|detected)$"
)
_YES = r"(?i)^(?:1|y|yes|t|true|x|left|right)$"


def row_units(frame: pl.DataFrame, source: Source) -> Iterator[pl.Series]:
    """The units that each of a value's unit columns gives, with null for none."""
    for header in source.unit_headers:
        units = as_units(_texts(frame[header]), header)
        if len(source.unit_headers) > 1 and is_omop(header):  # the other spells out any unknown
            units = units.set(units.str.contains(r"^\d+$"), None)
        yield units.set(units.is_in([u for u in units.unique() if u and is_blank(u)] + [""]), None)


def is_limit(frame: pl.DataFrame, source: Source) -> pl.Series:
    """Which rows a comparator marks as a limit. Raises for a comparator that is not known."""
    found = pl.repeat(False, len(frame), eager=True)
    for header in source.comparators:
        cells = _texts(frame[header])
        limits = limits_in(cells, header)
        if ANY_COMPARATOR.fullmatch(letters := letters_of(header)) or FLAG.search(letters):
            unknown = cells.filter(~limits & ~cells.str.contains(_EXACT)).unique()
            if not all(map(is_blank, unknown)):
                message = (
                    f"{header!r} must hold <, <=, >, >=, = or nothing, as the comparator of "
                    f"{source.name}; if it is not that, give --column {source.name}_comparator="
                )
                raise InvalidRequestError("unplaced_column", message, source.name)
        found |= limits
    return found


def limits_in(cells: pl.Series, header: str) -> pl.Series:
    is_flag = FLAG.search(letters_of(header))
    return cells.str.contains(f"{_LIMIT}|{_YES}" if is_flag else _LIMIT).fill_null(False)


def is_omop(header: str) -> bool:
    return letters_of(header).endswith("conceptid")


def as_units(cells: pl.Series, header: str) -> pl.Series:
    return cells.replace(_OMOP_UNITS) if is_omop(header) else cells


def _texts(cells: pl.Series) -> pl.Series:
    """Cells as text, without a code's `.0`, or the quotes of `'<` and `="<"`."""
    return as_text(cells).str.strip_suffix(".0").str.strip_prefix('="').str.strip_chars("'\"")


def distinct(cells: pl.Series) -> pl.Series:
    return _texts(cells).drop_nulls().unique(maintain_order=True)
