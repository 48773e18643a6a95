"""The options for reading a table. A new one goes here, and its flag in the CLI's `arguments`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from nephron.errors import InvalidRequestError

DATE_ORDERS = ("dmy", "mdy", "ymd")
_NOT_FOR_FRAMES = {"values", "encoding", "sheet", "point_likely"}


@dataclass(frozen=True)
class Layout:
    """How to read a table. The mappings are by input name.

    Raises `InvalidRequestError` for a decimal mark or a date order that is not known.
    """

    columns: Mapping[str, str] = field(default_factory=dict)  # its header, or empty for none
    units: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)  # the same for every row
    decimal: str = ""  # the decimal mark; then the other one separates thousands
    encoding: str | None = None
    codes: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)  # what each stands for
    date_order: str = ""
    sheet: str = ""
    # Set by a file's reader: False where `1.234` may be over a thousand.
    point_likely: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        if self.decimal not in ("", ".", ","):
            raise InvalidRequestError("wrong_type", "decimal must be '.' or ','", "decimal")
        if self.date_order not in ("", *DATE_ORDERS):
            message = f"date_order must be {' or '.join(DATE_ORDERS)}"
            raise InvalidRequestError("wrong_type", message, "date_order")

    @classmethod
    def from_keywords(cls, given: Mapping[str, Any]) -> Self:
        """Sorts a call's keywords into a data frame's options and the values for every row."""
        options = {option.name for option in fields(cls)} - _NOT_FOR_FRAMES
        values = {name: value for name, value in given.items() if name not in options}
        return cls(values=values, **{name: given[name] for name in options if given.get(name)})
