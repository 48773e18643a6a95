"""Reads a result as a lab writes it: `106 umol/L`, `1,2`, `<0.2`, `see comments`."""

import math
import re

from nephron.errors import Reason

_BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-"})
# As Japanese and Chinese keyboards type them. NFKC would also turn 10² into 102.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}

# `1,234` is either about one or over a thousand.
_AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_RESULT = re.compile(
    r"(?P<comparator>[<>≤≥]=?)?\s*+"
    r"(?P<number>[+-]?(?:[0-9]++(?:[.,][0-9]*+)?|[.,][0-9]++)(?:[eE][+-]?[0-9]++)?+)\s*+"
    r"(?P<unit>(?:[^\W\d_]|[\[{%]).*)?"
)


def is_blank(text: str) -> bool:
    """Whether a text stands for no value, as `NA` and `-` do."""
    return text.strip().casefold() in _BLANKS


def read_result(text: str) -> tuple[float, str, Reason | None]:
    """The number (NaN if there is none), the unit, and what is wrong."""
    match = _RESULT.fullmatch((text if text.isascii() else text.translate(_FULL_WIDTH)).strip())
    if match is None:
        return math.nan, "", None if is_blank(text) else Reason.NOT_A_NUMBER
    comparator, number, unit = match.groups("")
    if comparator:
        return math.nan, "", Reason.CENSORED
    if "," in number and _AMBIGUOUS.fullmatch(number):
        return math.nan, "", Reason.AMBIGUOUS_NUMBER
    return float(number.replace(",", ".")), unit, None
