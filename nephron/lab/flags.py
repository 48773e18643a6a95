"""The abnormal flags, in OBX-8 or FHIR's `interpretation`, that change what a value means."""

from collections.abc import Sequence

_OFF_SCALE = {"<": "<", ">": ">", "off scale low": "<", "off scale high": ">"}
_FAILED = ("QCF", "IE", "IND", "AC", "TOX")  # quality control failed, indeterminate, and the like


def off_scale(flags: Sequence[str]) -> str:
    """`<` or `>` if the value is only the end of the instrument's scale."""
    marks = (_OFF_SCALE.get(flag.casefold().removesuffix("=")) for flag in flags)
    return next(filter(None, marks), "")


def failed(flags: Sequence[str]) -> str:
    """Why the value cannot be used, if a flag says that the test did not give a valid one."""
    return next((f"is flagged {flag}, as not valid" for flag in flags if flag in _FAILED), "")
