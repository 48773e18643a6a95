"""A sheet's number formats, where they say what the stored number does not.

123 shown as P00123 is an identifier, 0.065 shown as 6.5% has a unit, and 3 shown as <3 is a limit.
"""

import re
from functools import lru_cache

from nephron.tables.mixed import NUMBER, TAG

# Quoted or escaped text, a colour or padding, or any other character.
_TOKEN = re.compile(r'"([^"]*)"|\\(.)|\[[^\]]*\]|[_*].|(General|.)', re.DOTALL)
_PLACE = "\0"  # stands for a digit that is always shown
_TAGGED_NUMBER = re.compile(TAG + NUMBER)


def is_telling(number_format: str) -> bool:
    return as_shown(f"{TAG}1", number_format) != f"{TAG}1"


def as_shown(cell: str | None, number_format: str) -> str | None:
    """A cell with what its number format adds. It is never rounded."""
    if not cell or not _TAGGED_NUMBER.fullmatch(cell) or not (parsed := _parse(number_format)):
        return cell
    number, (before, digits, after, percent) = cell.removeprefix(TAG), parsed
    if percent:
        return f"{TAG}{before}{float(number) * 100:.15g}{after}"
    places = digits.count(_PLACE)
    if number.isdigit() and places > 1 and not re.search("[.,#?]", digits):
        padded = number.zfill(places)
        if len(padded) == places:
            own = iter(padded)
            padded = "".join(next(own) if mark == _PLACE else mark for mark in digits)
        return f"{before}{padded}{after}"
    if re.search(r"[^\W\d_]|[<>≤≥%]", before + after):
        return f"{TAG}{before}{number}{after}"
    return cell


@lru_cache
def _parse(number_format: str) -> tuple[str, str, str, bool] | None:
    """The text before the digits, their pattern, the text after, and whether in percent.
    None for a format that is for dates, is scientific, or depends on a condition."""
    if re.search(r"\[[<>=]", number_format):
        return None
    shown, percent = "", False
    for quoted, escaped, code in _TOKEN.findall(number_format):
        if code == ";":
            break
        if code.isalpha() and code != "General":
            return None
        percent |= code == "%"
        shown += quoted + escaped + {"0": _PLACE, "General": "#"}.get(code, code)
    found = re.fullmatch(f"(.*?)([{_PLACE}#?](?:.*[{_PLACE}#?])?)(.*)", shown)
    return found and (found[1].lstrip(), found[2], found[3].rstrip(), percent)
