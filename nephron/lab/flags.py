"""The abnormal flags, in OBX-8 or FHIR's `interpretation`, that change what a value means."""

import re
from collections.abc import Iterable, Sequence

_OFF_SCALE = {"off scale low": "<", "off scale high": ">"}
_MARKS = {"<": "<", "≤": "<", "less than": "<", ">": ">", "≥": ">", "greater than": ">"}
_MARK = f"({'|'.join(_MARKS)})"
_FLAG = re.compile(rf"[lhac!* ]*{_MARK}[<>=lhac!* ]*")  # alone, or joined to low, high or critical
_FAILED = ("QCF", "IE", "IND", "AC", "TOX")  # quality control failed, indeterminate, and the like


def off_scale(flags: Iterable[str]) -> str:
    """`<` or `>` if the value is only the end of the instrument's scale."""
    for flag in map(str.casefold, flags):
        if mark := _MARKS[found[1]] if (found := _FLAG.fullmatch(flag)) else _OFF_SCALE.get(flag):
            return mark
    return ""


def limit_in(wordings: Iterable[str]) -> str:
    """`<` or `>` if the lab's own wording of the value, such as `<0.3`, makes it a limit."""
    found = (re.match(_MARK, text.strip().casefold()) for text in wordings)
    return next((_MARKS[own[1]] for own in found if own), "")


def failed(flags: Sequence[str]) -> str:
    """Why the value cannot be used, if a flag says that the test did not give a valid one."""
    return next((f"is flagged {flag}, as not valid" for flag in flags if flag in _FAILED), "")
